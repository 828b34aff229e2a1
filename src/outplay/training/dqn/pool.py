"""Runs DQN jobs in parallel, with one process per core.

`multiprocessing` does not fit: its spawn method runs an unguarded user script again, its fork
method is unsafe once torch has started threads, and its workers outlive a killed parent.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import SimpleQueue

import torch

from outplay.errors import OutplayError
from outplay.storage import stopping
from outplay.training.dqn import worker
from outplay.training.dqn.job import DqnJob, StepCallback, TrainedNetwork, train_network

# A worker's imports take as long as about 1,000 steps.
MIN_STEPS_PER_WORKER = 2000


@contextmanager
def start_jobs(
    remaining_steps: Mapping[DqnJob, int], on_step: StepCallback
) -> Iterator[Callable[[DqnJob], TrainedNetwork]]:
    """Yield a function that blocks until a job is done. Calls of `on_step` never overlap.

    torch's thread count is the number of available cores, unless OMP_NUM_THREADS sets it.
    """
    worker_count = min(
        torch.get_num_threads(),
        len(remaining_steps),
        sum(remaining_steps.values()) // MIN_STEPS_PER_WORKER,
    )
    if worker_count < 2:
        yield lambda job: train_network(job, on_step)
        return
    pool = WorkerPool(on_step)
    with ThreadPoolExecutor(worker_count) as executor:
        try:
            pool.start_workers(worker_count)
            longest_first = sorted(remaining_steps, key=lambda job: -remaining_steps[job])
            futures = {job: executor.submit(pool.run_job, job) for job in longest_first}
            yield lambda job: futures[job].result()
        except KeyboardInterrupt:
            pool.kill_workers()
            raise
        finally:
            # Running jobs save at their next report, and queued jobs do not start.
            pool.is_closing = True
            try:
                executor.shutdown(cancel_futures=True)
            finally:
                pool.kill_workers()


class WorkerPool:
    def __init__(self, on_step: StepCallback) -> None:
        self.is_closing = False
        self._on_step, self._lock = on_step, threading.Lock()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        self._error: BaseException | None = None

    def start_workers(self, count: int) -> None:
        command = [sys.executable, "-P", "-m", worker.__name__]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
            "OMP_NUM_THREADS": "1",
        }
        for _ in range(count):
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
            )
            self._processes.append(process)
            self._idle.put(process)

    def kill_workers(self) -> None:
        while self._processes:
            with suppress(BrokenPipeError), self._processes.pop() as process:
                process.kill()

    def run_job(self, job: DqnJob) -> TrainedNetwork:
        """After one job fails or stops, every unfinished job raises that job's exception."""
        process = self._idle.get()
        try:
            if self._error is None:
                return self._exchange_messages(process, job)
        except BaseException as error:
            with self._lock:
                self._error = self._error or error
        finally:
            self._idle.put(process)
        raise self._error

    def _exchange_messages(self, process: subprocess.Popen[bytes], job: DqnJob) -> TrainedNetwork:
        assert process.stdin is not None and process.stdout is not None
        stopping.stop_if_requested(f"before {job.title}")
        request: object = job
        while True:
            try:
                worker.send_message(process.stdin, request)
                response = pickle.load(process.stdout)
            except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                status = process.wait()
                # The signal may have reached the worker before it could ignore it.
                stopping.stop_if_requested(f"before {job.title}")
                raise OutplayError(
                    f"the process that trains {job.title} exited with status {status}; "
                    "if memory is short, set OMP_NUM_THREADS to a smaller number of processes"
                ) from None
            if isinstance(response, TrainedNetwork):
                return response
            if isinstance(response, BaseException):
                raise response
            with self._lock:
                should_stop = self._on_step(job, *response)
            request = should_stop or self.is_closing or self._error is not None
