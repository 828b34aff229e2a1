"""Failures that the command line reports as one line, with no traceback."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager


class OutplayError(Exception):
    """Bad input, or a run that cannot go on. The message names the cause."""


class CallError(OutplayError):
    """A call to a service failed. Its episode is not scored, and a rerun plays it."""


class Stopped(BaseException):
    """A signal asked the stage to stop, and it has saved its work. It is not a failure."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise OutplayError(message)


def require_choice(key: str, value: object, choices: Collection[str]) -> None:
    require(value in choices, f"unknown {key} '{value}'; choose from {', '.join(choices)}")


def require_positive(config: object, *keys: str, prefix: str = "", or_zero: bool = False) -> None:
    """Each named setting that is not null must be a finite number above zero."""
    for key in keys:
        value = getattr(config, key)
        allowed = value is None or 0 < value < float("inf") or (or_zero and value == 0)
        bound = "0 or more" if or_zero else "above 0"
        require(allowed, f"{prefix}{key} must be {bound}, not {value}")


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Name what was being read when a library gives up on it, whichever error it raises."""
    try:
        yield
    except OutplayError:
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise OutplayError(f"cannot load {what}: {cause}") from error


def describe_extra(extra: str) -> str:
    """Return the command that installs an optional dependency group. Outplay is not on PyPI."""
    return f"run `pip install '.[{extra}]'` in Outplay's source directory"


def require_at_most(config: object, limit: float, *keys: str, prefix: str = "") -> None:
    """Each named setting that is not null must not exceed `limit`."""
    for key in keys:
        value = getattr(config, key)
        require(
            value is None or value <= limit, f"{prefix}{key} must be at most {limit:,}, got {value}"
        )
