"""Settings of `outplay eval`. docs/configuration.md explains each."""

from dataclasses import dataclass, field, replace
from operator import attrgetter

from outplay.agents.config import AgentSettings
from outplay.errors import require, require_at_most, require_choice, require_positive
from outplay.evaluation.bandit.config import BanditSettings
from outplay.evaluation.qa.config import QaSettings
from outplay.evaluation.reasoning.config import REASONING_SUITES, ReasoningSettings
from outplay.llm.config import ModelConfig, ServerConfig
from outplay.llm.token_limits import MAX_NEW_TOKENS
from outplay.storage.config import StageConfig
from outplay.storage.presets import apply_presets
from outplay.storage.shards import ShardSettings
from outplay.tasks.games import PigConfig
from outplay.tasks.games.pig import GTBENCH_TARGET

# Given by name, so that a suite is imported only when it runs.
SUITES = {
    "gtbench": "outplay.evaluation.gtbench:GtbenchSuite",
    "round_robin": "outplay.evaluation.round_robin:RoundRobinSuite",
    "exact": "outplay.evaluation.exact:ExactSuite",
    "bandit": "outplay.evaluation.bandit.suite:BanditSuite",
    **dict.fromkeys(REASONING_SUITES, "outplay.evaluation.reasoning.suite:ReasoningSuite"),
    "qa": "outplay.evaluation.qa.suite:open_suite",
}
MATCH_SUITES = ("gtbench", "round_robin")
GAME_SUITES = (*MATCH_SUITES, "exact")
RAP_SUITES = ("blocksworld", "gsm8k")
REFLEXION_SUITES = ("qa", "code", "alfworld")
REMEMBERING_AGENTS = ("ic_mcts", "reflexion")
LANGUAGE_AGENTS = ("prompt", "cot", "sc_cot", "tot", "react", "rap", *REMEMBERING_AGENTS)
AGENTS = (*LANGUAGE_AGENTS, "random", "mcts", "optimal", "dqn", "tit_for_tat")
AUTO_AGENT = "auto"  # cot for a checkpoint trained with a chain of thought, and otherwise prompt
SERVED = "server:"  # before the name of a model that a server holds
DECODINGS = ("legal", "free")
MATCHES = {"default": 200, "original": 50}  # by protocol
MAX_MATCHES = 1_000_000
# A key that only some suites read is refused by the others.
SUITES_OF_KEY = {
    **dict.fromkeys(("memory", "opponent", "opponent_model"), ("gtbench",)),
    **dict.fromkeys(
        ("opponent_checkpoint", "opponent_server", "opponent_key_variable"), ("gtbench",)
    ),
    "players": ("round_robin",),
    **dict.fromkeys(("matches", "chains", "ic_mcts"), MATCH_SUITES),
    **dict.fromkeys(("games", "pig", "tot"), GAME_SUITES),
    "decoding": (*GAME_SUITES, "bandit", *REFLEXION_SUITES),
    "limit": ("exact", *REASONING_SUITES),
    "exploitability": ("exact",),
    "problems": REASONING_SUITES,
    "mcts": (*MATCH_SUITES, "blocksworld"),
    **dict.fromkeys(("sc_cot", "rap"), (*GAME_SUITES, *RAP_SUITES)),
    "rap.aggregate": ("gsm8k",),
    "react": (*GAME_SUITES, "qa", "alfworld"),
    "reflexion": (*MATCH_SUITES, *REFLEXION_SUITES),
    "reflexion.trials": REFLEXION_SUITES,
}


