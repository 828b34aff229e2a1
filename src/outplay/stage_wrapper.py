"""Make a stage behave the same whether the CLI, a script or a notebook calls it."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps

from outplay.event_loop import suspend_event_loop
from outplay.storage.config import normalize_config


def wrap_stage[**Parameters, Result](
    stage: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Call `stage` with a normalized copy of its config, and restore the caller's state after."""

    @wraps(stage)
    def call_stage(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with suspend_event_loop(), _silence_libraries(), _enable_gradients():
            return stage(*normalize_config(args), **normalize_config(kwargs))

    return call_stage


@contextmanager
def _enable_gradients() -> Iterator[None]:
    """Undo the caller's `no_grad` or `inference_mode`, which implies that torch is imported."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
        yield


@contextmanager
def _silence_libraries() -> Iterator[None]:
    """Hide Hugging Face's progress bars and Hub warnings, unless their variables are set.

    The CLI sets those variables, which last for the whole process, and so skips these imports.
    """
    with ExitStack() as stack:
        if "HF_DATASETS_DISABLE_PROGRESS_BARS" not in os.environ:
            import datasets

            if not datasets.are_progress_bars_disabled():
                datasets.disable_progress_bars()
                stack.callback(datasets.enable_progress_bars)
        if "HF_HUB_VERBOSITY" not in os.environ:
            from huggingface_hub.utils.logging import get_logger

            logger = get_logger()
            if logger.level != logging.ERROR:
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.ERROR)
        # `load_model` installs the hook that hides the progress bars of transformers.
        caller_hook = _swap_tqdm_hook(None)
        _swap_tqdm_hook(caller_hook)
        stack.callback(_swap_tqdm_hook, caller_hook)
        yield


def _swap_tqdm_hook(hook: object) -> object:
    """Return the previous hook. Do not import transformers, which many stages do not need."""
    module = sys.modules.get("transformers.utils.logging")
    return module.set_tqdm_hook(hook) if module else None
