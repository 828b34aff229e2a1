"""Growing, against the same calls made one at a time.

The calls that growing made are recorded, and a seeded sample of whole trajectories is then replayed
through transformers' `generate`, a call's samples side by side, and through Outplay's own engine
with its prefix cache. The replays write as many tokens as the recorded call did.
"""

import argparse
import asyncio
import json
import random
import time
from pathlib import Path

import torch
from machine import describe_machine
from transformers import AutoModelForCausalLM

from outplay.agents.search.agent import SearchAgent
from outplay.agents.search.config import Rules
from outplay.llm.asker import Asker
from outplay.llm.config import DEFAULT_MODEL, ModelConfig
from outplay.llm.serving import Engines
from outplay.tasks.qa.encyclopedia import encyclopedia
from outplay.tasks.qa.library import LocalLibrary

SAMPLES, TEMPERATURE = 4, 0.5  # the paper's


async def grow(agent, questions, askers, together):
    episodes = [agent.answer(q.text, ask) for q, ask in zip(questions, askers, strict=True)]
    return await asyncio.gather(*episodes) if together else [await each for each in episodes]


def generate_each(network, calls):
    """Its prompt is read once, and the cache is then copied for each sample."""
    for call in calls:
        prompt = torch.tensor([call.completions[0].prompt])
        length = max(len(completion.tokens) for completion in call.completions)
        with torch.no_grad():
            cache = network(prompt[:, :-1], logits_to_keep=1).past_key_values
        cache.batch_repeat_interleave(SAMPLES)
        prompts = prompt.expand(SAMPLES, -1)
        network.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            past_key_values=cache,
            do_sample=True,
            temperature=TEMPERATURE,
            min_new_tokens=length,
            max_new_tokens=length,
        )


def timed(name, work, askers):
    started = time.perf_counter()
    work()
    seconds, calls = time.perf_counter() - started, sum(len(ask.calls) for ask in askers)
    result = {"way": name, "trajectories": len(askers), "calls": calls}
    result |= {"seconds": round(seconds, 2), "calls_per_second": round(calls / seconds, 3)}
    print(result, flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=32)
    parser.add_argument("--replayed", type=int, default=3, help="trajectories")
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()
    questions = encyclopedia(True)[: options.questions]
    agent = SearchAgent(Rules(), LocalLibrary(None, questions, ""), samples=SAMPLES)
    chat = Engines(ModelConfig(dtype="float32")).agent().chat
    network = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)

    askers = [Asker(chat, seed, TEMPERATURE, 0) for seed in range(len(questions))]
    results = [timed("grow", lambda: asyncio.run(grow(agent, questions, askers, True)), askers)]
    chosen = random.Random(0).sample(range(len(questions)), options.replayed)
    recorded = [askers[index] for index in chosen]
    calls = [call for ask in recorded for call in ask.calls]
    results.append(timed("generate", lambda: generate_each(network, calls), recorded))
    again = [Asker(chat, index, TEMPERATURE, 0) for index in chosen]
    alone = grow(agent, [questions[index] for index in chosen], again, False)
    results.append(timed("own engine, one at a time", lambda: asyncio.run(alone), again))

    for result in results[1:]:
        ratio = results[0]["calls_per_second"] / result["calls_per_second"]
        result["grow_over_this"] = round(ratio, 2)
    summary = {"machine": describe_machine(), "model": DEFAULT_MODEL, "results": results}
    print(summary)
    if options.output:
        options.output.write_text(json.dumps(summary, indent=1) + "\n")


if __name__ == "__main__":
    main()
