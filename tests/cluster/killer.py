"""Runs stages once unbroken, and once with SIGKILL at random moments: `python killer.py JOBS OUT`.

Each attempt is forked from this process, which has already paid for the imports.
"""

import json
import os
import pickle
import random
import signal
import sys
import time
import traceback
from pathlib import Path

import torch

from outplay.storage import files
from outplay.training.ppo import stage as ppo

SAVES = ("checkpoints/", "learners/", "teachers/", "improving", "data/")
append_lines, atomic = files.append_lines, files.atomic


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def progress(run_dir):
    """Lines of transcripts, and of metrics, except an evaluation's, which come all at its end."""
    logs = list(run_dir.glob("transcripts/*.jsonl"))
    logs += [] if run_dir.name == "eval" else run_dir.glob("metrics.jsonl")
    return sum(path.read_bytes().count(b"\n") for path in logs)


def die_in_a_save(run_dir, count):
    """As soon as a draft holds so many files, or else just before it takes its name."""

    def watch(frame, event, _argument):
        if event == "call" and frame.f_code is atomic.__wrapped__.__code__:
            path = frame.f_locals["path"]
            if str(path.relative_to(run_dir)).startswith(SAVES) and not drafts:
                drafts.append(path.with_name(f".{path.name}.outplay.partial"))
        elif drafts and event == "call" and frame.f_code is Path.replace.__code__:
            if frame.f_locals["self"] == drafts[0]:
                die()
        elif drafts and event == "return" and "save" in frame.f_code.co_name:
            written = list(drafts[0].glob("*"))
            if drafts[0].exists() and len(written) >= count:
                die()

    drafts = []
    sys.setprofile(watch)


def attempt(stage, config, kill, note):
    """In a child. `kill` says how to die, once `progress` has reached its line."""
    # torch rebuilds its thread pool lazily after a fork, and the loader's threads race to do so.
    torch.set_num_threads(torch.get_num_threads())
    run_dir, armed = Path(config.run_dir), []

    def append(path, records):
        if not note.exists():
            note.write_text(str(progress(run_dir)))
        if armed and kill["how"] == "moment" and progress(run_dir) >= armed[0] + 2:
            die()  # any later, and a later kill might find no work left
        if kill and not armed and progress(run_dir) >= kill["line"]:
            armed.append(progress(run_dir))
            if kill["how"] == "moment":
                # In CPU time, so that a busy machine does not move it.
                signal.signal(signal.SIGPROF, die)
                signal.setitimer(signal.ITIMER_PROF, kill["delay"])
            elif path.parent.name == "transcripts":
                with path.open("a") as file:
                    file.write(files.as_lines(records)[:40])
                die()
            else:
                die_in_a_save(run_dir, kill["files"])
        append_lines(path, records)

    files.append_lines = append
    try:
        stage(config)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def kills(count, lines, seconds, rng):
    """Every third comes during a save, after one more of its files each time."""
    for index, line in enumerate(sorted(rng.randrange(lines * 3 // 4) for _ in range(count))):
        how = "moment" if index % 3 != 1 else "save"
        delay = rng.uniform(1e-4, seconds / lines)
        yield {"line": line, "how": how, "delay": delay, "files": index // 3 + (count < 4)}


def torment(stage, config, count, seed):
    run_dir = Path(config.run_dir)
    started = time.process_time()
    stage(config)
    seconds, lines = time.process_time() - started, progress(run_dir)
    run_dir.rename(run_dir.with_name(f"{run_dir.name}-unbroken"))
    note, journal = run_dir.with_name("resumed-at"), []
    for kill in [*kills(count, lines, min(seconds, lines / 20), random.Random(seed)), None]:
        note.unlink(missing_ok=True)
        before = progress(run_dir)
        if not (child := os.fork()):
            attempt(stage, config, kill, note)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        logs = run_dir.rglob("transcripts/*.jsonl")
        torn = any(path.read_bytes()[-1:] not in (b"\n", b"") for path in logs)
        journal.append(
            {
                "status": status,
                "in_a_save": bool(kill and kill["how"] == "save")
                and (torn or any(run_dir.rglob(".*.partial"))),
                "lines_redone": before - int(note.read_text() if note.exists() else before),
            }
        )
    return journal


if __name__ == "__main__":
    ppo.draw_curves = lambda *_: None
    jobs = pickle.loads(Path(sys.argv[1]).read_bytes())
    journals = {name: torment(*job, seed=name) for name, job in jobs.items()}
    Path(sys.argv[2]).write_text(json.dumps(journals))
