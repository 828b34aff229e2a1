"""`outplay eval`: run one suite in a run folder."""

from collections.abc import Collection, Iterable
from pkgutil import resolve_name
from typing import Any, Protocol, runtime_checkable

from outplay.errors import require
from outplay.evaluation.config import MATCH_SUITES, SUITES, EvalConfig
from outplay.evaluation.models import resolve_agents, resolve_settings
from outplay.stage_wrapper import wrap_stage
from outplay.storage.migration import restore_defaults
from outplay.storage.results import Outcome, Row, write_results
from outplay.storage.run import Run, open_run

# A suite compares these by what they stood for, in its identity.
NAMES = (
    "model.name",
    "checkpoint",
    "opponent_model",
    "opponent_checkpoint",
    "opponent_key_variable",
)


class Suite(Protocol):
    """Made from the config, when it checks all its input and loads its models."""

    identity: dict[str, Any]  # what a resume must repeat, beyond the config
    changeable: Collection[str]  # keys that only add or drop episodes

    def rows(self, run: Run) -> Iterable[Row]: ...


@runtime_checkable
class Shardable(Protocol):
    def play_share(self, run: Run) -> None:
        """Plays the episodes that `run.share` takes, and scores nothing."""


@wrap_stage
def evaluate(config: EvalConfig) -> Outcome:
    defaults = EvalConfig(suite=config.suite, protocol=config.protocol, agent=config.agent)
    config = resolve_agents(restore_defaults("eval", config, defaults))
    config.validate()
    suite: Suite = resolve_name(SUITES[config.suite])(config)
    require(
        not config.shard or isinstance(suite, Shardable),
        f"suite={config.suite} cannot be split; leave out shard=",
    )
    changeable = (*NAMES, *suite.changeable, *config.list_unread_keys())
    resolved = resolve_settings(config, suite.identity)
    with open_run("eval", config, changeable, resolved, **suite.identity) as run:
        run.tracker.has_user_data = config.suite not in (*MATCH_SUITES, "exact", "bandit")
        run.whole_blocks = resolved["whole_blocks"]
        if run.share and isinstance(suite, Shardable):
            suite.play_share(run)
            return Outcome(run.path, [])
        rows = list(suite.rows(run))
        run.rewind("metrics.jsonl", lambda _: False)
        has_several_agents = len({row.agent for row in rows}) > 1
        for row in rows:
            rivals = (row.agent, row.model, row.opponent, row.opponent_model)
            who = rivals if config.players else [row.agent] * has_several_agents
            name = " ".join(filter(None, (row.metric, *who, row.decoding, row.variant)))
            run.log({"phase": config.suite, "task": row.task, "step": 0, name: row.value})
        write_results(run.path, rows)
    return Outcome(run.path, rows)
