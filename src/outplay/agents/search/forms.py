"""What a step may reply, as a GBNF grammar, so that a small model keeps to the format."""

import json
import re
from collections.abc import Iterable, Sequence

from outplay.agents.search.actions import Action, literal
from outplay.agents.search.program import Program, shown
from outplay.tasks.qa.snippets import sentences

# The most characters of free text.
QUERY, NOTE, SHORT_ANSWER, LONG_ANSWER, THOUGHT = 80, 300, 60, 600, 160
CALL_TOKENS = 20  # around the text
QUOTED_WORDS = 6  # of a query or an answer
MOST_LINKS = 4
QUOTED_QUESTION_CHARACTERS = 2000  # at its end; more would make the grammar slow to compile
WORD = re.compile(r"\w+(?:[.,]\d+)*")


def reply_tokens(step: str, program: Program) -> int:
    """Enough for the longest reply, at two characters a token."""
    characters = _characters(step, program)
    if program.rules.quote and program.rules.constrained:
        # The engine sets aside room for this many, so a close bound makes for larger batches.
        if step == "summarise":
            characters = max(map(len, _quoted_notes(program)), default=characters)
        elif step == "decide":
            characters = max(characters, min(len(program.question), QUOTED_QUESTION_CHARACTERS))
    return CALL_TOKENS + (characters + THOUGHT * program.rules.thoughts) // 2


def grammar(step: str, program: Program, only: Sequence[Action] = ()) -> str:
    """`only` narrows the step to these calls."""
    text = rf'[^"\\ \n] [^"\\\n]{{0,{_characters(step, program) - 1}}}'
    if only:
        calls = [_exactly(action.source) for action in only]
    elif step == "decide":
        query = _quoted_queries(program) if program.rules.quote else text
        calls = [_call("search", query), _exactly("stop()")]
    elif step == "summarise":
        quoted = _quoted_notes(program) if program.rules.quote else []
        calls = quoted or [_call("note", text, _any_links(program.latest))]
    else:
        calls = _quoted_answers(program) if program.rules.quote else []
        calls = calls or [_call("answer", text, _any_links(program.links))]
        calls += [_exactly("keep()")] if step != "draft" else []
    thought = rf'"# " [^ \n] [^\n]{{0,{THOUGHT - 1}}} "\n" ' * program.rules.thoughts
    return f"root ::= {thought}call\ncall ::= {' | '.join(calls)}\n"


def _characters(step: str, program: Program) -> int:
    answer = LONG_ANSWER if program.rules.long_answers else SHORT_ANSWER
    return {"decide": QUERY, "summarise": NOTE}.get(step, answer)


def _exactly(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _call(name: str, text: str, links: str = "") -> str:
    opening, quote = _exactly(f'{name}("'), _exactly('"')
    return f'{opening} ({text}) {quote} {links} ")"'


def _any_links(links: Iterable[int]) -> str:
    link = " | ".join(f'"{link}"' for link in links)
    return f'", links=[" ({link}) (", " ({link})){{0,{MOST_LINKS - 1}}} "]"' if link else ""


def _quoted_queries(program: Program) -> str:
    """The whole question, or a few words in a row of it or of a note."""
    question = program.question[-QUOTED_QUESTION_CHARACTERS:]
    texts = (question, *(note.text for note in program.notes))
    spans = dict.fromkeys(span for text in texts for span in _spans(text))
    return " | ".join([_exactly(literal(question)[1:-1]), *spans])


def _quoted_notes(program: Program) -> list[str]:
    return [_exactly(note.source) for note in notes(program)]


def notes(program: Program) -> list[Action]:
    """A sentence of a new result, with that result's id."""
    return [
        Action("note", sentence[:NOTE].strip(), (link,))
        for link in program.latest
        for sentence in sentences(program.links[link].text)
    ]


def _quoted_answers(program: Program) -> list[str]:
    """Yes, no, or a few words in a row of a result, with that result's id."""
    links = program.quotable
    calls = [_call("answer", '"yes" | "no"', _any_links(links))] if links else []
    for link in links:
        parts = sentences(shown(program.links[link]))
        spans = dict.fromkeys(span for part in parts for span in _spans(part))
        if spans:
            calls.append(_call("answer", " | ".join(spans), f'", links=[{link}]"'))
    return calls


def _spans(sentence: str) -> Iterable[str]:
    """For each word: itself, then perhaps the next, then perhaps the one after."""
    words = list(WORD.finditer(sentence))
    for first, word in enumerate(words):
        ends = [each.end() for each in words[first : first + QUOTED_WORDS]]
        parts = [sentence[a:b] for a, b in zip([word.start(), *ends], ends, strict=False)]
        pieces = [_exactly(literal(part)[1:-1]) for part in parts]
        yield " (".join(pieces) + ")?" * (len(pieces) - 1)
