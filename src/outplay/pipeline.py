"""`outplay run`: teachers, PPO, and matches against the untrained model, in one folder."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from outplay import display, ranks
from outplay.errors import require, require_choice
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.report.config import ReportConfig
from outplay.evaluation.report.outputs import require_writable_report
from outplay.stage_wrapper import wrap_stage
from outplay.storage.checkpoints import find_checkpoint
from outplay.storage.results import BEFORE, Outcome, Row, write_results
from outplay.tasks.bandits.design import find_designs
from outplay.tasks.games import PigConfig, load_games
from outplay.tasks.games.pig import GTBENCH_TARGET
from outplay.training.ppo.config import BANDIT, PpoConfig


@dataclass
class MatchesConfig:
    matches: int = 100
    opponents: list[str] = field(default_factory=lambda: ["base"])
    decoding: str = "both"
    # Null is GTBench's target if it was trained on, and otherwise `pig.target`.
    pig_target: int | None = None
    replicates: int = 20  # of the hard bandit, if bandits were trained


@dataclass
class PipelineConfig(PpoConfig):
    eval: MatchesConfig = field(default_factory=MatchesConfig)

    PARTS: ClassVar[tuple[str, ...]] = (*PpoConfig.PARTS, "matches")

    def evaluations(self) -> dict[str, EvalConfig]:
        """By the end of each one's folder name."""
        trained = (self.pig.target, *self.pig.extra_targets)
        target = GTBENCH_TARGET if GTBENCH_TARGET in trained else self.pig.target
        shared = EvalConfig(
            pig=PigConfig(self.eval.pig_target or target),
            seed=self.seed,
            wandb=self.wandb,
            model=self.model,
            decoding=self.eval.decoding,
        )
        matches = replace(
            shared,
            games=self.game_names,
            temperature=self.temperature,
            agent="cot" if self.sampled.chain_of_thought else "prompt",
            matches=self.eval.matches,
        )
        evaluations = {
            f"{name}-{shared.pig.target}": replace(matches, opponent=name)
            for name in self.eval.opponents
            if self.game_names
        }
        if BANDIT in self.games:
            designs = find_designs(self.bandit.designs)
            reasoning = "C" if self.sampled.chain_of_thought else "N"
            evaluations[BANDIT] = replace(
                shared,
                suite=BANDIT,
                pig=PigConfig(GTBENCH_TARGET),
                design=[replace(design, reasoning=reasoning).code for design in designs],
                replicates=self.eval.replicates,
            )
        return evaluations

    def get_summary_evaluation(self) -> tuple[str, EvalConfig] | None:
        """Return the matches of the closing table, in one decoding: the first opponent's."""
        for name, evaluation in self.evaluations().items():
            if evaluation.suite != BANDIT:
                decoding = "free" if evaluation.decoding == "free" else "legal"
                return name, replace(evaluation, decoding=decoding)
        return None

    def validate(self) -> None:
        super().validate()
        for opponent in self.eval.opponents:
            require_choice("opponent", opponent, ("base", "random", "optimal"))
        for evaluation in self.evaluations().values():
            evaluation.validate()
            evaluation.validate_bandit(evaluation.suite)
            if evaluation.games:
                load_games(evaluation.games, evaluation.pig)


@wrap_stage
def run_pipeline(config: PipelineConfig) -> Outcome:
    # Imported here so that `--help` does not wait for torch.
    from outplay.training.ppo.stage import resolve_config, train_ppo, trained_run

    config = resolve_config("run", config)
    if config.part == "teachers":
        return train_ppo(config)
    if config.part == "matches":
        config.validate()
        folder = Path(str(config.run_dir)).expanduser().resolve()
        return Outcome(folder, _evaluate(config, folder))
    if config.run_dir and not config.part:
        require_writable_report(Path(config.run_dir).expanduser() / "report.html")
    with trained_run("run", config) as trained:
        return trained if config.part else ranks.on_first(lambda: _conclude(config, trained))


def show_summary(config: PipelineConfig, outcome: Outcome) -> None:
    """Print one row for each game, or all rows if the run played no matches."""
    from outplay.evaluation.before_after import compute_changes, show_changes

    summary = config.get_summary_evaluation()
    if summary is None or config.part in ("teachers", "training"):
        display.show_results(outcome.rows)
        return
    display.show_results([row for row in outcome.rows if row.suite == BANDIT])
    name, evaluation = summary
    directories = None
    if not _starts_from_opponent(config, evaluation):
        step = find_checkpoint(str(outcome.run_dir)).path.name
        directories = (
            _get_eval_directory(outcome.run_dir, step, name),
            _get_eval_directory(outcome.run_dir, BEFORE, name),
        )
    games = load_games(config.game_names, evaluation.pig)
    rows = [row for row in outcome.rows if row.opponent == evaluation.opponent]
    changes = compute_changes(games, rows, evaluation.decoding, directories)
    show_changes(changes, str(evaluation.opponent), evaluation.decoding)


def _starts_from_opponent(config: PipelineConfig, evaluation: EvalConfig) -> bool:
    """Return whether the opponent is the very model that training starts from."""
    if evaluation.opponent != "base":
        return False
    # A checkpoint of full weights is the base of an adapter that is trained on it.
    return config.checkpoint is None or (
        config.lora.enabled and find_checkpoint(config.checkpoint).weights != "lora"
    )


def _get_eval_directory(run_dir: Path, model_name: str, evaluation_name: str) -> Path:
    return run_dir / "eval" / f"{model_name}-{evaluation_name}"


def _evaluate(config: PipelineConfig, run_dir: Path) -> list[Row]:
    from outplay.evaluation.stage import evaluate

    def run_evaluation(
        evaluation: EvalConfig, name: str, model_name: str, weights: str | None
    ) -> list[Row]:
        directory = str(_get_eval_directory(run_dir, model_name, name))
        return evaluate(
            replace(evaluation, run_dir=directory, checkpoint=weights, shard=config.shard)
        ).rows

    checkpoint, rows = find_checkpoint(str(run_dir)), []
    require(checkpoint.step == config.steps, f"'{run_dir}' is not at step {config.steps}")
    for name, evaluation in config.evaluations().items():
        rows += run_evaluation(evaluation, name, checkpoint.path.name, str(checkpoint.path))
    if summary := config.get_summary_evaluation():
        name, evaluation = summary
        if not _starts_from_opponent(config, evaluation):
            run_evaluation(evaluation, name, BEFORE, config.checkpoint)
    return rows


def _conclude(config: PipelineConfig, trained: Outcome) -> Outcome:
    from outplay.evaluation.report.stage import write_report

    run_dir, rows = trained.run_dir, trained.rows + _evaluate(config, trained.run_dir)
    write_results(run_dir, rows)
    display.say(f"The report is {write_report(ReportConfig(runs=[str(run_dir)]))}")
    return Outcome(run_dir, rows)
