"""Rank: choose each step's training target. The trajectory itself stays as it was grown."""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from outplay.agents.reasoning.prompting import few_shot, follow_up
from outplay.agents.search.models import Named
from outplay.episodes.transcripts import Record, call_records, run_episodes
from outplay.llm.asker import Asker
from outplay.seeds import derive_seed
from outplay.storage.run import Run
from outplay.training.rest.config import LABELS, RankConfig, RestConfig
from outplay.training.rest.overlap import overlap_scores
from outplay.training.rest.reading import weigh_answers

Winners = list[int | None]  # for each step, one of its candidates, or None for no example
BLOCK = 8
INSTRUCTIONS = (
    "An agent answers a question by searching, one Python call at a time. You see its program so "
    "far, and candidates for its next call. Choose the best. It should bring the answer closer, "
    "say only what the results back, cite the right ones, and be short. It should stop searching "
    "once the notes answer the question, and not before."
)
VOTE = "Which is best? Reply with its letter."


def rank(
    run: Run, config: RestConfig, generation: int, ranker: Named, grown: Sequence[Record]
) -> list[Winners]:
    if config.ranking == "perplexity":
        return [[0 if step["well_formed"] else None for step in each["steps"]] for each in grown]
    if config.ranking == "overlap" and not config.ranker.is_given:
        return [[_best(scores) for scores in overlap_scores(each)] for each in grown]
    served = ranker.serve()

    async def play(episode: int) -> Record:
        seed = derive_seed(config.seed, "rank", generation, episode)
        ask, trajectory = Asker(served.chat, seed, 0, config.rank.reason_tokens), grown[episode]
        steps = trajectory["steps"]
        asks = [ask.at("step", n + 1) for n in range(len(steps))]
        if config.ranking == "overlap":
            scored = enumerate(overlap_scores(trajectory))
            votes = [weigh_answers(asks[n], trajectory, n, scores) for n, scores in scored]
        else:
            votes = [_vote(asks[n], steps[: n + 1], config.rank) for n in range(len(steps))]
        return {"odds": await asyncio.gather(*votes), "calls": call_records(ask.calls)}

    def winners(record: Record) -> Winners:
        return [_best(odds) for odds in record["odds"]]

    paced = replace(run, whole_blocks=run.whole_blocks and served.is_local)
    name, episodes = f"rank-{generation}", range(len(grown))
    ranked = run_episodes(paced, name, episodes, play, winners, BLOCK, skip_refused=True)
    # A trajectory that the ranker's server refused gives no example.
    return [own or [None] * len(each["steps"]) for own, each in zip(ranked, grown, strict=True)]


def _best(scores: Sequence[float]) -> int | None:
    """A tie goes to the lower perplexity."""
    return int(np.argmax(scores)) if any(scores) else None


async def _vote(ask: Asker, steps: Sequence[Record], config: RankConfig) -> list[float]:
    """The odds that each candidate of the last step is the best, over several orders of them."""
    *earlier, step = steps
    texts = [c["text"] for c in step["candidates"] if c["usable"]][: config.candidates]
    if len(texts) < 2:
        return [1.0] * len(texts)
    lines = [line for each in earlier for line in (each["request"], each["reply"])]
    program, labels = "\n".join([*lines, step["request"]]), LABELS[: len(texts)]

    async def vote(ask: Asker, order: list[int]) -> list[float]:
        listed = "\n".join(f"{label}: {texts[i]}" for label, i in zip(labels, order, strict=True))
        request = f"{program}\n\nCandidates:\n{listed}\n\n"
        messages = few_shot(INSTRUCTIONS, (), request + VOTE)
        if config.reason_tokens:
            messages = few_shot(INSTRUCTIONS, (), request + "Compare them briefly.")
            messages = follow_up(
                messages, (await ask.at("reason").generate_reply(messages)).text, VOTE
            )
        odds = await ask.odds(messages, list(labels))
        return [odds[order.index(candidate)] for candidate in range(len(texts))]

    # Rotations of one shuffle: no candidate stands twice in one place.
    shuffled = random.Random(ask.seed).sample(range(len(texts)), len(texts))
    count = min(config.orders, len(texts))
    shifts = [turn * len(texts) // count for turn in range(count)]
    votes = await asyncio.gather(*(vote(ask.at(s), shuffled[s:] + shuffled[:s]) for s in shifts))
    return [round(float(odds), 4) for odds in np.mean(votes, axis=0)]
