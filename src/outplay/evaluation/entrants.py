"""From the config's names to the players of games."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from outplay.agents.classical import RandomPlayer, TablePlayer, TitForTat
from outplay.agents.language import Voice, Writer
from outplay.agents.mcts import MctsPlayer
from outplay.agents.rap import Rap
from outplay.agents.react import ReAct
from outplay.agents.remembering import InContextMcts, Reflexion
from outplay.agents.voting import SelfConsistent, TreeOfThoughts
from outplay.errors import require
from outplay.evaluation.config import (
    DECODINGS,
    LANGUAGE_AGENTS,
    REMEMBERING_AGENTS,
    SERVED,
    EvalConfig,
    PlayerConfig,
)
from outplay.llm.config import ServerConfig
from outplay.llm.serving import Engines, Served
from outplay.llm.token_limits import get_default_token_limit
from outplay.solvers import saved
from outplay.solvers.exact import solve
from outplay.solvers.table import game_table, require_tables
from outplay.storage.checkpoints import holds_checkpoint
from outplay.storage.identity import Identity
from outplay.tasks.games import ALL_GAMES, TABULAR_GAMES, PigConfig, load_games
from outplay.tasks.games.game import Game
from outplay.tasks.games.match import Memory, Player
from outplay.tasks.games.openspiel import OpenSpielGame
from outplay.tasks.games.prisoners_dilemma import PrisonersDilemma

PLAYABLE: dict[str, Collection[str]] = {
    "optimal": TABULAR_GAMES,
    "dqn": TABULAR_GAMES,
    "tit_for_tat": [PrisonersDilemma.name],
}


@dataclass(frozen=True)
class Entrant:
    name: str
    model: str | None
    player: Callable[[str | None, Memory], Player]  # given the decoding, and what it remembers
    served: Served | None = None
    remembers: bool = False
    identity: Identity | None = None  # of its model or its DQN

    def in_game(self, game: Game) -> "Entrant":
        """GTBench's MCTS cannot play simultaneous rounds, and it fields tit-for-tat there."""
        if self.name == "mcts" and game.name == PrisonersDilemma.name:
            return _fixed("tit_for_tat", TitForTat())
        return self


def games_for(names: list[str] | None, pig: PigConfig, players: Iterable[str]) -> list[Game]:
    """The named games, or else all that these players can play."""
    limits = {player: PLAYABLE[player] for player in players if player in PLAYABLE}
    if names is None:
        names = [name for name in ALL_GAMES if all(name in own for own in limits.values())]
        require(names, f"{' and '.join(limits)} have no game in common")
    games = load_games(names, pig, solved=False)
    for player, playable in limits.items():
        for game in games:
            if playable is TABULAR_GAMES and isinstance(game, OpenSpielGame):
                require_tables([game])
                continue
            require(
                game.name in playable,
                f"{player} cannot play {game.name}, only {', '.join(playable)}",
            )
    return games


def decodings_for(config: PlayerConfig, entrants: Iterable[Entrant]) -> Collection[str | None]:
    if not any(entrant.served for entrant in entrants):
        return (None,)
    return DECODINGS if config.decoding == "both" else (config.decoding,)


def opponent_name(config: EvalConfig) -> str:
    checkpoint = config.opponent_checkpoint
    if config.opponent is None and checkpoint is not None and saved.holds_teachers(checkpoint):
        return "dqn"
    named = config.opponent_model or checkpoint or config.opponent_server
    return config.opponent or ("prompt" if named else "random")


