"""The model card of an exported model. It holds no path of the machine that made it."""

import json
import re
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from outplay import display
from outplay.errors import reading
from outplay.storage.checkpoints import Checkpoint
from outplay.storage.files import read_versioned
from outplay.storage.provenance import read_provenance
from outplay.storage.results import Row
from outplay.storage.run import FORMAT_VERSION, MANIFEST

SETTINGS = (
    *("games", "mode", "reward", "batch_size", "learning_rate", "temperature", "seed"),
    *("lora.enabled", "lora.rank", "lora.alpha"),
    *("rank.by", "improve.learning_rate", "improve.batch_size", "improve.epochs"),
)


def model_card(
    name: str,
    checkpoint: Checkpoint,
    run_dir: Path,
    quantization: str | None,
    dtype: str,
    logit_gap: float,
) -> str:
    base = Path(checkpoint.base_model)
    metadata: dict[str, Any] = {
        "library_name": "transformers",
        "pipeline_tag": "text-generation",
        "tags": ["outplay"],
    }
    if not base.is_absolute():
        metadata["base_model"] = checkpoint.base_model
    stage, settings, rows = _training(run_dir, checkpoint)
    shown = {key: settings[key] for key in SETTINGS if settings.get(key) is not None}
    # A model answers well only when it is prompted as it was trained.
    provenance = read_provenance(None, checkpoint)
    shown |= {f"search.{key}": rule for key, rule in (provenance.search_rules or {}).items()}
    shown |= {"sampled.chain_of_thought": True} if provenance.chain_of_thought else {}
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    body = templates.get_template("card.md").render(
        name=name,
        base=base.name if base.is_absolute() else checkpoint.base_model,
        checkpoint=checkpoint,
        stage=stage,
        settings=shown,
        rows=[(row, display.figure(row)) for row in rows],
        quantization=quantization,
        dtype=dtype,
        logit_gap=f"{logit_gap:.1e}",
        version=checkpoint.outplay_version or "0.1.0",
    )
    return f"---\n{yaml.safe_dump(metadata)}---\n\n{body}"


def _training(run_dir: Path, checkpoint: Checkpoint) -> tuple[str | None, Any, list[Row]]:
    """The run's stage and settings, and those of its results that are this checkpoint's."""
    if not (run_dir / MANIFEST).exists():
        return None, {}, []
    manifest, results = read_versioned(run_dir / MANIFEST, FORMAT_VERSION), run_dir / "results.json"
    with reading(str(results)):
        rows = [Row(**row) for row in json.loads(results.read_bytes())] if results.exists() else []
    own = [row for row in rows if Path(row.model or "").name == checkpoint.path.name]
    settings = manifest["settings"] | manifest.get("resolved", {})
    return manifest["stage"], settings, [row for row in own if row.variant is None]


def _as_text(value: object) -> str:
    """Markdown and HTML in a name stay text."""
    text = ", ".join(value) if isinstance(value, list) else "" if value is None else str(value)
    return re.sub(r"([\\`*<>|]|\](?=[(\[]))", r"\\\1", " ".join(text.split()))
