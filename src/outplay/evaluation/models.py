"""Which models an evaluation will load and how they are prompted, without loading them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from outplay.evaluation.config import SERVED, EvalConfig, PlayerConfig
from outplay.evaluation.reasoning.config import REASONING_SUITES
from outplay.llm.config import ModelConfig
from outplay.llm.token_limits import DEFAULT_TOKEN_LIMIT
from outplay.storage.identity import Identity
from outplay.storage.migration import is_migrated
from outplay.storage.provenance import find_provenance
from outplay.tasks.bandits.design import find_designs

MODEL_FREE = (
    *("random", "mcts", "optimal", "dqn", "tit_for_tat"),
    *("ucb", "thompson", "greedy", "epsilon_greedy"),
)


def resolve_agent[Config: PlayerConfig](config: Config) -> Config:
    """Replace agent=auto by the agent that the model was trained as."""
    if config.agent != "auto":
        return config
    thinks = find_provenance(config.model.name, config.checkpoint).chain_of_thought
    return replace(config, agent="cot" if thinks else "prompt")


def resolve_agents(config: EvalConfig) -> EvalConfig:
    """Give a chain of thought to each model that was trained with one, unless its agent is set."""
    if is_migrated(config.run_dir):  # Outplay 0.1.0 gave none
        return replace(config, agent="prompt") if config.agent == "auto" else config
    if config.opponent is None and config.suite == "gtbench":
        opponent = find_provenance(config.opponent_model, config.opponent_checkpoint)
        config = replace(config, opponent="cot") if opponent.chain_of_thought else config
    resolved = resolve_agent(config)
    if config.suite != "bandit" or config.agent != "auto" or resolved.agent != "cot":
        return resolved
    # A bandit's chain of thought is a letter of its design.
    if config.design == EvalConfig().design:
        (design,) = find_designs(config.design)
        config = replace(config, design=replace(design, reasoning="C").code)
    return replace(config, agent="prompt")


def resolve_settings(config: EvalConfig, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that null and auto settings stand for, by dotted key."""
    resolved: dict[str, Any] = {"whole_blocks": needs_whole_blocks(config)}
    if config.suite in ("gtbench", "round_robin"):
        resolved["matches"] = config.match_count
    elif config.suite in REASONING_SUITES and config.agent != "search":
        resolved["max_new_tokens"] = config.max_new_tokens or DEFAULT_TOKEN_LIMIT
    evaluated, rival = (
        each.settings if isinstance(each, Identity) else {}
        for each in (inputs.get("evaluated"), inputs.get("rival"))
    )
    resolved |= evaluated
    if rival.get("max_new_tokens") not in (None, evaluated.get("max_new_tokens")):
        resolved.pop("max_new_tokens", None)  # null stands for a different limit on each side
    return resolved


def local_players(config: EvalConfig) -> list[tuple[str | None, str | None]]:
    """The name and checkpoint of each player that runs on local weights."""
    own = [] if config.model.server else [(config.model.name, config.checkpoint)]
    found: list[tuple[str | None, str | None]] = []
    for agent, _, where in (entry.partition("@") for entry in config.players or [config.agent]):
        if agent not in MODEL_FREE and not where.startswith(SERVED):
            found += [(where, None)] if where else own
    rival = (config.opponent_model, config.opponent_checkpoint)
    if config.opponent in MODEL_FREE or _opponent_is_served(config):
        return found
    if any(rival):
        return [*found, rival]
    # An opponent that names no model has the agent's, untrained.
    if config.opponent and not config.model.server:
        found += own if found else [(config.model.name, None)]
    return found


def needs_whole_blocks(config: EvalConfig) -> bool:
    """Only where batches change results, and never where a server would be paid twice."""
    if config.whole_blocks is not None:
        return config.whole_blocks
    if not local_players(config) or _calls_a_server(config):
        return False
    from outplay.llm.loading import varies_with_batch

    return varies_with_batch(config.model)


def _opponent_is_served(config: EvalConfig) -> bool:
    return bool(config.opponent_server) or (config.opponent_model or "").startswith(SERVED)


def _calls_a_server(config: EvalConfig) -> bool:
    settings: list[Any] = list(vars(config).values())
    return (
        any(f"@{SERVED}" in player for player in config.players or ())
        or _opponent_is_served(config)
        or any(isinstance(each, ModelConfig) and each.server for each in settings)
    )
