"""A model's say among the answers that `overlap` allows.

A small model cannot judge lettered calls in a program, but it can read a few sentences of prose.
"""

from collections.abc import Sequence

from outplay.agents.reasoning.prompting import few_shot
from outplay.agents.search.actions import parse
from outplay.agents.search.examples import EXAMPLES
from outplay.agents.search.program import shown
from outplay.episodes.transcripts import Record
from outplay.llm.asker import Asker
from outplay.tasks.qa.library import Hit

INSTRUCTIONS = "Answer from the text, in as few words as will do."


def _request(texts: Sequence[str], question: str) -> str:
    return f"{' '.join(texts)}\nQuestion: {question}"


# One with a name for its answer, and one with yes or no.
WORKED = tuple(
    (_request([hop.results[hop.useful] for hop in example.hops], example.question), example.short)
    for example in (EXAMPLES[0], EXAMPLES[-1])
)


async def weigh_answers(
    ask: Asker, trajectory: Record, index: int, scores: list[float]
) -> list[float]:
    """A step's scores, each times the odds that the model gives that answer itself."""
    *earlier, step = trajectory["steps"][: index + 1]
    if step["kind"] in ("decide", "summarise"):
        return scores
    before = (parse(each["reply"], each["kind"]) for each in reversed(earlier))
    standing = next((action for action in before if action and action.name == "answer"), None)
    actions = [parse(c["text"], step["kind"]) for c in step["candidates"] if c["usable"]]
    answers = [standing if action and action.name == "keep" else action for action in actions]
    allowed = {n: answer for n, answer in enumerate(answers) if answer and scores[n]}
    if len({answer.text for answer in allowed.values()}) < 2:
        return scores

    cited = {link for each in earlier for link in each["cited"]}
    cited |= {link for answer in allowed.values() for link in answer.links}
    texts = [shown(Hit(**hit)) for link, hit in trajectory["links"].items() if int(link) in cited]
    messages = few_shot(INSTRUCTIONS, WORKED, _request(texts, trajectory["problem"]))
    odds = await ask.odds(messages, [answer.text for answer in allowed.values()])
    weights = dict(zip(allowed, odds, strict=True))
    return [score * weights.get(n, 0.0) for n, score in enumerate(scores)]
