"""A player that always rolls in Pig to 50, against the untrained model."""

import sys

from rule_player import play_rule

from outplay.evaluation.config import EvalConfig
from outplay.tasks.games import PigConfig
from outplay.tasks.games.pig import ROLL

settings = {
    "opponent": "prompt",
    "decoding": "legal",
    "matches": 400,
    "seed": 1,
    "pig": PigConfig(50),
}
play_rule("always_roll", lambda _: ROLL, EvalConfig(run_dir=sys.argv[1], games=["pig"], **settings))
