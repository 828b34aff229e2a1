"""Self-consistency (Wang et al. 2023): several chains of thought, and their commonest answer."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable

from outplay.agents.tree_search import commonest
from outplay.llm.asker import Asker


async def vote[Answer: Hashable](
    solve: Callable[[Asker], Awaitable[Answer | None]],
    ask: Asker,
    samples: int,
    budget: int = 0,
) -> Answer | None:
    """Draws `samples`, and then more until the next would take it further from `budget` tokens.

    Each is a call of its own, which pays for its whole prompt.
    """
    answers: list[Answer | None] = []
    while samples > 0:
        numbers = range(len(answers) + 1, len(answers) + samples + 1)
        answers += await asyncio.gather(*(solve(ask.at("sample", number)) for number in numbers))
        spent = sum(call.prompt_tokens + call.reply_tokens for call in ask.calls)
        affordable = round((budget - spent) * len(answers) / spent) if spent else 0
        # So few samples may have been unusually short.
        samples = min(affordable, 4 * len(answers))
    given = [answer for answer in answers if answer is not None]
    return commonest(given)[0] if given else None
