"""A model that was checked to exist, and what ReST has taught it."""

from dataclasses import dataclass, replace
from typing import Any

from outplay.llm.config import ModelConfig
from outplay.llm.serving import Engines, Served
from outplay.storage.checkpoints import Checkpoint
from outplay.storage.identity import Identity
from outplay.storage.migration import is_migrated
from outplay.storage.provenance import RULES, Provenance, read_provenance


@dataclass(frozen=True)
class Named:
    """Its weights are loaded only while a phase needs them."""

    config: ModelConfig
    label: str
    checkpoint: Checkpoint | None = None
    server: Served | None = None
    said_taught: bool | None = None  # the user's word, since a server cannot tell
    inherits_rules: bool = True  # from a ReST run that preceded the checkpoint's own run

    @classmethod
    def find(
        cls, config: ModelConfig, checkpoint: str | None, taught: bool | None = None
    ) -> "Named":
        if config.server is not None:
            served = Engines(config, checkpoint).agent()
            return cls(config, served.label, server=served, said_taught=taught)
        from outplay.llm.sources import find_model

        source = find_model(config.name, checkpoint)
        return cls(config, source.label, source.checkpoint, said_taught=taught)

    def adapt_to_run(self, run_dir: str | None) -> "Named":
        """A run that Outplay 0.1.0 started goes on with the agent that it began with."""
        return replace(self, inherits_rules=not is_migrated(run_dir))

    def serve(self) -> Served:
        if self.server is not None:
            return self.server
        if self.checkpoint is None:
            return Engines(self.config).serve(self.label)
        return Engines(self.config, self.label).agent()

    @property
    def identity(self) -> Identity:
        if self.server is not None:
            return self.server.identity
        from outplay.llm.sources import find_model

        is_checkpoint = self.checkpoint is not None
        return find_model(self.config.name, self.label if is_checkpoint else None).identity

    @property
    def provenance(self) -> Provenance:
        return read_provenance(self.label, self.checkpoint)

    @property
    def trained_rules(self) -> dict[str, Any] | None:
        """None unless ReST trained these weights, or those that they came from."""
        if self.checkpoint is not None and not self.inherits_rules:
            return self.checkpoint.trainer.get(RULES)
        return self.provenance.search_rules

    @property
    def is_taught(self) -> bool:
        return bool(self.trained_rules) if self.said_taught is None else self.said_taught
