"""`outplay dqn`: make a teacher for each game, judge it, and save what it knows."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load

from outplay import display
from outplay.errors import require
from outplay.seeds import derive_seed
from outplay.solvers import metrics, saved, values
from outplay.solvers.exact import Strategy, solve
from outplay.solvers.network import QNetwork
from outplay.solvers.table import Floats, GameTable, game_table
from outplay.stage_wrapper import wrap_stage
from outplay.storage import files, stopping
from outplay.storage.results import Estimate, Outcome, Row, write_results
from outplay.storage.run import METRICS, Run, open_run
from outplay.tasks.games import load_games, row_keys
from outplay.tasks.games.game import Game
from outplay.training.dqn.config import DqnConfig, LearnerConfig
from outplay.training.dqn.job import DqnJob, TrainedNetwork
from outplay.training.dqn.pool import start_jobs
from outplay.training.dqn.snapshot import saved_progress
from outplay.training.teacher_states import visited_states

ROLES = ("dqn", "rival")


@wrap_stage
def train_teachers(config: DqnConfig) -> Outcome:
    """A rerun in the same folder keeps the games that are finished, and goes on with the next."""
    config.validate()
    games = load_games(config.games, config.pig)
    resolved = {"steps": {game.label: config.steps_for(game) for game in games}}
    with open_run("dqn", config, ("steps", "save_every"), resolved) as run:
        own = [game for game in games if not run.share or run.share.takes(game)]
        for game in own:
            _adopt(run, config, game)
        finished = {game.label for game in own if _is_finished(run.path, config, game)}
        reached = {
            (game.label, role): saved_progress(_snapshot(run.path, game, role))["step"]
            for game in own
            for role in ROLES
        }
        run.rewind(
            METRICS,
            lambda line: (
                line["task"] in finished
                or line["step"] <= reached.get((line["task"], line["phase"]), 0)
            ),
        )
        folders = {game: saved.teacher_folder(run.path, game) for game in own}
        unfinished = [game for game in own if game.label not in finished]
        if unfinished:
            _make_teachers(run, config, unfinished, games)
        rows = [Row(**row) for game in own for row in saved.read_manifest(folders[game])["results"]]
        write_results(run.path, rows)
    return Outcome(run.path, rows)


def _snapshot(run_dir: Path, game: Game, role: str) -> Path:
    return run_dir / "learners" / f"{game.label}-{role}.safetensors"


def _is_finished(run_dir: Path, config: DqnConfig, game: Game) -> bool:
    folder = saved.teacher_folder(run_dir, game)
    if not folder.exists() or config.teacher == "exact":
        return folder.exists()
    figures = {row["metric"]: row["value"] for row in saved.read_manifest(folder)["results"]}
    steps = round(figures["seconds"] * figures["states_per_second"] / config.parallel_games)
    _require_not_past(run_dir, config, game, steps)
    return bool(steps == config.steps_for(game))


def _require_not_past(run_dir: Path, config: DqnConfig, game: Game, done: int) -> None:
    steps = config.steps_for(game)
    require(done <= steps, f"'{run_dir}' is at step {done} of {game.label}, past steps={steps}")


def _adopt(run: Run, config: DqnConfig, game: Game) -> None:
    """Takes a teacher that a shard has finished. The teacher comes last, as the sign of it."""
    for shard in run.helpers:
        if _is_finished(run.path, config, game) or not _is_finished(shard, config, game):
            continue
        run.rewind(METRICS, lambda line: line["task"] != game.label)
        lines = files.read_lines(shard / METRICS)
        files.append_lines(run.path / METRICS, [one for one in lines if one["task"] == game.label])
        for role in ROLES:
            if _snapshot(shard, game, role).exists():
                with files.atomic(_snapshot(run.path, game, role)) as draft:
                    shutil.copyfile(_snapshot(shard, game, role), draft)
        with files.atomic(saved.teacher_folder(run.path, game)) as draft:
            shutil.copytree(saved.teacher_folder(shard, game), draft)


def _list_jobs(run_dir: Path, config: DqnConfig, game: Game) -> list[DqnJob]:
    if config.teacher == "exact":
        return []
    # A worker process cannot unpickle a subclass that the user's script defines.
    settings = LearnerConfig(**{f.name: getattr(config, f.name) for f in fields(LearnerConfig)})
    seeds = {role: derive_seed(config.seed, game.label, role) for role in ROLES}
    return [
        DqnJob(game, role, settings, seeds[role], _snapshot(run_dir, game, role))
        for role in (ROLES if config.rival else ["dqn"])
    ]


def _make_teachers(run: Run, config: DqnConfig, unfinished: list[Game], games: list[Game]) -> None:
    jobs = [job for game in unfinished for job in _list_jobs(run.path, config, game)]
    reached = {job: int(saved_progress(job.snapshot_path)["step"]) for job in jobs}
    for job, step in reached.items():
        _require_not_past(run.path, config, job.game, step)
        if step:
            display.say(f"Resuming {job.title} from step {step}.")
    remaining = {job: job.steps - reached[job] for job in jobs}
    # Exact teachers have no steps, so their progress counts games.
    total = sum(job.steps for job in jobs) or len(unfinished)
    with display.progress("Teachers", total, sum(reached.values())) as advance:

        def record_step(job: DqnJob, step: int, td_loss: float) -> bool:
            advance(step - reached[job], job.title)
            reached[job] = step
            if job.is_logged(step):
                keys = {"phase": job.role, "task": job.game.label, "step": step}
                run.log(keys | {"td_loss": td_loss})
            return stopping.requested()

        with start_jobs(remaining, record_step) as wait_for_job:
            for game in unfinished:
                stopping.stop_if_requested(f"before {game.label}")
                networks = {job.role: wait_for_job(job) for job in jobs if job.game == game}
                _make_teacher(run, config, game, games, networks)
                advance(0 if jobs else 1)


def _make_teacher(
    run: Run,
    config: DqnConfig,
    game: Game,
    games: list[Game],
    networks: Mapping[str, TrainedNetwork],
) -> None:
    """Evaluate and save a teacher. `networks` is keyed by role, and empty for an exact teacher."""
    table = game_table(game)
    keys: dict[str, Any] = {
        "suite": "teacher",
        "agent": "dqn" if config.teacher == "dqn" else "optimal",
    }
    opponents = {"random": table.uniform_policy}
    rows = []
    if config.teacher == "exact":
        strategy = solve(table)
    else:
        strategy, seconds = (
            _compute_strategy(table, config, networks["dqn"]),
            networks["dqn"].seconds,
        )
        state_count = config.steps_for(game) * config.parallel_games
        speed = {"seconds": seconds, "states_per_second": state_count / seconds}
        for metric, value in speed.items():
            rows.append(Row(**keys, **row_keys(game, games), metric=metric, value=value))
        if config.rival:
            opponents["dqn"] = _compute_strategy(table, config, networks["rival"]).policy
    for opponent, (metric, variant, estimate) in _judge(table, strategy, opponents):
        names = row_keys(game, games, variant)
        rows.append(Row(**keys, **names, opponent=opponent, metric=metric, **estimate._asdict()))

    states = visited_states(
        table, strategy, config.recorded_games, derive_seed(config.seed, game.label)
    )
    with files.atomic(saved.teacher_folder(run.path, game)) as draft:
        states.save_to_disk(draft / saved.STATES)
        if networks:
            (draft / saved.NETWORK).write_bytes(networks["dqn"].weights)
        manifest = {
            "teacher": config.teacher,
            "hidden": config.hidden,
            "results": list(map(asdict, rows)),
        }
        files.write_versioned(draft / saved.MANIFEST, saved.FORMAT_VERSION, manifest)


def _compute_strategy(table: GameTable, config: DqnConfig, trained: TrainedNetwork) -> Strategy:
    with torch.random.fork_rng(devices=[]):
        network = QNetwork(table, config.hidden)
    network.load_state_dict(load(trained.weights))
    return network.strategy()


def _judge(
    table: GameTable, strategy: Strategy, opponents: dict[str, Floats]
) -> Iterator[tuple[str | None, metrics.Figure]]:
    """Every figure is exact: it is computed over the whole game, not from sampled matches."""
    if not table.game.hides_information:
        views = np.flatnonzero(metrics.choice_matters(table))
        for figure in metrics.optimal_move_rates(
            table, views, strategy.policy[views], every_view=True
        ):
            yield None, figure
    yield None, ("exploitability", None, Estimate(values.exploitability(table, strategy.policy)))
    for opponent, policy in opponents.items():
        for metric, value in values.head_to_head(table, strategy.policy, policy).items():
            yield opponent, (metric, None, Estimate(value))
