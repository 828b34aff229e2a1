"""One process for each device, as torchrun, `accelerate launch` or srun start them.

Every rank runs the same code on the same data, and they split only the heavy work. In one process
each function here is the plain call, and torch is never imported.
"""

import atexit
import os
import socket
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

from outplay.errors import OutplayError, Stopped, require

# The others wait while the first rank trains teachers or plays matches.
LONGEST_WAIT = timedelta(days=7)
PORTS = range(20_000, 30_000)

_group: Any = None  # set while the ranks work together


def launched() -> tuple[int, int]:
    """This process's rank, and how many were started, whether or not they work together."""
    names = [("RANK", "WORLD_SIZE")]
    if _is_step_task():
        names.append(("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"))
    for rank, size in names:
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


def _is_step_task() -> bool:
    """Whether SLURM's step variables describe this process, and not an interactive shell.

    A job that is submitted from `srun --pty` inherits SLURM_PTY_PORT, so that alone does not tell.
    """
    # Only task 0 of a step gets the terminal.
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID", "0") != "0":
        return True
    # srun connects a task's standard input to a pipe. A batch script's is /dev/null.
    with suppress(OSError):
        return Path("/proc", os.environ.get("SLURM_TASK_PID", "0"), "fd", "0").is_fifo()
    return False


def count() -> int:
    return 1 if _group is None else launched()[1]


def index() -> int:
    return 0 if _group is None else launched()[0]


def is_follower() -> bool:
    """Whether this process has worked with other ranks, and left the talking to the first."""
    return _connect.cache_info().currsize > 0 and launched()[0] > 0


@contextmanager
def together(device: str) -> Iterator[None]:
    """Joins the other ranks, if there are any. `device` is `model.device`."""
    if launched()[1] == 1:
        yield
        return
    require(":" not in device, "each rank takes a GPU of its own; leave out model.device")
    group = _connect(device == "cpu")
    # Under NCCL, destroying the group waits for ranks that are blocked in a collective. After an
    # error this process must exit without it, so that the launcher ends the others.
    atexit.unregister(_disconnect)
    try:
        with _using(group):
            yield
            gather(None)  # nobody leaves while another still needs it
    except Stopped:  # all ranks stop together
        atexit.register(_disconnect)
        raise
    atexit.register(_disconnect)


@contextmanager
def _using(group: Any) -> Iterator[None]:
    global _group
    before, _group = _group, group
    try:
        yield
    finally:
        _group = before


@cache
def _connect(cpu: bool) -> Any:
    """accelerate sets up devices and the group for tensors. The one returned carries objects."""
    import torch
    from accelerate import PartialState

    if "RANK" not in os.environ:
        _describe_slurm_step()
    cpu = cpu or not torch.cuda.is_available()
    # Without it, every CPU process takes itself for the only one.
    os.environ["ACCELERATE_USE_CPU"] = str(cpu).lower()
    _choose_gloo_interface()
    try:
        state = PartialState(cpu=cpu)
        require(state.num_processes == launched()[1], "the ranks did not find each other")
        return torch.distributed.new_group(backend="gloo", timeout=LONGEST_WAIT)
    except RuntimeError as error:
        raise OutplayError(
            f"cannot connect the ranks: {error}; on several nodes, set GLOO_SOCKET_IFNAME and "
            "NCCL_SOCKET_IFNAME to the network interface between them"
        ) from error


def _disconnect() -> None:
    from torch import distributed

    if distributed.is_initialized():
        distributed.destroy_process_group()


def _choose_gloo_interface() -> None:
    """Use NCCL's interface. Gloo's default is the host name's address, which may be loopback."""
    prefixes = tuple(filter(None, os.environ.get("NCCL_SOCKET_IFNAME", "").lstrip("=").split(",")))
    if prefixes and not prefixes[0].startswith("^"):  # which lists the interfaces to exclude
        names = [name for _, name in socket.if_nameindex() if name.startswith(prefixes)]
        if names:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", min(names, key=len))


def _describe_slurm_step() -> None:
    """In the variables that torchrun would have set."""
    env, (rank, size) = os.environ, launched()
    env.update(RANK=str(rank), WORLD_SIZE=str(size), LOCAL_RANK=env["SLURM_LOCALID"])
    env.setdefault("LOCAL_WORLD_SIZE", str(-(-size // int(env["SLURM_STEP_NUM_NODES"]))))
    env.setdefault("MASTER_PORT", str(PORTS[int(env["SLURM_JOB_ID"]) % len(PORTS)]))
    if "MASTER_ADDR" not in env:
        listing = ["scontrol", "show", "hostnames", env["SLURM_STEP_NODELIST"]]
        env["MASTER_ADDR"] = subprocess.check_output(listing, text=True).split()[0]


def gather[Item](value: Item) -> list[Item]:
    """Every rank's value, on every rank."""
    if _group is None:
        return [value]
    from torch import distributed

    values: list[Any] = [None] * count()
    distributed.all_gather_object(values, value, group=_group)
    return values


def each[Result](work: Callable[[], Result]) -> list[Result]:
    """Every rank works alone. All then get every result, or raise the same error."""
    if _group is None:
        return [work()]
    result, failure = None, None
    try:
        with _using(None):
            result = work()
    except (OutplayError, OSError, Stopped) as error:
        failure = error
    results, failures = zip(*gather((result, failure)), strict=True)
    if any(failures):
        raise failure or next(filter(None, failures))
    return list(results)


def on_first[Result](work: Callable[[], Result]) -> Result:
    """For what must happen once, such as writing a file. The other ranks wait for the result."""
    is_first = index() == 0
    results: list[Any] = each(lambda: work() if is_first else None)
    return results[0]  # type: ignore[no-any-return]


@contextmanager
def first_then_the_rest() -> Iterator[None]:
    """For work that every rank does, and that fills a cache on disk."""
    if index() > 0:
        gather(None)
    try:
        yield
    finally:
        if index() == 0:
            gather(None)


def share[Item](items: Sequence[Item]) -> list[Item]:
    """This rank's part. Neighbours stay together, since they share the most text."""
    return list(items[len(items) * index() // count() : len(items) * (index() + 1) // count()])


def spread[Item, Result](
    items: Sequence[Item], work: Callable[[list[Item]], list[Result]]
) -> list[Result]:
    """`work(items)`, with each rank doing its share."""
    own = share(items)
    return [result for part in each(lambda: work(own) if own else []) for result in part]
