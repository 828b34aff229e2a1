"""Environment steps a second of Outplay's DQN and of OpenSpiel's, learning included.

OpenSpiel's runs twice: with its defaults, and with Outplay's far rarer and larger updates, which
is its faster setting. Outplay's time includes building the game's table.
"""

import time
from pathlib import Path

import torch
from machine import describe_machine
from open_spiel.python import rl_environment
from open_spiel.python.pytorch.dqn import DQN

from outplay.solvers.table import game_table
from outplay.storage.files import write_json
from outplay.tasks.games import GAMES, PigConfig, load_games
from outplay.tasks.games.game import Game
from outplay.training.dqn.config import LearnerConfig
from outplay.training.dqn.learner import Learner

PEER_SECONDS = 4


def outplay(game: Game, config: LearnerConfig) -> float:
    started = time.perf_counter()
    steps = sum(1 for _ in Learner(game_table(game), config, seed=0).train(config.steps_for(game)))
    return steps * config.parallel_games / (time.perf_counter() - started)


def open_spiel(game: Game, **settings) -> float:
    environment = rl_environment.Environment(game.spiel)
    sizes = (
        environment.observation_spec()["info_state"][0],
        environment.action_spec()["num_actions"],
    )
    agents = [DQN(seat, *sizes, **settings) for seat in (0, 1)]
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < PEER_SECONDS:
        moment = environment.reset()
        while not moment.last():
            moment = environment.step([agents[moment.current_player()].step(moment).action])
            steps += 1
        for agent in agents:
            agent.step(moment)
    return steps / (time.perf_counter() - started)


def main() -> None:
    config, threads, speeds = LearnerConfig(), torch.get_num_threads(), {}
    alike = {"hidden_layers_sizes": config.hidden, "batch_size": config.batch_size}
    for game in load_games(list(GAMES), PigConfig(50)):
        torch.set_num_threads(1)  # the peer is faster on one thread
        peer = {
            "open_spiel_defaults": open_spiel(game),
            "open_spiel_rare_updates": open_spiel(game, learn_every=config.parallel_games, **alike),
        }
        torch.set_num_threads(threads)
        speeds[game.label] = peer | {"outplay": outplay(game, config)}
        print(game.label, speeds[game.label])
    write_json(
        Path(__file__).with_name("dqn_results.json"),
        describe_machine() | {"steps_per_second": speeds},
    )


if __name__ == "__main__":
    main()
