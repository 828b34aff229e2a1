"""Open what Outplay 0.1.0 stored. It recorded inputs by path, and its files have no version."""

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from outplay import ranks
from outplay.errors import reading, require
from outplay.seeds import derive_seed
from outplay.storage import shards
from outplay.storage.config import StageConfig, flatten_settings, replace_settings
from outplay.storage.files import VERSION_KEY
from outplay.storage.identity import Identity

MIGRATED = "migrated"  # the key in run.json of what `read_migration_record` returns
SERVER_DEFAULTS = {
    f"{model}.server.thinking_tokens": 0 for model in ("model", "judge", "grower", "ranker")
}
# From Python, 0.1.0 applied no suite's preset.
EVAL_DEFAULTS = {"temperature": 1.0, "decoding": "both", "pig.target": 20}
# The defaults of 0.1.0 that have changed since, by stage.
CHANGED_DEFAULTS: dict[str, dict[str, Any]] = {
    "eval": SERVER_DEFAULTS | EVAL_DEFAULTS,
    "rest": SERVER_DEFAULTS,
    **{stage: {"focus.kuhn_poker": 0.5} for stage in ("ppo", "run")},
}
# What max_new_tokens=null stood for in `eval`.
GAME_SUITES = ("gtbench", "round_robin", "exact")
ANSWER_TOKENS, THOUGHT_TOKENS = 32, 256
THINKING_AGENTS = {"cot", "sc_cot", "tot", "react", "rap", "ic_mcts", "reflexion"}
TRAINING_THOUGHT_TOKENS = 96  # and sampled.max_new_tokens=null, with a chain of thought
BANDIT_TOKENS = {"N0": 32, "N1": 32, "C0": 512, "C1": 512, "E0": 512, "E1": 512}  # by design
SUITE_TOKENS = {"alfworld": 128, "blocksworld": 192, "code": 512, "gsm8k": 256, "qa": 160}


def is_migrated(run_dir: str | None) -> bool:
    """Whether 0.1.0 started this run, or one of its shards."""
    return _find_migration_record(run_dir) is not None


def restore_defaults[Config: StageConfig](
    stage: str, config: Config, defaults: Config | None = None
) -> Config:
    """Return `config` with the defaults of 0.1.0, if that release started its run directory.

    Only a setting that is at its current default is replaced. `defaults` has those of any preset.
    """
    record = _find_migration_record(config.run_dir)
    if record is None or record["stage"] != stage:
        return config
    given, current = flatten_settings(config), flatten_settings(defaults or type(config)())
    restored = {
        key: value
        for key, value in record["defaults"].items()
        if key in given and given[key] == current.get(key) != value
    }
    if "max_new_tokens" in restored and given["suite"] in ("round_robin", "bandit"):
        # Players and designs may be added, and 0.1.0 gave those that reason a higher limit.
        required = _get_token_limit(given | {"evaluated": True})
        require(
            required.get("max_new_tokens", 0) <= restored["max_new_tokens"],
            f"Outplay 0.1.0 started '{config.run_dir}' with {restored['max_new_tokens']} tokens, "
            "which would truncate an added player or design that reasons; choose another run_dir",
        )
    notes = [f"it keeps the default {key}={value}" for key, value in restored.items()]
    if stage in ("eval", "rest"):
        notes.append("its saved episodes are not scored again")
    if notes and ranks.launched()[0] == 0:
        print(f"Outplay 0.1.0 started this run: {'; '.join(notes)}.", file=sys.stderr)
    return replace_settings(config, restored)


def migrate_manifest(
    directory: Path, manifest: dict[str, Any], identities: Mapping[str, Identity]
) -> dict[str, Any]:
    """Return a run.json of 0.1.0 in the current format."""
    record = read_migration_record(directory)
    assert record is not None
    # Only config.yaml has the settings that 0.1.0 did not compare, such as a server's URL.
    settings = _read_config(directory) | manifest["settings"] | record["defaults"]
    # A path that matches is assumed to hold the content that it held then.
    fingerprints = {
        key: each.fingerprint if _was_labeled(each, settings[key], directory) else None
        for key, each in identities.items()
        if settings.get(key) is not None
    }
    return manifest | {"settings": settings, "fingerprints": fingerprints, MIGRATED: record}


def rename_transcripts(directory: Path, identities: Iterable[Identity]) -> None:
    """0.1.0 named a round robin's and a judge's transcripts after a hash of a model's path."""
    if read_migration_record(directory) is None:
        return
    for identity in identities:
        for label in _list_former_labels(identity, directory):
            player_hash = f"{derive_seed(label):016x}"[:8]
            judge_hash = hashlib.blake2b(ascii(label).encode(), digest_size=8).hexdigest()[:6]
            for prefix, old_hash in (("_", player_hash), ("-judge-", judge_hash)):
                for path in sorted(directory.glob(f"transcripts/*{prefix}{old_hash}*")):
                    name = path.name.replace(prefix + old_hash, prefix + identity.short_hash)
                    if not path.with_name(name).exists():
                        with suppress(FileNotFoundError):  # another shard was first
                            path.rename(path.with_name(name))


