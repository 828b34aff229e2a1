"""Reflexion (Shinn et al. 2023): advice from failed attempts, for any task that can be retried."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from outplay.llm.asker import Asker
from outplay.llm.types import Message

Advice = tuple[str, ...]  # oldest first
MAX_ADVICE_CHARACTERS = 1000
REFLECT = (
    "You review one of your own attempts, which did not succeed. In two or three sentences, say "
    "what went wrong and what you will do differently next time. Be specific."
)


@dataclass(frozen=True)
class Attempt[R]:
    """What the actor did and the evaluator said. Reflection reads the two texts and no more."""

    result: R
    transcript: str
    feedback: str
    success: bool  # by the evaluator
    reflection: str | None = None


def advice_text(advice: Advice) -> str:
    """The paragraph for the actor's prompt; empty until there is advice."""
    notes = "".join(f"- {note}\n" for note in advice)
    return f"Your notes from earlier attempts:\n{notes}\n" if advice else ""


async def reflect[R](ask: Asker, task: str, attempt: Attempt[R], advice: Advice) -> str:
    review = f"{task}\n\n{advice_text(advice)}Your attempt:\n{attempt.transcript}\n\n"
    messages = (
        Message("system", REFLECT),
        Message("user", f"{review}Result: {attempt.feedback}\n\nWhat will you change?"),
    )
    return " ".join((await ask.generate_reply(messages)).text.split())[:MAX_ADVICE_CHARACTERS]


def remember(advice: Advice, note: str, size: int) -> Advice:
    return (*advice, note)[-size:] if note else advice


async def retry[R](
    act: Callable[[Asker, Advice], Awaitable[Attempt[R]]],
    ask: Asker,
    task: str,
    trials: int,
    memory: int,
) -> list[Attempt[R]]:
    """Attempts until one succeeds. With a `memory` of 0 they are plain retries, on equal luck."""
    attempts: list[Attempt[R]] = []
    advice: Advice = ()
    for trial in range(1, trials + 1):
        attempts.append(await act(ask.at("trial", trial), advice))
        if attempts[-1].success:
            break
        if memory and trial < trials:
            note = await reflect(ask.at("reflect", trial), task, attempts[-1], advice)
            attempts[-1] = replace(attempts[-1], reflection=note)
            advice = remember(advice, note, memory)
    return attempts
