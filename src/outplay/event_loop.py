"""Run coroutines from synchronous code, even if the caller is inside a running event loop.

The work stays on the caller's thread. It therefore keeps the caller's context variables and
torch's thread-local state, and a KeyboardInterrupt unwinds it like any other exception.
"""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

SignalHandler = Callable[[int, FrameType | None], Any]


def run_coroutine[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Like `asyncio.run`, but leave the thread's running and current event loops as they were."""
    with suspend_event_loop(), asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        if _get_interrupt_handler() is signal.default_int_handler:
            coroutine = _await_interruptibly(coroutine)
        return runner.run(coroutine)


@contextmanager
def suspend_event_loop() -> Iterator[None]:
    """Detach the running event loop, if any, from this thread, so that another can run.

    The functions with a leading underscore are those that asyncio exports for third-party loops.
    """
    with ExitStack() as stack:
        if (loop := asyncio._get_running_loop()) is not None:
            if (task := asyncio.current_task()) is not None:
                asyncio._leave_task(loop, task)
                stack.callback(asyncio._enter_task, loop, task)
            asyncio._set_running_loop(None)
            stack.callback(asyncio._set_running_loop, loop)
            # `asyncio.run` and ipykernel pass SIGINT to their loop, which is now blocked.
            stack.enter_context(override_interrupt_handler(signal.default_int_handler))
        yield


@contextmanager
def override_interrupt_handler(handler: SignalHandler) -> Iterator[None]:
    """Replace the SIGINT handler temporarily. Do nothing if `_get_interrupt_handler` finds none."""
    with ExitStack() as stack:
        if (previous := _get_interrupt_handler()) is not None:
            stack.callback(signal.signal, signal.SIGINT, previous)
            signal.signal(signal.SIGINT, handler)
        yield


def _get_interrupt_handler() -> SignalHandler | None:
    """Return None outside the main thread, or if SIGINT has no Python handler."""
    handler = signal.getsignal(signal.SIGINT)
    is_main_thread = threading.current_thread() is threading.main_thread()
    return handler if is_main_thread and callable(handler) else None


async def _await_interruptibly[Result](awaitable: Awaitable[Result]) -> Result:
    """Make SIGINT also abort the running callback, such as an engine's batch of generations.

    The handler of `asyncio.Runner` only cancels the main task, which waits for that callback.
    """
    cancel_main_task = _get_interrupt_handler() or signal.default_int_handler

    def handle_interrupt(number: int, frame: FrameType | None) -> None:
        cancel_main_task(number, frame)
        # An exception inside a task or inside asyncio could leave other tasks pending forever.
        module_name = frame.f_globals.get("__name__", "") if frame else "asyncio"
        if asyncio.current_task() is None and not module_name.startswith("asyncio"):
            raise KeyboardInterrupt

    with override_interrupt_handler(handle_interrupt):
        return await awaitable