class Entrants:
    """Models are loaded here, so that a broken one is found before a run folder is made.

    `others` are the places of any checkpoints besides the agent's. `alone` says that no player
    but the agent has a model.
    """

    def __init__(
        self,
        config: PlayerConfig,
        games: list[Game],
        others: Iterable[str | None] = (),
        alone: bool = False,
    ) -> None:
        self._config, self._games = config, games
        self._engines = Engines(config.model, config.checkpoint, alone)
        self._engines.expect(others)

    def agent(self) -> Entrant:
        name = self._config.agent
        if name in LANGUAGE_AGENTS:
            return self._language(name, self._engines.agent())
        return self._classical(name, self._config.checkpoint, "checkpoint")

    def opponent(self, config: EvalConfig) -> Entrant:
        name, model = opponent_name(config), config.opponent_model
        checkpoint, url = config.opponent_checkpoint, config.opponent_server
        if name in LANGUAGE_AGENTS:
            return self._language(name, self._opponents_model(config))
        require(model is None and url is None, f"opponent={name} takes no model or server")
        if name != "base":
            return self._classical(name, checkpoint, "opponent_checkpoint")
        require(checkpoint is None, "opponent=base takes no opponent_checkpoint")
        require(config.model.server is None, "a server has no base; give opponent_model")
        style = config.agent if config.agent in LANGUAGE_AGENTS else "prompt"
        return replace(self._language(style, self._opponents_model(config)), name="base")

    def listed(self, entry: str) -> Entrant:
        """AGENT, or AGENT@ a checkpoint, a DQN run, a model, or server:MODEL."""
        name, _, where = entry.partition("@")
        if name not in LANGUAGE_AGENTS:
            return self._classical(name, where or None, f"{name}@FOLDER")
        if not where:
            return self._language(name, self._engines.agent())
        named = (None, where) if holds_checkpoint(where) else (where, None)
        return self._language(name, self._serve(*named))

    def _opponents_model(self, config: EvalConfig) -> Served:
        """Unless one is named, the agent's model without its training."""
        model, url = config.opponent_model, config.opponent_server
        if url is not None:
            # The agent's key goes to no other server than the agent's.
            own = config.model.server or ServerConfig()
            key = config.opponent_key_variable or (own.key_variable if url == own.url else None)
            server = replace(own, url=url, key_variable=key)
            name = model and model.removeprefix(SERVED)
            return self._engines.serve(name, config.opponent_checkpoint, server)
        if model or config.opponent_checkpoint:
            return self._serve(model, config.opponent_checkpoint)
        if config.agent in LANGUAGE_AGENTS and config.checkpoint:
            return self._engines.base()
        return self._engines.serve(config.model.name, server=config.model.server)

    def _serve(self, model: str | None, checkpoint: str | None) -> Served:
        if model is None or not model.startswith(SERVED):
            return self._engines.serve(model, checkpoint)
        server = self._config.model.server or ServerConfig()
        return self._engines.serve(model.removeprefix(SERVED), checkpoint, server)

    def _classical(self, name: str, location: str | None, key: str) -> Entrant:
        if name == "dqn":
            require(location, f"the dqn player needs {key}=, a run folder of `outplay dqn`")
            folders = {game: saved.find_teacher(str(location), game) for game in self._games}
            exact = any(saved.read_manifest(f)["teacher"] == "exact" for f in folders.values())
            require(not exact, f"'{location}' holds an exact teacher; play it as `optimal`")
            player = TablePlayer(lambda game: saved.load_dqn(folders[game], game).policy)
            identity = saved.identify_networks(str(location), folders[self._games[0]])
            return replace(_fixed(name, player, identity.label), identity=identity)
        require(location is None, f"the {name} player takes no {key}")
        if name == "mcts":
            self._require_resampling(name)
        players = {
            "random": RandomPlayer(),
            "mcts": MctsPlayer(self._config.mcts, peeks=self._config.protocol == "original"),
            "optimal": TablePlayer(lambda game: solve(game_table(game)).policy),
            "tit_for_tat": TitForTat(),
        }
        return _fixed(name, players[name])

    def _require_resampling(self, player_name: str) -> None:
        for game in self._games:
            require(
                game.can_resample,
                f"{player_name} cannot play {game.name}: its hidden state cannot be resampled, "
                "so a search would see the opponent's private information",
            )

    def _language(self, name: str, served: Served) -> Entrant:
        config = self._config
        if name == "rap" and config.rap.simulator:
            self._require_resampling("rap with rap.simulator=true")
        tokens = config.max_new_tokens or get_default_token_limit(served.chat, name != "prompt")

        def player(decoding: str | None, memory: Memory) -> Player:
            voice = Voice(served.chat, config.temperature, tokens, legal_only=decoding != "free")
            match name:
                case "sc_cot":
                    return SelfConsistent(voice, config.sc_cot)
                case "tot":
                    return TreeOfThoughts(voice, config.tot)
                case "react":
                    return ReAct(voice, config.react)
                case "rap":
                    return Rap(voice, config.rap)
                case "ic_mcts":
                    return InContextMcts(voice, config.ic_mcts, memory)
                case "reflexion":
                    return Reflexion(voice, config.reflexion, memory)
            return Writer(voice, chain_of_thought=name == "cot")

        identity = served.identity
        identity = replace(identity, settings={**identity.settings, "max_new_tokens": tokens})
        return Entrant(name, served.label, player, served, name in REMEMBERING_AGENTS, identity)


def _fixed(name: str, player: Player, model: str | None = None) -> Entrant:
    return Entrant(name, model, lambda _decoding, _memory: player)
