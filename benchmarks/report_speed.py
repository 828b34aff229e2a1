"""How long a report on many matches takes to build and to open, and the memory that it needs.

The matches are real tic-tac-toe between random players. Each move is then given a prompt and a
reply of 200 random words, which compress less well than a model's.
"""

import json
import random
import shutil
import statistics
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from outplay.storage.files import as_lines, read_lines, write_json

SIZES = (1_000, 10_000)
REPLY_WORDS = 200
OPENINGS = 5
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
# A process of its own, so that its peak memory is the report's alone.
BUILD = """
import json, resource, sys, time
from outplay.evaluation.report.stage import ReportConfig, write_report
started = time.perf_counter()
write_report(ReportConfig([sys.argv[1]]))
seconds = time.perf_counter() - started
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(json.dumps({"build_seconds": seconds, "peak_megabytes": peak}))
"""


def play(run: Path, matches: int) -> int:
    """Returns the transcript's size in bytes."""
    settings = ["agent=random", "games=[tic_tac_toe]", f"matches={matches}", "wandb.mode=disabled"]
    command = [sys.executable, "-m", "outplay", "eval", *settings, f"run_dir={run}"]
    subprocess.run(command, check=True, capture_output=True)
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8))) for _ in range(2000)]
    rules = " ".join(words[:80])
    transcript, draft = run / "transcripts/tic_tac_toe.jsonl", run / "draft"
    with draft.open("w") as file:
        for match in read_lines(transcript):
            for move in match["moves"]:
                reply = " ".join([*rng.choices(words, k=REPLY_WORDS), move["move"]])
                messages = [["system", rules], ["user", move["position"]]]
                tokens = {"prompt_tokens": 150, "reply_tokens": REPLY_WORDS}
                move["calls"] = [{"purpose": "", "messages": messages, "replies": [reply]} | tokens]
            file.write(as_lines([match]))
    return draft.replace(transcript).stat().st_size


def seconds_to_open(report: Path, episode: int) -> list[float]:
    """From navigation until the given match's reply is shown, in a new browser each time."""
    times = []
    with sync_playwright() as playwright:
        for _ in range(OPENINGS):
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=OFFLINE
            )
            page = browser.new_page()
            started = time.perf_counter()
            page.goto(f"{report.as_uri()}#episodes/0/{episode}/0")
            page.locator(".reply").wait_for()
            times.append(time.perf_counter() - started)
            assert page.locator("#episode h3").inner_text() == f"Match {episode}"
            browser.close()
    return times


def measure(matches: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder)
        size = play(run, matches)
        built = subprocess.run([sys.executable, "-c", BUILD, run], check=True, capture_output=True)
        times = seconds_to_open(run / "report.html", matches - 1)
        return {
            "matches": matches,
            "transcript_megabytes": size / 1e6,
            "page_megabytes": (run / "report.html").stat().st_size / 1e6,
            **json.loads(built.stdout),
            "open_seconds_median": statistics.median(times),
            "open_seconds": times,
        }


def main() -> None:
    reports = list(map(measure, SIZES))
    print(*reports, sep="\n")
    # Imported last: a child process inherits its parent's peak memory, and torch is large.
    from machine import describe_machine

    chromium = subprocess.run(["chromium", "--version"], capture_output=True, text=True).stdout
    results = describe_machine() | {"browser": chromium.strip(), "reports": reports}
    write_json(Path(__file__).with_name("report_results.json"), results)


if __name__ == "__main__":
    main()
