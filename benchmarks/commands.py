"""Time and peak memory of every command and suite, on a small input and on ten times as much.

Each runs whole, as a user types it. The reasoning suites read the public data in $DATA.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DATA = Path(os.environ.get("DATA") or sys.exit("name the folder of public data in DATA")).resolve()
RESULTS = Path(__file__).with_name("commands_results.json")
REASONING = (
    "eval suite={} agent={} max_new_tokens=16 compare=false problems={{data}}/{} limit={{n}}"
)
ONE_PROBE = "validation_states=1 test_states=1"
# Each has its smaller size. A case may read the folder of an earlier one, of the same size.
CASES = {
    "dqn": ("dqn games=[nim] rival=false steps={n}", 250),
    "ppo": (f"ppo games=[liars_dice] teacher=exact {ONE_PROBE} steps={{n}}", 2),
    "sampled": (f"ppo mode=sampled games=[nim] teacher=exact {ONE_PROBE} steps={{n}}", 1),
    "rest": ("rest generations=1 test_size=0 improve.epochs=1 grow.questions={n}", 1),
    "random": ("eval agent=random games=[connect_four] matches={n}", 1000),
    "legal": ("eval decoding=legal games=[nim] matches={n}", 20),
    "cot": ("eval agent=cot decoding=free max_new_tokens=32 games=[nim] matches={n}", 8),
    "round_robin": ("eval suite=round_robin players=[random,mcts] games=[nim] matches={n}", 20),
    "exact": ("eval suite=exact games=[tic_tac_toe] decoding=legal limit={n}", 10),
    "ucb": ("eval suite=bandit agent=ucb replicates={n}", 1000),
    "bandit": ("eval suite=bandit decoding=legal horizon=10 replicates={n}", 2),
    "search": ("eval suite=qa agent=search compare=false limit={n}", 2),
    "qa": (REASONING.format("qa", "cot", "bamboogle/bamboogle.jsonl"), 4),
    "code": (REASONING.format("code", "prompt", "code/HumanEval.jsonl.gz"), 3),
    "blocksworld": (REASONING.format("blocksworld", "cot", "blocksworld/step_4.json"), 3),
    "gsm8k": (REASONING.format("gsm8k", "cot", "gsm8k/test.jsonl"), 4),
    "report": ("report {runs}/random-{n}", 1000),
}
# These have no size, and the last must fail.
ONCE = {
    "export": "export checkpoint={runs}/ppo-2 output={runs}/exported",
    "submit": "submit site=cpu dry_run=true run",
    "help": "--help",
    "ppo help": "ppo --help",
    "config error": "ppo steps=-1",
}


def measure(name: str, template: str, size: int | None, runs: str) -> dict:
    words = [word.format(n=size, runs=runs, data=DATA) for word in shlex.split(template)]
    if words[0] in ("dqn", "ppo", "rest", "eval") and size:
        words.append(f"run_dir={runs}/{name}-{size}")
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, "-m", "outplay", *words]
        child = subprocess.Popen(command, cwd=runs, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        errors.seek(0)
        assert bool(status) == (name == "config error"), errors.read()
    result = {
        "case": name,
        "arguments": template,
        "size": size,
        "seconds": round(time.perf_counter() - started, 2),
        "peak_megabytes": usage.ru_maxrss // 1024,
    }
    print(result, flush=True)
    return result


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as runs:
        found = [
            measure(name, template, few * times, runs)
            for name, (template, few) in CASES.items()
            for times in (1, 10)
        ]
        found += [measure(name, template, None, runs) for name, template in ONCE.items()]
    # Only now: a child starts with its parent's peak, and this imports torch.
    from machine import describe_machine

    RESULTS.write_text(json.dumps({"machine": describe_machine(), "runs": found}, indent=1) + "\n")
