"""The paper's auto-evaluation: a model, shown five examples, says if an answer implies the gold."""

import asyncio
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from outplay import display
from outplay.agents.reasoning.prompting import few_shot
from outplay.agents.search.actions import literal
from outplay.episodes.search_scores import Marks
from outplay.episodes.transcripts import Record, call_records, run_episodes
from outplay.llm.asker import Asker
from outplay.llm.config import ModelConfig
from outplay.llm.serving import Served
from outplay.llm.token_limits import DEFAULT_THINKING_TOKENS
from outplay.solvers.fallback import is_mostly_fallback
from outplay.storage.run import Run
from outplay.tasks.qa.questions import Question

BLOCK = 64
REFERENCES = 3  # of a question that has many
INSTRUCTIONS = (
    "# Does the answer say, or clearly imply, one of the references? Reply True or False."
)
EXAMPLES = (
    (
        "Which planet is nearest the Sun?",
        "That would be Mercury, at 58 million km.",
        "Mercury",
        True,
    ),
    ("When did the Berlin Wall fall?", "It was built in 1961.", "1989", False),
    ("Who wrote Middlemarch?", "Mary Ann Evans, under her pen name.", "George Eliot", True),
    ("What is the capital of Australia?", "Either Sydney or Canberra.", "Canberra", False),
    ("Is a whale a fish?", "Whales are mammals.", "no", True),
)


def _case(question: str, answer: str, references: Sequence[str]) -> str:
    listed = ", ".join(map(literal, references[:REFERENCES]))
    return f"question = {literal(question)}\nanswer = {literal(answer)}\nreferences = [{listed}]"


def format_transcript_name(agent_transcript: str, judge: Served, config: ModelConfig) -> str:
    """Settings at their defaults are omitted, so that stored transcripts keep their names."""
    name = f"{agent_transcript}-judge-{judge.identity.short_hash}"
    if config.thinking:
        name += "-thinking"
    if config.thinking_tokens != DEFAULT_THINKING_TOKENS:
        name += f"-{config.thinking_tokens}-tokens"
    return name


def judge_answers(
    run: Run, name: str, judge: Served, questions: Sequence[Question], marks: Sequence[Marks]
) -> list[dict[str, bool]]:
    """For each question, the verdict on each answer that its trajectory held.

    A question is left unjudged, with no verdicts, if the judge refused it or gave no clear verdict.
    """
    shots = [(_case(asked, given, [gold]), str(truth)) for asked, given, gold, truth in EXAMPLES]

    async def play(episode: int) -> Record:
        question, ask = questions[episode], Asker(judge.chat, episode, 0, 0, "judge")

        async def judge_answer(answer: str) -> bool | None:
            if not answer:
                return False
            messages = few_shot(INSTRUCTIONS, shots, _case(question.text, answer, question.answers))
            true_probability, false_probability = await ask.odds(messages, ["True", "False"])
            # The probabilities are equal if the judge's replies named neither option.
            is_tie = true_probability == false_probability
            return None if is_tie else true_probability > false_probability

        answers = list(dict.fromkeys(marks[episode].answers.values())) if question.answers else []
        results = await asyncio.gather(*map(judge_answer, answers))
        verdicts = dict(zip(answers, results, strict=True))
        return {"judge": judge.label, "verdicts": verdicts, "calls": call_records(ask.calls)}

    # A question that the agent's server refused gets no record, so a rerun can judge it.
    episodes = [episode for episode, each in enumerate(marks) if each.answers]
    get_verdicts = itemgetter("verdicts")
    results = run_episodes(run, name, episodes, play, get_verdicts, BLOCK, skip_refused=True)
    verdicts = dict(zip(episodes, _drop_unclear_verdicts(results), strict=True))
    return [verdicts.get(episode, {}) for episode in range(len(marks))]


def _drop_unclear_verdicts(results: Sequence[dict[str, Any] | None]) -> list[dict[str, bool]]:
    clear_results = [result if result and None not in result.values() else {} for result in results]
    asked_count = sum(result != {} for result in results)
    unclear_count = asked_count - sum(map(bool, clear_results))
    if not unclear_count:
        return clear_results
    is_unreported = is_mostly_fallback(unclear_count / asked_count)
    display.say(
        f"The judge said neither True nor False on {unclear_count} of {asked_count} questions, so "
        f"judged_accuracy {'is not reported' if is_unreported else 'leaves them out'}."
    )
    return [{} for _ in results] if is_unreported else clear_results