@dataclass
class PlayerConfig(AgentSettings):
    """Who plays, and how."""

    agent: str = AUTO_AGENT
    model: ModelConfig = field(default_factory=ModelConfig)
    checkpoint: str | None = None
    memory: str | None = None  # a run folder whose memories the agent starts from
    decoding: str = "both"  # or legal, or free
    temperature: float = 1.0
    # Null is 1,024, or 32 for a direct answer from a local model under 1B parameters.
    max_new_tokens: int | None = None
    pig: PigConfig = field(default_factory=lambda: PigConfig(GTBENCH_TARGET))
    protocol: str = "default"  # or original

    def validate_player(self) -> None:
        self.model.validate()
        self.validate_agents()
        require_choice("decoding", self.decoding, (*DECODINGS, "both"))
        require_choice("protocol", self.protocol, MATCHES)
        require_positive(self, "max_new_tokens")
        require_at_most(self, MAX_NEW_TOKENS, "max_new_tokens")
        require_positive(self, "temperature", or_zero=True)


@apply_presets("suite", "protocol")
@dataclass
class EvalConfig(
    QaSettings, ReasoningSettings, BanditSettings, PlayerConfig, ShardSettings, StageConfig
):
    """An omitted argument takes its value from the presets of `suite` and `protocol`."""

    suite: str = "gtbench"
    games: list[str] | None = None  # null is every game that all the players can play

    opponent: str | None = None  # null is random, or whatever the next three name
    opponent_model: str | None = None
    opponent_checkpoint: str | None = None
    opponent_server: str | None = None
    opponent_key_variable: str | None = None
    players: list[str] | None = None  # of a round robin: AGENT, or AGENT@MODEL_OR_FOLDER
    matches: int | None = None  # for each game, half from each seat; null is the protocol's
    chains: int = 20  # twin chains of matches, where a memory links them

    problems: str | None = None
    limit: int | None = None  # held-out states for each game, or problems; null is all
    exploitability: list[str] | None = None  # null is the games with hidden information

    # Play a block that was cut short again whole. Null is true for a local model in bfloat16.
    whole_blocks: bool | None = None

    @property
    def match_count(self) -> int:
        return self.matches or MATCHES[self.protocol]

    def list_unread_keys(self) -> list[str]:
        """Return the keys of `SUITES_OF_KEY` that have no effect in `self.suite`."""
        return [key for key, suites in SUITES_OF_KEY.items() if self.suite not in suites]

    def validate(self) -> None:
        if self.agent == AUTO_AGENT:
            return replace(self, agent="prompt").validate()
        super().validate()
        self.validate_player()
        self.validate_shard(self.run_dir)
        require_choice("suite", self.suite, SUITES)
        require_positive(self, "matches", "chains", "limit")
        require_at_most(self, MAX_MATCHES, "matches", "chains")
        require(
            self.protocol == "default" or self.suite == "gtbench",
            "protocol=original is for suite=gtbench",
        )
        defaults = EvalConfig()
        for key in self.list_unread_keys():
            require(
                attrgetter(key)(self) == attrgetter(key)(defaults),
                f"{key} is not a setting of suite={self.suite}, "
                f"only of {', '.join(SUITES_OF_KEY[key])}",
            )
        self.validate_reasoning(self.suite)
        self.validate_bandit(self.suite)
        self.validate_qa(self.suite, self.agent)
        if self.suite in GAME_SUITES:
            self._validate_games()

    def _validate_games(self) -> None:
        require_choice("agent", self.agent, AGENTS)
        require_choice("opponent", self.opponent or "random", (*AGENTS, "base"))
        require(self.temperature, "temperature must be above 0: greedy players repeat one match")
        require(self.match_count % 2 == 0, "matches must be even: half are played from each seat")
        ServerConfig(self.opponent_server, self.opponent_key_variable).validate("the opponent's ")
        require(
            self.opponent_server or not self.opponent_key_variable,
            "opponent_key_variable needs opponent_server",
        )
        if self.suite == "round_robin":
            players = self.players or []
            require(
                len(players) > 1, "suite=round_robin needs two or more, as in players=[random,mcts]"
            )
            require(len(set(players)) == len(players), "players names one player twice")
            for player in players:
                require_choice("agent in players", player.partition("@")[0], AGENTS)
