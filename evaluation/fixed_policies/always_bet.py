"""A Kuhn player that always bets, against the peeking MCTS."""

import sys

from rule_player import play_rule

from outplay.evaluation.config import EvalConfig
from outplay.tasks.games.kuhn_poker import BET

settings = {"opponent": "mcts", "protocol": "original", "matches": 3000}
play_rule(
    "always_bet", lambda _: BET, EvalConfig(run_dir=sys.argv[1], games=["kuhn_poker"], **settings)
)
