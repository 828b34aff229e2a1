"""run.json: the stage, the settings and the inputs that a resume must repeat."""

import uuid
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

from outplay.errors import reading, require
from outplay.storage import files, migration
from outplay.storage.config import StageConfig, flatten_settings
from outplay.storage.identity import Identity

FORMAT_VERSION = 1
MANIFEST = "run.json"


class RunSettings:
    """One command's settings by dotted key, without those in `changeable`.

    `inputs` are what its names and paths stand for. `resolved` has the values that its null and
    auto settings stand for.
    """

    def __init__(
        self,
        stage: str,
        config: StageConfig,
        changeable: Collection[str],
        resolved: Mapping[str, Any],
        inputs: Mapping[str, Any],
    ) -> None:
        self._stage, self._resolved = stage, dict(resolved)
        self.identities = {key: each for key, each in inputs.items() if isinstance(each, Identity)}
        labels = {key: identity.label for key, identity in self.identities.items()}
        self._values = flatten_settings({**asdict(config), **inputs, **labels}, changeable)
        # A key that is absent from a dictionary setting is a difference, and has no default.
        self._dictionary_prefixes = tuple(_find_dictionary_prefixes(config))
        dictionaries = [prefix.removesuffix(".") for prefix in self._dictionary_prefixes]
        self._defaults = flatten_settings(asdict(type(config)()), dictionaries)
        self._changeable = changeable

    def read_matching_manifest(self, directory: Path) -> dict[str, Any]:
        """Return the manifest in `directory`, or raise if this command cannot resume that run."""
        path = directory / MANIFEST
        manifest = files.read_versioned(path, FORMAT_VERSION)
        with reading(str(path)):
            require(
                manifest["stage"] == self._stage,
                f"'{directory}' belongs to `outplay {manifest['stage']}`; choose another run_dir",
            )
            if files.VERSION_KEY not in manifest:
                manifest = migration.migrate_manifest(directory, manifest, self.identities)
            changes = [*self._describe_changes(manifest)]
        require(
            not changes,
            f"'{directory}' was started with other settings: {', '.join(changes)}; "
            "repeat them to resume, or choose another run_dir",
        )
        return manifest

    def write_manifest(self, directory: Path) -> dict[str, Any]:
        """Create the manifest, or check it and record where the inputs are now."""
        path = directory / MANIFEST
        manifest = {"stage": self._stage, "id": uuid.uuid4().hex[:12]}
        if path.exists():
            manifest = self.read_matching_manifest(directory)
        current = {
            "settings": self._values,
            "resolved": self._resolved,
            "fingerprints": {key: each.fingerprint for key, each in self.identities.items()},
        }
        files.write_versioned(path, FORMAT_VERSION, manifest | current)
        return manifest

    def _describe_changes(self, manifest: dict[str, Any]) -> Iterator[str]:
        # A key that came with a later release was at its default.
        recorded = self._defaults | manifest["settings"]
        fingerprints, resolved = manifest.get("fingerprints", {}), manifest.get("resolved", {})
        for key in self._values | recorded:
            before, now = recorded.get(key), self._values.get(key)
            if key in self.identities and key in fingerprints:
                if fingerprints[key] != self.identities[key].fingerprint:
                    yield f"{key} (was {before}, with other content or server settings)"
            elif key.startswith(self._dictionary_prefixes):
                if before != now and key.partition(".")[0] not in self._changeable:
                    yield f"{key} (was {'absent' if before is None else before})"
            elif key in recorded and key in self._values and before != now:
                # A null and the value that it stands for are the same setting.
                before, now = resolved.get(key, before), self._resolved.get(key, now)
                if before != now:
                    yield f"{key} (was {before})"


def _find_dictionary_prefixes(config: Any, prefix: str = "") -> Iterator[str]:
    for name, value in vars(config).items():
        if isinstance(value, dict):
            yield f"{prefix}{name}."
        elif is_dataclass(value):
            yield from _find_dictionary_prefixes(value, f"{prefix}{name}.")
