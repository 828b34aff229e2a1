"""Which tests a program passes."""

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from outplay.tasks.code.problems import CodeProblem
from outplay.tasks.code.sandbox import Finished, Sandbox

HARNESS = Path(__file__).with_name("harness.py").read_text(encoding="utf-8")


def failures(
    sandbox: Sandbox, problem: CodeProblem, program: str, tests: Sequence[str]
) -> list[str | None]:
    """For each test, None if it passed, and otherwise what went wrong.

    The program runs in a second sandbox, which holds neither the tests nor their report.
    """
    job = {
        "prelude": problem.prelude,
        "name": problem.defined_name,
        "program": program,
        "tests": list(tests),
    }
    (program_input, test_output), (test_input, program_output) = os.pipe(), os.pipe()
    with ThreadPoolExecutor(1) as pool:
        program_run = pool.submit(_run_harness, sandbox, {}, program_input, program_output)
        test_run = _run_harness(sandbox, job, test_input, test_output)
    is_timeout = test_run.out_of_time or program_run.result().out_of_time
    stop_reason = "out of time" if is_timeout else "the program ended its process"
    # The last piece is not a whole line.
    verdicts = [json.loads(line) for line in test_run.report.split("\n")[:-1]]
    if not verdicts or verdicts[0] is not None:
        return [verdicts[0] if verdicts else stop_reason] * len(tests)
    return verdicts[1:] + [stop_reason] * (1 + len(tests) - len(verdicts))


def hidden_failure(sandbox: Sandbox, problem: CodeProblem, program: str) -> str | None:
    return failures(sandbox, problem, program, [problem.hidden_tests])[0]


def _run_harness(sandbox: Sandbox, job: dict[str, Any], input_fd: int, output_fd: int) -> Finished:
    """Close both descriptors afterwards, which tells the other sandbox that this one has ended."""
    try:
        job_text = json.dumps({**job, "input": input_fd, "output": output_fd})
        return sandbox.run(HARNESS, job_text, (input_fd, output_fd))
    finally:
        os.close(input_fd)
        os.close(output_fd)
