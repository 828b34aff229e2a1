"""The `outplay` command, and the only module that knows Hydra."""

import gc
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple, NoReturn

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from outplay import display, ranks
from outplay.cluster.requeue import preemptible
from outplay.errors import OutplayError, reading, require, require_choice
from outplay.storage.presets import CONF
from outplay.storage.results import Outcome


class Command(NamedTuple):
    """Given by name, so that a stage is imported only once its config is known to be sound."""

    summary: str
    config: str
    stage: str
    paths: str | None = None  # the key that takes the arguments which are plain paths
    show: str | None = None  # prints the outcome in place of the tables of all rows


COMMANDS = {
    "run": Command(
        "train teachers, train the model with PPO, and evaluate it",
        "outplay.pipeline:PipelineConfig",
        "outplay.pipeline:run_pipeline",
        show="outplay.pipeline:show_summary",
    ),
    "dqn": Command(
        "train a teacher for each game by self-play",
        "outplay.training.dqn.config:DqnConfig",
        "outplay.training.dqn.stage:train_teachers",
    ),
    "ppo": Command(
        "train a language model on a teacher's rewards",
        "outplay.training.ppo.config:PpoConfig",
        "outplay.training.ppo.stage:train_ppo",
    ),
    "rest": Command(
        "train a search agent on its own ranked trajectories",
        "outplay.training.rest.config:RestConfig",
        "outplay.training.rest.stage:train_rest",
    ),
    "eval": Command(
        "evaluate a checkpoint, a model or a classical player",
        "outplay.evaluation.config:EvalConfig",
        "outplay.evaluation.stage:evaluate",
    ),
    "report": Command(
        "write one HTML page on the run folders given: outplay report RUN_DIR...",
        "outplay.evaluation.report.config:ReportConfig",
        "outplay.evaluation.report.stage:write_report",
        paths="runs",
    ),
    "export": Command(
        "merge a checkpoint into one Hugging Face model, with a model card",
        "outplay.export.config:ExportConfig",
        "outplay.export.stage:export_model",
    ),
    "submit": Command(
        "run commands as SLURM jobs: outplay submit COMMAND [key=value ...] [then COMMAND ...]",
        "outplay.cluster.config:SubmitConfig",
        "outplay.cluster.submit:submit",
    ),
    "play": Command(
        "play a game against any agent",
        "outplay.evaluation.play:PlayConfig",
        "outplay.evaluation.play:play",
    ),
}
RESUMABLE = ("run", "dqn", "ppo", "rest", "eval")
USAGE = "\n".join(
    [
        "usage: outplay COMMAND [key=value ...]\n",
        *(f"  {name:8}{command.summary}" for name, command in COMMANDS.items()),
        "\n`outplay COMMAND --help` lists a command's settings.",
    ]
)


def main() -> None:
    name = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if name in ("-h", "--help", "--version"):
        print(version("outplay") if name == "--version" else USAGE)
        return
    # Importing torch and transformers makes a great many objects that last. At its usual threshold
    # the collector scans them repeatedly.
    gc.set_threshold(10_000)
    # Hydra then raises its errors here, where they are put in one line.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # Hydra's grammar refuses the bandit paper's C~, which Outplay also spells E.
    sys.argv[1:] = [a.replace("C~", "E") if a.startswith("design=") else a for a in sys.argv[1:]]
    with _one_line_errors(name):
        require_choice("command", name, COMMANDS)
        _launch(name, COMMANDS[name])


@contextmanager
def _one_line_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        _fail(_config_problem(error, name))
    except ValueError as error:
        # For some overrides, such as model=null or games.x=nim, Hydra raises a plain ValueError.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith(("hydra.", "omegaconf.")):
            raise
        _fail(f"cannot apply the overrides: {error}")
    except BrokenPipeError:
        sys.exit(1)
    except (OutplayError, OSError) as error:
        _fail(str(error))
    except KeyboardInterrupt:
        hint = "; the same command with run_dir= set to the run folder resumes"
        _fail("interrupted" + (hint if name in RESUMABLE else ""), 130)


def _launch(name: str, command: Command) -> None:
    schema = resolve_name(command.config)
    ConfigStore.instance().store(name="schema", node=schema, replace=True)
    paths = _take_paths(schema, sys.argv) if command.paths else []
    words = _take_submitted(schema) if name == "submit" else []

    @hydra.main(config_path=str(CONF), config_name=name)
    def job(composed: DictConfig) -> None:
        launch = HydraConfig.get()
        sweeping = launch.mode == RunMode.MULTIRUN
        # In a sweep Hydra holds a job's error back until the other jobs have run.
        with nullcontext() if sweeping else _one_line_errors(name):
            if name == "submit":
                return _submit(composed, schema, words)
            config = _as_object(composed, schema)
            if command.paths:
                getattr(config, command.paths).extend(paths)
            config.validate()
            has_folder = "run_dir" in composed
            if sweeping and has_folder and not OmegaConf.is_interpolation(composed, "run_dir"):
                config.run_dir = str(Path(config.run_dir or launch.sweep.dir) / str(launch.job.num))
            with preemptible(sweeping) if has_folder else nullcontext():
                outcome = resolve_name(command.stage)(config)
        if ranks.is_follower():
            return
        if shard := getattr(config, "shard", None):
            display.say(f"Shard {shard} is done. With no shard=, the command gathers them all.")
        elif isinstance(outcome, Outcome):
            if command.show:
                resolve_name(command.show)(config, outcome)
            else:
                display.show_results(outcome.rows)
            display.say(f"Results are in {outcome.run_dir}")
        elif outcome is not None:
            display.say(f"Wrote {outcome}")

    job()


