"""The worker process of `pool.py`. It exchanges pickled messages with its parent over pipes.

It receives a job, sends `(step, td_loss)` tuples and receives a stop flag for each, and then sends
the job's result or exception.
"""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, TYPE_CHECKING, Any

from outplay.errors import OutplayError, Stopped
from outplay.storage.stopping import SIGNALS

if TYPE_CHECKING:
    from outplay.training.dqn.job import DqnJob

REPORT_INTERVAL_SECONDS = 0.5


def send_message(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def serve_jobs() -> None:
    # A terminal or scheduler signals the whole process group. The parent decides when to stop.
    for number in (*SIGNALS, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    from outplay.training.dqn.job import train_network

    messages: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_read_until_eof, args=(messages,), daemon=True).start()
    reported_at = time.monotonic()

    def report_step(job: "DqnJob", step: int, td_loss: float) -> Any:
        nonlocal reported_at
        is_due = time.monotonic() - reported_at > REPORT_INTERVAL_SECONDS
        if not (is_due or job.is_logged(step) or step == job.steps):
            return False
        reported_at = time.monotonic()
        send_message(output, (step, td_loss))
        return messages.get()

    with suppress(BrokenPipeError):  # the parent has exited
        while True:
            try:
                send_message(output, train_network(messages.get(), report_step))
            except (OutplayError, OSError, Stopped) as error:
                send_message(output, error)
    os._exit(0)


def _read_until_eof(messages: SimpleQueue[Any]) -> None:
    """Exit when stdin closes, which also happens when the parent is killed."""
    try:
        with open(sys.stdin.fileno(), "rb", closefd=False) as pipe:
            while True:
                messages.put(pickle.load(pipe))
    except EOFError:
        os._exit(0)
    except Exception:
        traceback.print_exc()
        os._exit(1)


if __name__ == "__main__":
    serve_jobs()
