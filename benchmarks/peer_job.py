"""What both peers share. It imports nothing of Outplay, since one runs in an older environment."""

import json
from pathlib import Path

import trl

JOB = json.loads(Path("job.json").read_text())
INVALID = -1.25


def reward(reply: str, moves: list[str], rewards: list[float]) -> float:
    return next(
        (value for move, value in zip(moves, rewards, strict=True) if move in reply), INVALID
    )


def report(seconds: list[float], **more: list[float]) -> None:
    Path("timing.json").write_text(json.dumps({"seconds": seconds, "trl": trl.__version__} | more))
