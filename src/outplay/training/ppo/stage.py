"""`outplay ppo`: get the teachers, train with validation and checkpoints, and report."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from outplay import display, ranks
from outplay.errors import OutplayError, Stopped, require
from outplay.llm.config import LoraConfig
from outplay.llm.loading import load_model, resolve_model_settings
from outplay.llm.model import LanguageModel
from outplay.llm.sources import ModelSource, describe_base, find_model
from outplay.llm.types import Sampling
from outplay.seeds import derive_seed
from outplay.solvers import saved
from outplay.stage_wrapper import wrap_stage
from outplay.storage import stopping
from outplay.storage.checkpoints import Checkpoint, newest_checkpoint
from outplay.storage.config import replace_settings
from outplay.storage.files import read_lines
from outplay.storage.identity import Identity
from outplay.storage.migration import is_migrated, restore_defaults
from outplay.storage.provenance import find_provenance, read_provenance
from outplay.storage.results import BEFORE, TRAINED_ON, Outcome, Row, write_results
from outplay.storage.run import METRICS, Run, open_run, usable_folder
from outplay.tasks.games.game import Game
from outplay.training.dqn.config import DqnConfig
from outplay.training.dqn.stage import train_teachers
from outplay.training.ppo.bandit_lessons import BanditLessons, Bandits
from outplay.training.ppo.bandit_validation import BanditProbe
from outplay.training.ppo.collapse import CollapseWatch
from outplay.training.ppo.config import BANDIT, BUILT_TEACHERS, PpoConfig
from outplay.training.ppo.curves import draw_curves
from outplay.training.ppo.lessons import Lessons, Task
from outplay.training.ppo.policy import Policy
from outplay.training.ppo.trainer import Trainer
from outplay.training.ppo.validation import (
    EXACT,
    SMALL_GAME_SAMPLES,
    Answers,
    Probe,
    mean_kl,
    sample_answers,
)

CHANGEABLE = (
    "steps",
    "save_every",
    "validate_every",
    "test_states",
    "collapse_patience",
    "eval",
    "activation_checkpointing",
    "dqn.save_every",
)


def resolve_config[Config: PpoConfig](stage: str, config: Config) -> Config:
    """Fill in what `config` takes from its run directory and from its starting checkpoint."""
    config = restore_defaults(stage, _fill_game_defaults(config))
    if config.mode != "sampled" or config.sampled.chain_of_thought is not None:
        return config
    thinks = find_provenance(config.model.name, config.checkpoint).chain_of_thought
    inherited = thinks and not is_migrated(config.run_dir)
    return replace_settings(config, {"sampled.chain_of_thought": inherited})


def _fill_game_defaults[Config: PpoConfig](config: Config) -> Config:
    """Add the games that a dictionary such as `mix` omits, as the CLI does and 0.1.0 did not."""
    if is_migrated(config.run_dir):
        return config
    defaults = {key: value for key, value in vars(PpoConfig()).items() if isinstance(value, dict)}
    return replace(config, **{key: value | getattr(config, key) for key, value in defaults.items()})


@wrap_stage
def train_ppo(config: PpoConfig) -> Outcome:
    config = resolve_config("ppo", config)
    if config.part == "teachers":
        config.validate()
        return build_teachers(usable_folder(str(config.run_dir)), config)
    with trained_run("ppo", config) as outcome:
        return outcome


@contextmanager
def trained_run(stage: str, config: PpoConfig) -> Iterator[Outcome]:
    """Trains, and keeps the run folder locked for whatever the caller adds to it."""
    config.validate()
    with ranks.together(config.model.device), _trained_run(stage, config) as outcome:
        yield outcome


@contextmanager
def _trained_run(stage: str, config: PpoConfig) -> Iterator[Outcome]:
    games = config.load_games()
    lessons: dict[Task, Lessons | BanditLessons] = {}
    inputs: dict[str, Identity] = {}
    if config.teacher not in BUILT_TEACHERS:
        lessons |= _read_lessons(config.teacher, games, config)
        teacher_directories = [saved.find_teacher(config.teacher, game) for game in games]
        inputs["teacher"] = saved.identify_states(config.teacher, teacher_directories)
    source = find_model(config.model.name, config.checkpoint)
    require(
        not (source.is_adapter and config.lora.enabled) or config.lora == LoraConfig(),
        "lora.rank, lora.alpha and lora.modules cannot change the adapter of checkpoint=",
    )
    torch.manual_seed(derive_seed(config.seed, "adapter"))
    policy = Policy(load_model(source, config.model, config.lora), config)

    changeable = (*CHANGEABLE, "model.name", "checkpoint")
    resolved = _resolve_settings(config, source, policy.model)
    with open_run(stage, config, changeable, resolved, start=source.identity, **inputs) as run:
        if config.builds_teachers:
            teachers = ranks.on_first(lambda: build_teachers(run.path, config))
            lessons |= _read_lessons(str(teachers.run_dir), games, config)
        tasks: list[Task] = [*games]
        if BANDIT in config.games:
            tasks.append(Bandits())
            lessons[Bandits()] = BanditLessons(config.bandit)
        previous = ranks.on_first(lambda: newest_checkpoint(run.path))
        checkpoint = _train(run, Trainer(policy, tasks, lessons, config), games, source)
        rows = _final_rows(run, policy, games, config, source, checkpoint)
        # A finished `outplay run` has match rows too, which must outlast a failed repeat.
        is_repeat = stage == "run" and checkpoint == previous
        if not (is_repeat and ranks.on_first(lambda: _has_results(run.path, checkpoint))):
            ranks.on_first(lambda: write_results(run.path, rows))
        del policy
        yield Outcome(run.path, rows)


def _resolve_settings(
    config: PpoConfig, source: ModelSource, model: LanguageModel
) -> dict[str, Any]:
    """Return the values that null and auto settings stand for, by dotted key."""
    resolved = resolve_model_settings(config.model, source, trains_all=not config.lora.enabled)
    resolved["learning_rate"] = config.peak_learning_rate
    resolved["model.tokens_per_pass"] = model.tokens_per_pass
    resolved["sampled.chain_of_thought"] = bool(config.sampled.chain_of_thought)
    if config.mode == "sampled":
        resolved["sampled.max_new_tokens"] = config.sampled.reply_tokens
    if source.is_adapter and config.lora.enabled:
        adapter = model.network.active_peft_config
        resolved |= {"lora.rank": adapter.r, "lora.alpha": adapter.lora_alpha}
    return resolved


def _has_results(run_dir: Path, checkpoint: Checkpoint) -> bool:
    """Whether results.json is of this checkpoint, and not of an earlier step."""
    path = run_dir / "results.json"
    return path.exists() and f'{checkpoint.path.name}"'.encode() in path.read_bytes()


def _read_lessons(location: str, games: list[Game], config: PpoConfig) -> dict[Task, Lessons]:
    return {game: Lessons(game, saved.find_teacher(location, game), config) for game in games}


def build_teachers(run_dir: Path, config: PpoConfig) -> Outcome:
    shared = {key: getattr(config, key) for key in ("seed", "wandb", "pig", "teacher", "shard")}
    shared["games"] = config.game_names
    settings = DqnConfig(
        run_dir=str(run_dir / "teacher"), rival=False, **shared, **vars(config.dqn)
    )
    return train_teachers(settings)


def _probes(
    config: PpoConfig, games: list[Game], split: str, limit: int
) -> list[Probe | BanditProbe]:
    probes: list[Probe | BanditProbe] = [Probe(game, split, limit, games) for game in games]
    if BANDIT in config.games:
        probes.append(BanditProbe(config.bandit, split, limit))
    return [probe for probe in probes if len(probe)]


def _aids(probe: Probe | BanditProbe, not_held_out: Collection[str]) -> str | None:
    if isinstance(probe, BanditProbe) or probe.whole:
        return None
    return TRAINED_ON if probe.table.game.name in not_held_out else None


def _validates_with_thought(config: PpoConfig) -> bool:
    """Outplay 0.1.0 validated with no chain of thought, and its runs keep comparable curves."""
    return bool(config.sampled.chain_of_thought) and not is_migrated(config.run_dir)


def _compute_answers(
    probe: Probe | BanditProbe, model: LanguageModel, config: PpoConfig
) -> Answers:
    """Prompt the model as training does."""
    direct = probe.ask(model, config.temperature)
    if not _validates_with_thought(config):
        return direct
    seed = derive_seed(config.seed, "validation", probe.label)
    sampling = Sampling(config.temperature, config.sampled.reply_tokens, seed)
    if isinstance(probe, BanditProbe):
        prompts = [(lesson.prompt(True), lesson.read) for lesson in probe.lessons]
        return sample_answers(model, prompts, direct, sampling, 1)
    sample_count = SMALL_GAME_SAMPLES if probe.whole else 1
    return sample_answers(model, probe.list_thought_prompts(), direct, sampling, sample_count)


def _train(run: Run, trainer: Trainer, games: list[Game], source: ModelSource) -> Checkpoint:
    config, policy = trainer.config, trainer.policy
    probes = _probes(config, games, "validation", config.validation_states)
    seen = set(source.not_held_out)
    seen.update(() if config.hold_out else config.game_names)
    start = [_compute_answers(probe, policy.model, config) for probe in probes]

    def validate(step: int) -> None:
        for probe, first in zip(probes, start, strict=True):
            answers = _compute_answers(probe, policy.model, config) if step else first
            figures = {
                metric: estimate.value
                for decoding, (metric, variant, estimate) in probe.figures(answers)
                if (decoding, variant) == ("legal", None) or metric == "legal_rate"
            }
            keys = {"phase": "validation", "task": probe.label, "step": step}
            keys |= {"aids": aids} if (aids := _aids(probe, seen)) else {}
            # A few samples give no usable estimate of the KL divergence.
            figures |= {} if _validates_with_thought(config) else {"kl": mean_kl(answers, first)}
            run.log(keys | figures)

    checkpoint, done = ranks.on_first(lambda: newest_checkpoint(run.path)), 0
    if checkpoint is not None:
        done = checkpoint.step
        require(done <= config.steps, f"'{run.path}' is at step {done}, past steps={config.steps}")
        policy.restore(checkpoint, with_optimizer=done < config.steps)
        display.say(f"Resuming from step {done}.")
    run.rewind("metrics.jsonl", lambda line: done > 0 and line["step"] <= done)
    if not done:
        validate(0)
    watch = CollapseWatch(config.collapse_patience)
    for line in run.metrics():
        if line["phase"] == "train":
            watch.observe(line["task"], line["legal_rate"])

    base, metadata = describe_base(source, config.lora.enabled)
    provenance = read_provenance(source.base, source.checkpoint)
    provenance = replace(provenance, chain_of_thought=bool(config.sampled.chain_of_thought))
    metadata |= provenance.get_trainer_fields()
    step = done
    try:
        with display.progress(f"PPO {config.mode}", config.steps, done) as advance:
            for step in range(done + 1, config.steps + 1):
                statistics, last = trainer.step(step), step == config.steps
                task = (
                    next(iter(trainer.batch(step))).label if config.games_per_step == 1 else "mix"
                )
                run.log({"phase": "train", "task": task, "step": step} | statistics)
                watch.observe(task, statistics["legal_rate"])
                require(
                    watch.healthy or not last, "the policy collapsed: almost no reply was legal"
                )
                if step % config.validate_every == 0 or last:
                    validate(step)
                    if config.wandb.transcripts is not False:
                        run.tracker.table("replies", trainer.samples(step))
                stop = stopping.requested()
                if (step % config.save_every == 0 or last or stop) and watch.healthy:
                    checkpoint = policy.save(
                        run.path, step, base, seen, metadata, provenance.get_checkpoint_files()
                    )
                if stop:
                    raise Stopped(f"at step {step}")
                advance(
                    note=f"reward {statistics['reward']:+.2f}, legal {statistics['legal_rate']:.0%}"
                )
    except (OutplayError, OSError, torch.OutOfMemoryError) as error:
        kept = (
            f"the last good checkpoint is {checkpoint.path}"
            if checkpoint
            else "nothing was saved yet"
        )
        raise OutplayError(f"training stopped at step {step}: {error}; {kept}") from error
    finally:
        if run.writes:
            draw_curves(list(read_lines(run.path / METRICS)), run.path / "learning_curves.png")
    assert checkpoint is not None
    return checkpoint


def _final_rows(
    run: Run,
    policy: Policy,
    games: list[Game],
    config: PpoConfig,
    source: ModelSource,
    checkpoint: Checkpoint,
) -> list[Row]:
    """Before and after, on test states, which neither validation nor, as a rule, training saw."""
    rows = []
    thinks = _validates_with_thought(config)
    agent = "cot" if thinks else "prompt"
    caveat = "no thought" if config.sampled.chain_of_thought and not thinks else None
    tasks = len(games) + (BANDIT in config.games)
    probes = _probes(config, games, "test", -(-config.test_states // tasks))
    with display.progress("Before and after", len(probes)) as advance:
        for probe in probes:
            with policy.as_reference():
                before = _compute_answers(probe, policy.model, config)
            after = _compute_answers(probe, policy.model, config)
            for when, model, seen, answers in (
                (BEFORE, source.label, source.not_held_out, before),
                (None, str(checkpoint.path), checkpoint.not_held_out, after),
            ):
                rows += [
                    Row(
                        suite=probe.suite,
                        agent=agent,
                        model=model,
                        metric=metric,
                        decoding=decoding,
                        temperature=config.temperature,
                        aids=_aids(probe, seen),
                        **probe.row_keys(
                            when, None if thinks and variant == EXACT else variant, caveat
                        ),
                        **estimate._asdict(),
                    )
                    for decoding, (metric, variant, estimate) in probe.figures(answers)
                ]
            advance()
    steps = [line for line in run.metrics() if line["phase"] == "train"]
    states = sum(line["states"] for line in steps)
    speed = states / sum(line["seconds"] for line in steps)
    keys: dict[str, Any] = {
        "suite": "ppo",
        "task": "all",
        "agent": agent,
        "model": str(checkpoint.path),
    }
    return [*rows, Row(**keys, metric="states_per_second", value=speed, n=states)]
