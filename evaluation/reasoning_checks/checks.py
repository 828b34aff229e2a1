"""Checks of the graders and the search over whole data sets, with no language model."""

import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from players import housekeeper, perfect_world_model

from outplay.agents.config import RapConfig, ReactConfig
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.stage import evaluate
from outplay.llm.serving import Engines, Served
from outplay.llm.types import Call
from outplay.storage.config import WandbConfig
from outplay.tasks.alfworld.games import read_games
from outplay.tasks.alfworld.house import open_house
from outplay.tasks.blocksworld.problems import read_blocks_problems
from outplay.tasks.blocksworld.rules import allowed, apply
from outplay.tasks.code.config import SandboxConfig
from outplay.tasks.code.grader import hidden_failure
from outplay.tasks.code.problems import read_code_problems
from outplay.tasks.code.sandbox import Sandbox
from outplay.tasks.gsm8k.answers import extract_final_number

DATA, RESULTS = Path(sys.argv[1]), Path(__file__).with_name("results.json")


class Player:
    def __init__(self, reply):
        self.reply = reply

    async def write(self, messages, sampling, count=1):
        return Call(messages, 0, 0, (self.reply(messages),) * count)

    async def choose(self, messages, options, temperature):
        return Call(messages, 0, 0, odds=dict.fromkeys(options, 1 / len(options)))


def success_rates(reply, **settings):
    served = Served(Player(reply), "scripted")
    with tempfile.TemporaryDirectory() as folder, patch.object(Engines, "agent", lambda _: served):
        config = EvalConfig(run_dir=folder, wandb=WandbConfig("disabled"), **settings)
        rows = [asdict(row) for row in evaluate(config).rows if row.metric == "success_rate"]
    return {
        row["variant"] or "all": {key: round(row[key], 3) for key in ("value", "low", "high", "n")}
        for row in rows
    }


def code():
    sandbox, found = Sandbox(SandboxConfig()), {}
    for name in ("HumanEval.jsonl.gz", "sanitized-mbpp.json"):
        problems = read_code_problems(str(DATA / "code" / name))
        found[name] = {
            "problems": len(problems),
            "references_that_fail": [
                p.name for p in problems if hidden_failure(sandbox, p, p.program(p.reference))
            ],
            "empty_bodies_that_pass": [
                p.name for p in problems if not hidden_failure(sandbox, p, p.program("pass"))
            ],
        }
    return found


def gsm8k():
    lines = (DATA / "gsm8k/test.jsonl").read_text(encoding="utf-8").splitlines()
    solutions = [json.loads(line)["answer"] for line in lines]
    agree = sum(extract_final_number(s) == s.split("#### ")[1].replace(",", "") for s in solutions)
    return {"problems": len(solutions), "solutions_that_parse_to_their_answer": agree}


def chance(problem, state, steps):
    """That so many uniformly random legal moves reach the goal."""
    if problem.goal_share(state) == 1 or not steps:
        return float(problem.goal_share(state) == 1)
    return fmean(chance(problem, apply(state, action), steps - 1) for action in allowed(state))


def blocksworld():
    folder = str(DATA / "blocksworld")
    problems = read_blocks_problems(folder)
    cut = [
        (p, p.reference[:n] + p.reference[n + 1 :])
        for p in problems
        for n in range(len(p.reference))
    ]
    settings = {"suite": "blocksworld", "problems": folder, "compare": False}
    return {
        "problems": len(problems),
        "valid_references": sum(p.fault(p.reference) is None for p in problems),
        "plans_with_a_step_removed": len(cut),
        "of_those_valid": sum(problem.fault(plan) is None for problem, plan in cut),
        "random_legal_plan_on_2_step": round(
            fmean(chance(p, frozenset(p.start), 2) for p in problems if len(p.reference) == 2), 3
        ),
        "rap_with_a_perfect_world_model": {
            iterations: success_rates(
                perfect_world_model, agent="rap", rap=RapConfig(iterations), **settings
            )
            for iterations in (10, 20, 100)
        },
        "mcts": success_rates(None, agent="mcts", **settings),
    }


def alfworld():
    games, loaded = read_games(str(DATA / "alfworld/valid_unseen")), 0
    for game in games:
        with open_house(game):  # raises if the simulator cannot load it
            loaded += 1
    return {"games": len(games), "loaded": loaded}


def alfworld_player():
    """The first six games are one of each kind."""
    settings = {"agent": "react", "decoding": "free", "react": ReactConfig(100), "limit": 6}
    folder = str(DATA / "alfworld/valid_unseen")
    return success_rates(housekeeper, suite="alfworld", problems=folder, **settings)


if __name__ == "__main__":
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for check in (code, gsm8k, blocksworld, alfworld, alfworld_player):
        if check.__name__ in (sys.argv[2:] or [check.__name__]):
            results[check.__name__] = check()
            RESULTS.write_text(json.dumps(results, indent=1) + "\n")
