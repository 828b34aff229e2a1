"""RAP across many problems, against the very same calls made one at a time.

Both go through the same engine, each with a prefix cache that starts empty, so the ratio is the
gain from batching alone. Run `python benchmarks/rap_speed.py $DATA/blocksworld/step_2.json`.
"""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from machine import describe_machine

from outplay.agents.config import RapConfig
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.stage import evaluate
from outplay.llm.engine import LocalEngine
from outplay.llm.serving import Engines
from outplay.llm.types import Message, Sampling
from outplay.storage.config import WandbConfig
from outplay.storage.files import write_json


class Recorder:
    def __init__(self, chat: LocalEngine) -> None:
        self.chat, self.calls = chat, []

    def __getattr__(self, method: str):
        async def record(*arguments):
            call = await getattr(self.chat, method)(*arguments)
            self.calls.append((method, arguments, call))
            return call

        return record


async def replay(chat: LocalEngine, calls: list) -> list:
    return [await getattr(chat, method)(*arguments) for method, arguments, _ in calls]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems")
    parser.add_argument("--iterations", type=int, default=1)
    options = parser.parse_args()
    config = EvalConfig(
        suite="blocksworld",
        agent="rap",
        problems=options.problems,
        compare=False,
        rap=RapConfig(options.iterations),
        max_new_tokens=64,
        wandb=WandbConfig("disabled"),
    )
    served = Engines(config.model).agent()
    asyncio.run(served.chat.write((Message("user", "Warm up."),), Sampling(0, 4, 0)))
    recorder = Recorder(served.chat)

    recorded = patch.object(Engines, "agent", lambda _: served._replace(chat=recorder))
    with recorded, tempfile.TemporaryDirectory() as config.run_dir:
        started = time.perf_counter()
        rows = evaluate(config).rows
        together = time.perf_counter() - started
    print(f"Together: {together:.1f} s", flush=True)

    started = time.perf_counter()
    again = asyncio.run(replay(LocalEngine(served.chat.model), recorder.calls))
    alone = time.perf_counter() - started

    first = [call for _, _, call in recorder.calls]
    results = {
        "machine": describe_machine(),
        "model": served.label,
        "problems": rows[0].n,
        "iterations": options.iterations,
        "calls": len(first),
        "reply_tokens": sum(call.reply_tokens for call in first),
        "calls_with_other_replies": sum(
            a.replies != b.replies for a, b in zip(first, again, strict=True)
        ),
        "seconds_together": round(together, 1),
        "seconds_one_at_a_time": round(alone, 1),
        "ratio": round(alone / together, 2),
    }
    print(results)
    write_json(Path(__file__).with_name("rap_results.json"), results)


if __name__ == "__main__":
    main()
