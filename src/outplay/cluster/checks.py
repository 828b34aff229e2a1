"""What would fail a job hours from now is refused before anything is submitted."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from outplay import display
from outplay.cluster.config import SiteConfig
from outplay.cluster.plan import Step, second_models
from outplay.errors import reading, require
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.models import local_players
from outplay.llm.config import ModelConfig
from outplay.solvers import saved
from outplay.storage import tracking
from outplay.storage.checkpoints import holds_checkpoint
from outplay.storage.run import usable_folder
from outplay.tasks.qa.config import SERVICES
from outplay.training.ppo.config import BUILT_TEACHERS, PpoConfig

FOLDER_KEYS = ("checkpoint", "opponent_checkpoint", "memory")
CORPUS_KEYS = ("corpus", "test_corpus")
DATA_KEYS = ("problems", "questions", "test_questions", *CORPUS_KEYS)
# Weights in other formats would double the download.
MODEL_FILES = ["*.json", "model*.safetensors", "*.jinja", "*.txt", "*.model", "*.tiktoken"]


def check(steps: Sequence[Step], site: SiteConfig) -> list[str]:
    """Returns the models that the jobs will take from the hub."""
    promised: list[Path] = []
    bases: list[str | None] = []
    for step in steps:
        _check_credentials(step, site)
        _check_search(step, site)
        _check_inputs(step, promised)
        bases += [_base(*one) for one in _models(step.config) if not _comes_later(promised, *one)]
        for key in ("shard", "part"):
            require(getattr(step.config, key, None) is None, f"submit sets {key}; leave it out")
        if run_dir := getattr(step.config, "run_dir", None):
            folder = usable_folder(run_dir)
            require(folder not in promised, f"two commands have run_dir '{run_dir}'")
            promised.append(folder)
    return [base for base in dict.fromkeys(bases) if base and not Path(base).is_absolute()]


def download(models: Sequence[str]) -> None:
    from huggingface_hub import snapshot_download

    for name in models:
        display.say(f"Downloading {name} for nodes with no internet.")
        with reading(f"model '{name}'"):
            snapshot_download(name, allow_patterns=MODEL_FILES)


def _comes_later(promised: list[Path], *locations: str | None) -> bool:
    paths = [Path(location).expanduser().resolve() for location in locations if location]
    return any(path.is_relative_to(folder) for path in paths for folder in promised)


def _check_credentials(step: Step, site: SiteConfig) -> None:
    wandb = getattr(step.config, "wandb", None)
    if wandb and tracking.pick_mode(wandb) == "online":
        require(tracking.logged_in(), "wandb is set to online; run `wandb login` first")
        require(wandb.mode == "auto" or not site.offline, "wandb.mode=online needs the internet")
    for model in vars(step.config).values():
        if isinstance(model, ModelConfig) and model.server and not model.server.url:
            keys = ("OPENAI_BASE_URL", model.server.key_variable or "OPENAI_API_KEY")
            require(
                any(map(os.environ.get, keys)),
                f"a server with no url is OpenAI's, and {keys[1]} is not set",
            )


def _check_search(step: Step, site: SiteConfig) -> None:
    for corpus in {getattr(step.config, key, None) for key in CORPUS_KEYS} & set(SERVICES):
        from outplay.tasks.qa.web import WebLibrary

        web = step.config.web
        require(web.url or not site.offline, f"corpus={corpus} needs the internet")
        WebLibrary(str(corpus), web)  # which checks its key, and sends nothing


def _check_inputs(step: Step, promised: list[Path]) -> None:
    config = step.config
    for key in (*FOLDER_KEYS, *DATA_KEYS):
        given = getattr(config, key, None)
        for value in map(str, filter(None, given if isinstance(given, list) else [given])):
            # Data may also be named on the hub, as in owner/name.
            if key in FOLDER_KEYS or Path(value).suffix or value.startswith(tuple("./~")):
                found = _comes_later(promised, value) or Path(value).expanduser().exists()
                require(found, f"{key} path '{value}' does not exist")
    borrows = isinstance(config, PpoConfig) and config.teacher not in BUILT_TEACHERS
    if borrows and not _comes_later(promised, config.teacher):
        for game in config.load_games():
            saved.find_teacher(config.teacher, game)


def _models(config: Any) -> list[tuple[str | None, str | None]]:
    if isinstance(config, EvalConfig):
        return [*local_players(config), *second_models(config)]
    own = [(config.model.name, config.checkpoint)] if hasattr(config, "model") else []
    return [*own, *second_models(config)]


def _base(name: str | None, checkpoint: str | None) -> str | None:
    """Asks the hub for the model's config, so a gated one with no token is found out here."""
    from outplay.llm.sources import find_model

    if checkpoint and not holds_checkpoint(checkpoint) and saved.holds_teachers(checkpoint):
        return None
    if name and not checkpoint and holds_checkpoint(name):  # as in players=[prompt@FOLDER]
        name, checkpoint = None, name
    return find_model(name, checkpoint).base
