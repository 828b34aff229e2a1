"""What the reasoning prompts share. Examples are earlier turns, which small models copy best."""

from collections.abc import Iterable

from outplay.agents.tree_search import self_evaluation
from outplay.llm.asker import Asker
from outplay.llm.types import Conversation, Message

Exchange = tuple[str, str]  # what was asked, and the reply


def turns(exchanges: Iterable[Exchange]) -> Conversation:
    return tuple(
        message
        for asked, replied in exchanges
        for message in (Message("user", asked), Message("assistant", replied))
    )


def few_shot(instructions: str, examples: Iterable[Exchange], request: str) -> Conversation:
    return (Message("system", instructions), *turns(examples), Message("user", request))


def follow_up(conversation: Conversation, reply: str, request: str) -> Conversation:
    """With no `reply`, as after a truncated one, `request` is appended to the last message."""
    if not reply.strip():
        *earlier, last = conversation
        return (*earlier, last._replace(content=f"{last.content}\n{request}"))
    return (*conversation, Message("assistant", reply), Message("user", request))


def first_line(text: str) -> str:
    return (text.strip().splitlines() or [""])[0].strip()


async def approves(ask: Asker, task: str, work: str, question: str) -> bool:
    """Reflexion's LLM evaluator."""
    request = f"{task}\n\nThe attempt:\n{work}\n\n{question}"
    messages = few_shot("You check an attempt at a task. Reply Yes or No.", (), request)
    return await self_evaluation(ask.at("evaluate"), messages) > 0.5
