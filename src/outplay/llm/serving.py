"""From the names of models to engines. Each set of weights is loaded once."""

import os
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, NamedTuple

from outplay.errors import require
from outplay.llm.config import ModelConfig, ServerConfig
from outplay.llm.types import Chat
from outplay.storage.checkpoints import Checkpoint, find_checkpoint, holds_checkpoint
from outplay.storage.identity import Identity, hash_strings
from outplay.storage.run import SERVER_CONNECTION_KEYS

if TYPE_CHECKING:
    from outplay.llm.engine import LocalEngine
    from outplay.llm.sources import ModelSource


class Served(NamedTuple):
    chat: Chat
    label: str
    is_local: bool = True
    # So many tokens are sure to stay in the prefix cache. 0 if there is none to plan for.
    cache_tokens: int = 0
    local_identity: Identity | None = None
    server: ServerConfig | None = None

    @property
    def identity(self) -> Identity:
        """The local model's content, or the server's URL, model name and sampling settings."""
        if self.local_identity is not None:
            return self.local_identity
        server, defaults = self.server or ServerConfig(), asdict(ServerConfig())
        # Defaults are omitted, so that a new setting does not change existing fingerprints.
        settings = [
            f"{key}={value}"
            for key, value in asdict(server).items()
            if key not in ("url", *SERVER_CONNECTION_KEYS) and value != defaults[key]
        ]
        url = server.url or os.environ.get("OPENAI_BASE_URL", "")
        return Identity(self.label, hash_strings([self.label, url.rstrip("/"), *settings]))


class Engines:
    """Imports wait until they are needed: servers and classical players run without torch.

    A checkpoint that is served `alone` has its adapter merged, and shares no weights with its base.
    """

    def __init__(
        self, config: ModelConfig, checkpoint: str | None = None, alone: bool = True
    ) -> None:
        self._config, self._checkpoint, self._alone = config, checkpoint, alone
        self._local: dict[ModelSource, LocalEngine] = {}
        self._expected: list[Checkpoint] = []

    def expect(self, locations: Iterable[str | None]) -> None:
        """Checkpoints that will be served, so that a base asked for first shares their weights."""
        self._expected = [
            find_checkpoint(one) for one in locations if one and holds_checkpoint(one)
        ]

    def agent(self) -> Served:
        """What `model=` and `checkpoint=` name."""
        return self.serve(self._config.name, self._checkpoint, self._config.server)

    def serve(
        self, name: str | None, checkpoint: str | None = None, server: ServerConfig | None = None
    ) -> Served:
        if server is None:
            from outplay.llm.sources import find_model

            return self._load(find_model(name, checkpoint))
        from outplay.llm.server import ServerEngine

        require(checkpoint is None, "a server takes no checkpoint; serve it, and give its name")
        engine = ServerEngine(name, server, self._config)
        return Served(engine, f"server:{engine.name}", is_local=False, server=server)

    def base(self) -> Served:
        """The untrained model beneath the agent's checkpoint."""
        from outplay.llm.sources import find_base, find_model

        return self._load(find_base(find_model(self._config.name, self._checkpoint)))

    def _load(self, source: "ModelSource") -> Served:
        from outplay.llm.engine import LocalEngine
        from outplay.llm.loading import load_model, resolve_model_settings
        from outplay.llm.sources import ModelSource, find_base_locations

        if source not in self._local:
            adapters = [
                each
                for each in self._expected
                if each.weights == "lora" and source.label in find_base_locations(each)
            ]
            if adapters and not any(other.base == source.label for other in self._local):
                self._load(ModelSource(source.label, adapters[0]))
            above = [
                engine.model
                for other, engine in self._local.items()
                if other.is_adapter and engine.model.has_adapter and other.base == source.label
            ]
            model = above[0] if above else load_model(source, self._config)
            model = model if above else model.for_inference(keep_base=not self._alone)
            self._local[source] = LocalEngine(model, base_only=bool(above), config=self._config)
        engine = self._local[source]
        settings = resolve_model_settings(self._config, source)
        identity = replace(source.identity, settings=settings)
        return Served(
            engine, source.label, cache_tokens=engine.cache_tokens, local_identity=identity
        )