def _as_object(composed: DictConfig, schema: Any) -> Any:
    # Through plain values, so that a key added with + is checked as well.
    given = OmegaConf.to_container(composed, resolve=True)
    _require_flat_lists(given)
    return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), given))


def _require_flat_lists(value: object, key: str = "") -> None:
    """OmegaConf accepts a container as an element of `list[int]` or `list[str]`."""
    if isinstance(value, dict):
        for name, child in value.items():
            _require_flat_lists(child, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        is_nested = any(isinstance(element, list | dict) for element in value)
        require(not is_nested, f"{key} must be a flat list, as in {key}=[a,b]")


def _take_submitted(schema: Any) -> list[str]:
    """The words that are for the jobs, out of Hydra's sight."""
    own = {field.name for field in fields(schema)}
    given = list(takewhile(lambda word: not word.startswith("-"), sys.argv[1:]))
    words = [w for w in given if re.split("[.=]", w.lstrip("+~"))[0] not in own or "=" not in w]
    site = os.environ.get("OUTPLAY_SITE")
    overrides = []
    for word in given:
        if word.startswith("site="):
            site = word.removeprefix("site=")
        elif word not in words:
            overrides.append(word)
    sys.argv[1 : 1 + len(given)] = [*([f"site={_site_preset(site)}"] if site else []), *overrides]
    return words


def _site_preset(site: str) -> str:
    """A preset's name as it is; a file of the user's becomes a preset."""
    if not site.endswith((".yaml", ".yml")):
        return site
    with reading(f"site file '{site}'"):
        try:
            settings = OmegaConf.merge({}, OmegaConf.load(Path(site).expanduser()))
        except yaml.YAMLError as error:  # its later lines say where
            raise OutplayError(f"cannot load site file: {' '.join(str(error).split())}") from error
    ConfigStore.instance().store(group="site", name="file", node=settings, replace=True)
    return "file"


def _submit(composed: DictConfig, schema: Any, words: list[str]) -> None:
    # In these lines ${NAME} is the shell's, not an interpolation.
    setup, composed.site.setup = OmegaConf.to_container(composed.site.setup), []
    config = _as_object(composed, schema)
    config.site.setup, config.command = setup, config.command + words
    sources = HydraConfig.get().runtime.config_sources
    flags = [f"--config-dir={each.path}" for each in sources if each.provider == "command-line"]
    resolve_name(COMMANDS["submit"].stage)(config, _configure, flags)


def _configure(name: str, arguments: list[str]) -> Any:
    """The config that `outplay NAME ARGUMENTS` would run with."""
    command, words = COMMANDS[name], [name, *arguments]
    schema = resolve_name(command.config)
    ConfigStore.instance().store(name="schema", node=schema, replace=True)
    if command.paths:
        _take_paths(schema, words)
    with _one_line_errors(name):
        return _as_object(hydra.compose(name, words[1:]), schema)


def _take_paths(schema: Any, words: list[str]) -> list[str]:
    """Out of Hydra's sight, whose grammar would trip on spaces and brackets in them."""
    keys = {"hydra", *(field.name for field in fields(schema))}
    paths: list[str] = []
    for argument in takewhile(lambda word: not word.startswith("-"), words[1:]):
        key, is_override, _ = argument.lstrip("+~").partition("=")
        if not is_override or (key.partition(".")[0] not in keys and Path(argument).exists()):
            paths.append(argument)
            words.remove(argument)
    return paths


def _config_problem(error: BaseException, command: str) -> str:
    if isinstance(error, OverrideParseException):
        return (
            f"cannot read the override '{error.override}'; close its brackets, or quote its value"
        )
    if isinstance(error, MissingConfigException):
        group, _, choice = str(error.missing_cfg_file).partition("/")
        presets = ", ".join(sorted(file.stem for file in (CONF / group).glob("*.yaml")))
        hint = ", or give model.name=" if group == "model" else ""
        return f"unknown {group} '{choice}'; choose from {presets}{hint}"
    cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else error
    if isinstance(cause, ConfigAttributeError | ConfigKeyError):
        return f"unknown key '{cause.full_key}'; `outplay {command} --help` lists the keys"
    if unset := re.match(r"Cannot set '([^']+)' because '([^']+)' is None", str(cause)):
        return _describe_unset_group(*unset.groups())
    lines = [str(part).strip().partition("\n")[0] for part in dict.fromkeys((error, cause))]
    return ": ".join(lines) + (" (write a list as key=[a,b])" if "ListConfig" in lines[-1] else "")


def _describe_unset_group(key: str, null_key: str) -> str:
    """Name the preset that creates `null_key`. The value is omitted, as it may hold an API key."""
    package = null_key.removesuffix(".server")
    if package == null_key:
        return f"{key} cannot be set while {null_key} is null"
    group = "model" if package == "model" else f"model@{package}"
    return f"{key} needs {group}=server"


def _fail(message: str, status: int = 1) -> NoReturn:
    print(f"outplay: {' '.join(message.splitlines())}", file=sys.stderr)
    sys.exit(status)
