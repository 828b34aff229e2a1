"""How a model was trained to be prompted, and which questions it saw. Every stage passes it on."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from outplay.errors import reading
from outplay.storage import migration
from outplay.storage.checkpoints import (
    MANIFEST,
    START,
    Checkpoint,
    find_checkpoint,
    holds_checkpoint,
)
from outplay.storage.files import read_versioned, write_versioned

FORMAT_VERSION = 1
# In a checkpoint: keys of its `trainer`, and a file of the questions' fingerprints.
RULES, CHAIN_OF_THOUGHT, QUESTIONS = "search", "chain_of_thought", "questions.json"
# In an exported model.
EXPORTED_SEARCH, EXPORTED_PROMPTING = "search_agent.json", "prompting.json"


@dataclass(frozen=True)
class Provenance:
    search_rules: dict[str, Any] | None = None  # of the search agent that ReST trained
    chain_of_thought: bool = False  # in games and bandits
    questions: frozenset[str] = frozenset()

    def get_trainer_fields(self) -> dict[str, Any]:
        rules = {RULES: self.search_rules} if self.search_rules else {}
        return rules | {CHAIN_OF_THOUGHT: self.chain_of_thought}

    def get_checkpoint_files(self) -> dict[str, Any]:
        return {QUESTIONS: sorted(self.questions)} if self.search_rules or self.questions else {}

    def write_exported(self, directory: Path) -> None:
        if self.search_rules or self.questions:
            content = {RULES: self.search_rules, "questions": sorted(self.questions)}
            write_versioned(directory / EXPORTED_SEARCH, FORMAT_VERSION, content)
        if self.chain_of_thought:
            write_versioned(
                directory / EXPORTED_PROMPTING, FORMAT_VERSION, {CHAIN_OF_THOUGHT: True}
            )


def find_provenance(name: str | None, checkpoint: str | None) -> Provenance:
    """Return the provenance of `model.name` and `checkpoint`, without loading a model."""
    is_checkpoint = checkpoint is not None and holds_checkpoint(checkpoint)
    return read_provenance(name, find_checkpoint(str(checkpoint)) if is_checkpoint else None)


def read_provenance(name: str | None, checkpoint: Checkpoint | None = None) -> Provenance:
    """Return the provenance of `checkpoint`, or with none, of the model directory `name`."""
    if checkpoint is None:
        return _read_model_directory(Path(name).expanduser()) if name else Provenance()
    trainer, path = checkpoint.trainer, checkpoint.path / QUESTIONS
    with reading(f"checkpoint {checkpoint.path}"):
        has_questions = RULES in trainer or path.exists()
        questions = frozenset(json.loads(path.read_bytes()) if has_questions else ())
    if CHAIN_OF_THOUGHT in trainer:
        return Provenance(trainer.get(RULES), trainer[CHAIN_OF_THOUGHT], questions)
    # Outplay 0.1.0 left the rest to the run directory, and to the model that the run began from.
    run = migration.read_migration_record(checkpoint.path.parent.parent) or {}
    starts = checkpoint.locate_model(trainer.get(START) or run.get(START) or checkpoint.base_model)
    start = read_provenance(next((s for s in starts if Path(s) != checkpoint.path), None))
    return Provenance(
        trainer.get(RULES) or start.search_rules,
        start.chain_of_thought if RULES in trainer else bool(run.get(CHAIN_OF_THOUGHT)),
        questions | start.questions,
    )


def _read_model_directory(directory: Path) -> Provenance:
    if (directory / MANIFEST).is_file():
        return read_provenance(None, find_checkpoint(str(directory)))
    content: dict[str, Any] = {}
    for path in filter(Path.is_file, (directory / EXPORTED_SEARCH, directory / EXPORTED_PROMPTING)):
        content |= read_versioned(path, FORMAT_VERSION)
    questions = frozenset(content.get("questions", ()))
    return Provenance(content.get(RULES), content.get(CHAIN_OF_THOUGHT, False), questions)
