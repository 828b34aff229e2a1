"""A copy of the metrics in wandb: online if the user is logged in, and offline otherwise."""

import configparser
import json
import logging
import netrc
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from outplay.errors import OutplayError
from outplay.storage import files
from outplay.storage.config import WandbConfig

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
PROGRESS = "wandb/sent.json"
# A kill loses what wandb still holds, so a line counts as delivered only after this long.
DELIVERY_SECONDS = 60
SAMPLES_PER_TRANSCRIPT = 3
SAMPLE_CHARACTERS = 20_000
# Nothing waits for wandb for long, least of all a job that is about to be pre-empted.
TIMING = {"init_timeout": 30, "finish_timeout": 60, "x_transaction_log_flush_interval": 1}


def _read_wandb_setting(name: str) -> str | None:
    """Return a setting from the environment, or from the files that `wandb login` writes."""
    config_directory = os.environ.get("WANDB_CONFIG_DIR") or Path("~/.config/wandb").expanduser()
    workspace = Path(os.environ.get("WANDB_DIR", ""))
    parser = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error):  # a later file overrides an earlier one
        directories = (Path(config_directory), workspace / "wandb", workspace / ".wandb")
        parser.read([directory / "settings" for directory in directories], encoding="utf-8")
    return os.environ.get(f"WANDB_{name.upper()}") or parser.get("default", name, fallback=None)


def logged_in() -> bool:
    """Asked without wandb, whose own check may prompt or call its server."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlsplit(_read_wandb_setting("base_url") or "https://api.wandb.ai").netloc
    with suppress(OSError, netrc.NetrcParseError):
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    return False


def pick_mode(config: WandbConfig) -> str:
    if config.mode != "auto":
        return config.mode
    mode = _read_wandb_setting("mode")
    # `wandb online` only undoes `wandb offline`. With no login, it would end in a prompt.
    if mode and (mode != "online" or os.environ.get("WANDB_MODE")):
        return mode
    return "online" if logged_in() else "offline"


class Tracker:
    """Follows metrics.jsonl, which is the record. A failure is reported, and the run goes on."""

    def __init__(self, config: WandbConfig, folder: Path, /, **identity: Any) -> None:
        self._run: Any = None
        self._folder, self._caught_up = folder, False
        self._transcripts = config.transcripts
        self.has_user_data = True  # until the stage says that its episodes hold none
        # Lines of metrics.jsonl that wandb has, and its own count of rows, over all attempts.
        self._sent = {"lines": 0, "rows": 0}
        mode = pick_mode(config)
        if mode == "disabled":
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        with suppress(OutplayError):
            self._sent |= files.read_versioned(folder / PROGRESS, FORMAT_VERSION)
        self._start(config, mode, identity)
        if self._run is None and mode == "online":
            log.warning("wandb goes on offline; `wandb sync` uploads it later")
            self._start(config, "offline", identity)
        self._pending, self._pending_since = dict(self._sent), time.monotonic()

    def _start(self, config: WandbConfig, mode: str, identity: dict[str, Any]) -> None:
        with self._guard():
            import wandb

            known = {key: TIMING[key] for key in TIMING if key in wandb.Settings.model_fields}
            settings: dict[str, Any] = {"mode": mode, "silent": True, "console": "off", **known}
            self._run = wandb.init(
                project=config.project,
                entity=config.entity,
                dir=self._folder,
                reinit="create_new",
                resume="allow" if mode == "online" or self._sent["rows"] else None,
                settings=wandb.Settings(**settings),
                **identity,
            )
            self._run.define_metric("*", step_metric="step")
            self._sent["rows"] = max(self._sent["rows"], self._run.step)

    @property
    def sends_transcripts(self) -> bool:
        return not self.has_user_data if self._transcripts is None else self._transcripts

    def rewind(self, lines: int) -> None:
        """metrics.jsonl was cut to so many lines."""
        self._sent["lines"] = min(self._sent["lines"], lines)

    def log(self, record: dict[str, Any]) -> None:
        """The line that metrics.jsonl has just got."""
        if self._run is None:
            return
        with self._guard():
            if self._caught_up:
                self._send_line(record)
            self._catch_up()
            if time.monotonic() - self._pending_since > DELIVERY_SECONDS:
                self._remember(self._pending)
                self._pending, self._pending_since = dict(self._sent), time.monotonic()

    def table(self, name: str, records: list[dict[str, Any]]) -> None:
        if self._run is not None and records:
            with self._guard():
                import wandb

                columns: list[Any] = list({key: None for record in records for key in record})
                rows = [[record.get(key) for key in columns] for record in records]
                self._send({name: wandb.Table(columns, rows)})

    def finish(self, ending: str) -> None:
        """`ending` is finished, stopped or failed."""
        if self._run is None:
            return
        run = self._run
        with self._guard():
            self._catch_up()
            if ending == "finished" and (results := self._folder / "results.json").exists():
                self.table("results", json.loads(results.read_bytes()))
                if self.sends_transcripts:
                    self.table("transcripts", list(_samples(self._folder)))
            if ending == "stopped":
                run.mark_preempting()
        with self._guard():
            run.finish(exit_code=int(ending != "finished"))
            self._remember(self._sent)

    def _catch_up(self) -> None:
        """Sends what an earlier attempt logged and may not have delivered."""
        if not self._caught_up:
            lines = files.read_lines(self._folder / "metrics.jsonl")
            for record in islice(lines, self._sent["lines"], None):
                self._send_line(record)
            self._caught_up = True

    def _send_line(self, record: dict[str, Any]) -> None:
        prefix = "/".join(record[key] for key in ("phase", "task") if key in record)
        numbers = {key: value for key, value in record.items() if isinstance(value, int | float)}
        self._send({key if key == "step" else f"{prefix}/{key}": numbers[key] for key in numbers})
        self._sent["lines"] += 1

    def _send(self, row: dict[str, Any]) -> None:
        self._run.log(row, step=self._sent["rows"], commit=True)
        self._sent["rows"] += 1

    def _remember(self, sent: dict[str, int]) -> None:
        files.write_json(self._folder / PROGRESS, {"format_version": FORMAT_VERSION, **sent})

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning("wandb failed, so metrics go only to metrics.jsonl: %s", error)
            self._run = None


def _samples(folder: Path) -> Iterator[dict[str, Any]]:
    for path in sorted(folder.glob("transcripts/*.jsonl")):
        for record in islice(files.read_lines(path), SAMPLES_PER_TRANSCRIPT):
            text = json.dumps(record, indent=1, ensure_ascii=False)[:SAMPLE_CHARACTERS]
            yield {"transcript": path.stem, "episode": record["episode"], "record": text}
