"""Matches of a player that follows a fixed rule, which is no agent of `outplay eval`."""

from outplay.evaluation.entrants import Entrant, Entrants, decodings_for, games_for
from outplay.evaluation.match_figures import Scores, series_keys
from outplay.evaluation.series import Series
from outplay.storage.results import Row, write_results
from outplay.storage.run import open_run
from outplay.tasks.games import row_keys
from outplay.tasks.games.match import Move, Player


class RulePlayer(Player):
    def __init__(self, select_action):
        self.select_action = select_action

    async def move(self, turn, seed):
        return Move(self.select_action(turn))


def play_rule(name, select_action, config):
    (game,) = games_for(config.games, config.pig, ())
    player = Entrant(name, None, lambda *_: RulePlayer(select_action))
    entrants = (player, Entrants(config, [game]).opponent(config))
    (decoding,) = decodings_for(config, entrants)
    series = Series(config, game, entrants, decoding)
    with open_run("eval", config, ["games"]) as run:
        played = series.play(run, game.name)
        keys = series_keys(series, played) | row_keys(game, [game]) | {"decoding": decoding}
        keys["protocol"] = config.protocol if config.protocol == "original" else None
        figures = Scores(game, played).figures()
        rows = [Row(suite="gtbench", metric=m, **keys, **value._asdict()) for m, value in figures]
        write_results(run.path, rows)