def find_original_path(path: Path) -> Path | None:
    """Return where `path` was when 0.1.0 wrote the run directory that contains it."""
    for directory in (path, *path.parents[:2]):
        if record := read_migration_record(directory):
            return Path(record["run_dir"]) / path.relative_to(directory)
    return None


def is_rewritten(path: Path) -> bool:
    """Whether a later release wrote this checkpoint, or one of this run's teachers."""
    patterns = ("outplay.json", "teachers/*/teacher.json", "teacher/teachers/*/teacher.json")
    manifests = (file for pattern in patterns for file in path.glob(pattern))
    with reading(str(path)):
        return any(VERSION_KEY in json.loads(file.read_bytes()) for file in manifests)


def _was_labeled(identity: Identity, old_label: str, directory: Path) -> bool:
    labels = _list_former_labels(identity, directory)
    old_path, path = Path(old_label).expanduser(), Path(identity.label)
    if old_label in labels or not path.is_absolute():
        return old_label in labels
    if not old_path.is_absolute():  # `teacher` was recorded as it was typed
        suffix = os.sep + str(old_path)
        return any(label.endswith(suffix) or label == str(old_path.resolve()) for label in labels)
    # A model directory that is not in a run has no record of where it was.
    is_untraceable = bool(labels) and find_original_path(path) is None
    return is_untraceable and old_path.name == path.name and not old_path.exists()


def _list_former_labels(identity: Identity, directory: Path) -> list[str]:
    """Return the labels that 0.1.0 may have given this input of the run in `directory`."""
    path = Path(identity.label)
    if not path.is_absolute():
        return [identity.former_label or identity.label]
    if is_rewritten(path):
        return []
    original_directory = find_original_path(directory) or directory
    moved_together = os.path.normpath(original_directory / os.path.relpath(path, directory))
    return [identity.label, str(find_original_path(path) or moved_together)]


def read_migration_record(directory: Path) -> dict[str, Any] | None:
    """Return the facts of a run that 0.1.0 started which a resume would overwrite, or None."""
    manifest = _read_manifest(directory)
    if not manifest or VERSION_KEY in manifest:
        return manifest.get(MIGRATED)
    with reading(str(directory / "run.json")):
        stage, settings = manifest["stage"], _read_config(directory) | manifest["settings"]
        changed = CHANGED_DEFAULTS.get(stage, {})
        defaults = {key: changed[key] for key in changed if settings.get(key) == changed[key]}
        if stage == "eval":
            defaults |= _get_token_limit(settings)
            if settings.get("suite") == "bandit":
                defaults.pop("decoding", None)  # it may change, and the former default misled
        elif settings.get("sampled.chain_of_thought") and not settings["sampled.max_new_tokens"]:
            defaults["sampled.max_new_tokens"] = TRAINING_THOUGHT_TOKENS
    return {
        "stage": stage,
        "run_dir": settings.get("run_dir") or str(directory),
        "start": settings.get("start"),
        "chain_of_thought": settings.get("sampled.chain_of_thought"),
        "defaults": defaults,
    }


def _find_migration_record(run_dir: str | None) -> dict[str, Any] | None:
    if run_dir is None:
        return None
    root = Path(run_dir).expanduser()
    directories = (root, *sorted(root.glob(f"{shards.FOLDER}/*")))
    return next(filter(None, map(read_migration_record, directories)), None)


def _get_token_limit(settings: dict[str, Any]) -> dict[str, Any]:
    if settings.get("max_new_tokens") is not None or settings.get("agent") == "search":
        return {}
    if settings.get("suite") == "bandit" and settings.get("evaluated"):
        designs = settings["design"]
        codes = designs if isinstance(designs, list) else [designs]
        limits = {BANDIT_TOKENS.get(str(code).upper()[3:], BANDIT_TOKENS["C0"]) for code in codes}
        # One setting cannot express the different limits of several designs.
        return {"max_new_tokens": max(limits)}
    if settings.get("suite") not in GAME_SUITES:
        limit = SUITE_TOKENS.get(settings.get("suite", ""))
        return {"max_new_tokens": limit} if limit else {}
    entries = settings.get("players") or [settings.get("agent"), settings.get("opponent")]
    agents = {str(entry).partition("@")[0] for entry in entries}
    if agents & THINKING_AGENTS:
        return {"max_new_tokens": THOUGHT_TOKENS}
    has_model = agents & {"prompt", "base"} or (settings.get("rival") and "None" in agents)
    return {"max_new_tokens": ANSWER_TOKENS} if has_model else {}


def _read_manifest(directory: Path) -> dict[str, Any]:
    path = directory / "run.json"
    with reading(str(path)):
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _read_config(directory: Path) -> dict[str, Any]:
    path = directory / "config.yaml"
    with reading(str(path)):
        return flatten_settings(yaml.safe_load(path.read_bytes())) if path.is_file() else {}
