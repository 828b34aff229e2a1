"""Two actors for questions: ReAct over a search index, and a chain of thought.

Neither is given the gold answer.
"""

import re
from collections.abc import Iterator, Sequence
from textwrap import shorten
from typing import NamedTuple

from outplay.agents.reasoning.prompting import few_shot, first_line, follow_up
from outplay.agents.reasoning.qa_examples import SEARCHES, THOUGHTS
from outplay.agents.reasoning.react import Step, as_example, as_text, react
from outplay.agents.reflection import Advice, advice_text
from outplay.llm.asker import Asker
from outplay.llm.types import Conversation, supports_grammar
from outplay.tasks.qa.questions import Passage
from outplay.tasks.qa.search import SearchIndex
from outplay.tasks.qa.segmentation import IDEOGRAPHIC_SENTENCE_END

RESULTS = 5
OBSERVATION_CHARACTERS = 600
CONSTRAINED_TOKENS = 100  # the longest text of WORDS, in ASCII, with an action around it
SEARCHING = """\
Answer the question by searching an encyclopedia. Each reply is one thought and one action:
Search[words] shows the page that fits best, and names some others.
Lookup[word] shows the next sentence with that word, among the pages of the last search.
Finish[answer] gives the answer, in as few words as possible."""
THINKING = "Answer the question. Think briefly, then give the answer in as few words as possible."
# GBNF for an answer or a query: some words on one line.
WORDS = r"[^\[\]\n\r ] [^\[\]\n\r]{0,79}"
CALL = re.compile(r"\W*(search|lookup|finish)\s*\[(.*?\w.*?)\]\W*", re.IGNORECASE)
ANSWER = re.compile(r"\banswer(?: is:?|\**:)\**", re.IGNORECASE)
SENTENCE_END = re.compile(rf'(?<=[.!?])\s+(?=[A-Z"])|{IDEOGRAPHIC_SENTENCE_END.pattern}')


class Answered(NamedTuple):
    answer: str  # empty if there was none
    transcript: str
    evidence: str  # the text that the actor was shown
    steps: Sequence[Step] = ()


class Library:
    """The scene of one ReAct trial."""

    def __init__(self, index: SearchIndex, question: str) -> None:
        self._index, self._question = index, question
        self._pages: list[Passage] = []
        self._lookups: dict[str, Iterator[str]] = {}
        self.answer = ""

    def read(self, action: str, is_last: bool) -> str | None:
        call = CALL.fullmatch(action)
        if call is None or (is_last and call[1].title() != "Finish"):
            return None
        return f"{call[1].title()}[{call[2].strip()}]"

    async def constrain(
        self, ask: Asker, conversation: Conversation, thought: str, is_last: bool
    ) -> str:
        verbs = ["Finish"] if is_last else ["Search", *["Lookup"] * bool(self._pages), "Finish"]
        request = f"Now give one action ({' or '.join(verbs)}).\n{_asking(self._question)}"
        if thought:
            conversation = follow_up(conversation, f"Thought: {thought}", request)
        choice = " | ".join(f'"{verb}"' for verb in verbs)
        written = await _held_to(ask, conversation, f'"Action: " ({choice}) "[" {WORDS} "]"')
        action = written.removeprefix("Action: ")
        return self.read(action, False) or self.read(f"{action}]", False) or action

    def observe(self, action: str) -> str:
        call = CALL.fullmatch(action)
        if call is None:
            return "That is no action. Use Search[words], Lookup[word] or Finish[answer]."
        verb, argument = call.groups()
        if verb == "Finish":
            self.answer = argument
            return ""
        return self._search(argument) if verb == "Search" else self._look_up(argument.lower())

    async def is_over(self, ask: Asker, steps: Sequence[Step]) -> bool:
        return bool(self.answer)

    def _search(self, query: str) -> str:
        self._pages, self._lookups = self._index.search(query, RESULTS), {}
        if not self._pages:
            return "Nothing was found."
        best = self._pages[0]
        others = dict.fromkeys(page.title for page in self._pages if page.title != best.title)
        also = f"\nOther pages: {'; '.join(others)}" if others else ""
        return _quote(best.title, best.text) + also

    def _look_up(self, word: str) -> str:
        sentences = (
            _quote(page.title, sentence)
            for page in self._pages
            for sentence in SENTENCE_END.split(page.text)
            if word in sentence.lower()
        )
        return next(self._lookups.setdefault(word, sentences), "No more sentences have that word.")


async def answer_by_search(
    ask: Asker, question: str, advice: Advice, index: SearchIndex, limit: int, constrain: bool
) -> Answered:
    examples = [turn for text, steps in SEARCHES for turn in as_example(_asking(text), steps)]
    opening = few_shot(SEARCHING, examples, advice_text(advice) + _asking(question))
    library = Library(index, question)
    steps = await react(ask, opening, library, limit, constrain)
    evidence = " ".join(step.observation for step in steps)
    return Answered(library.answer, as_text(steps), evidence, steps)


async def answer_by_thought(
    ask: Asker, question: str, advice: Advice, context: Sequence[Passage], constrain: bool
) -> Answered:
    examples = [(_asking(text), f"Thought: {why}\nAnswer: {end}") for text, why, end in THOUGHTS]
    evidence = "".join(f"{title}: {text}\n\n".removeprefix(": ") for title, text in context)
    conversation = few_shot(THINKING, examples, evidence + advice_text(advice) + _asking(question))
    reply = (await ask.write(conversation, stop=("\nQuestion:",))).strip()
    _, *stated = ANSWER.split(reply)
    answer = first_line(stated[-1]) if stated else ""
    if not answer and constrain:
        request = follow_up(conversation, reply, f"Now give the answer.\n{_asking(question)}")
        written = await _held_to(ask.at("constrain"), request, f'"Answer: " {WORDS}')
        answer = written.removeprefix("Answer: ")
        reply += f"\nAnswer: {answer}"
    return Answered(answer, reply, evidence)


async def _held_to(ask: Asker, conversation: Conversation, rule: str) -> str:
    """Without the grammar, which some servers lack, a truncated reply may be mere reasoning."""
    is_enforced = supports_grammar(ask.chat)
    token_limit = CONSTRAINED_TOKENS if is_enforced else ask.max_tokens
    (reply,) = (await ask.propose(conversation, 1, token_limit, f"root ::= {rule}")).list_replies()
    return first_line(reply.text if is_enforced else reply.final_text)


def _asking(question: str) -> str:
    return f"Question: {question}"


def _quote(title: str, text: str) -> str:
    short = shorten(text[: 2 * OBSERVATION_CHARACTERS], OBSERVATION_CHARACTERS, placeholder=" ...")
    if (
        len(short) < OBSERVATION_CHARACTERS // 2
        and short.endswith("...")
        and len(text) > OBSERVATION_CHARACTERS
    ):
        short = (
            f"{text[:OBSERVATION_CHARACTERS]} ..."  # a script with no spaces has no word to end at
        )
    return f"({title}) {short}" if title else short
