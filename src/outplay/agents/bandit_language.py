"""A language model that plays one round of a bandit, under one prompt design."""

import random
from typing import NamedTuple

from outplay.agents.reasoning.prompting import follow_up
from outplay.llm.asker import Asker
from outplay.llm.token_limits import get_default_token_limit
from outplay.llm.types import Chat
from outplay.tasks.bandits.answers import read_arm, read_distribution
from outplay.tasks.bandits.design import Design
from outplay.tasks.bandits.instance import History
from outplay.tasks.bandits.prompt import arm_names, arm_replies, one_arm_request, round_prompt


class Pull(NamedTuple):
    arm: int
    reply: str
    parsed: bool


def get_bandit_token_limit(chat: Chat, design: Design, arm_count: int) -> int:
    """Return the default of `max_new_tokens`."""
    distribution_tokens = 8 * arm_count if design.output == "D" else 0
    return get_default_token_limit(chat, design.reasoning != "N") + distribution_tokens


async def pull(ask: Asker, design: Design, history: History, legal_only: bool) -> Pull:
    """An unparsable reply plays a uniformly random arm, unless the model can be held to one."""
    messages, options = round_prompt(design, history), arm_replies(design, history.arm_count)
    if legal_only and design.answers_at_once:
        chosen = await ask.pick(messages, options)
        return Pull(chosen, options[chosen], True)

    generated, names = await ask.generate_reply(messages), arm_names(design, history.arm_count)
    reply = generated.text
    answer = generated.direct_answer if design.reasoning == "N" else generated.final_text
    luck = random.Random(ask.at("arm").seed)
    if design.output == "D":
        odds = read_distribution(answer, names)
        arm = None if odds is None else luck.choices(range(len(names)), odds)[0]
    else:
        arm = read_arm(answer, names)
    if arm is not None:
        return Pull(arm, reply, True)
    if legal_only:
        again = follow_up(messages, generated.final_text, one_arm_request(design))
        return Pull(await ask.at("again").pick(again, options), reply, False)
    return Pull(luck.randrange(len(names)), reply, False)
