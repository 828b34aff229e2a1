"""`suite=code`: Reflexion on programs, guided by the model's own tests."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from outplay.agents.reasoning.code import describe_results, fenced, write_program, write_tests
from outplay.agents.reasoning.prompting import approves
from outplay.agents.reflection import Advice, Attempt
from outplay.episodes.transcripts import Record
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.reasoning.benchmark import Arm
from outplay.evaluation.reasoning.retried import (
    RETRYING,
    Defaults,
    Retried,
    false_accepts,
    trial_records,
)
from outplay.llm.asker import Asker
from outplay.llm.batcher import Batcher
from outplay.tasks.code.grader import failures
from outplay.tasks.code.problems import CodeProblem, read_code_problems
from outplay.tasks.code.sandbox import Sandbox

MOST_SANDBOXES = 8
Job = tuple[CodeProblem, str, Sequence[str]]  # a problem, a program for it, and tests


class Programs(Retried[CodeProblem]):
    agents = (*RETRYING, "prompt")
    paper = Defaults(trials=2, memory=1, evaluator="environment")

    def __init__(self, config: EvalConfig) -> None:
        self._sandbox = Sandbox(config.sandbox)
        super().__init__(config, config.problems or "humaneval", read_code_problems)
        # Programs run together, so that the model's next calls are still one batch.
        self._jobs = Batcher(self._run_all)

    def aids(self, arm: Arm) -> list[str]:
        return []

    async def solve(self, arm: Arm, problem: CodeProblem, ask: Asker, budget: int) -> Record:
        is_judged = self.trials > 1
        tests: list[str] = []
        if is_judged and self.evaluator == "environment":
            count, constrain = self.config.own_tests, self.decoding == "legal"
            tests = await write_tests(ask.at("tests"), problem, count, constrain)
        last: Attempt[str] | None = None

        async def act(ask: Asker, advice: Advice) -> Attempt[str]:
            nonlocal last
            program = await write_program(ask, problem, advice, last)
            verdict = await self._judge(ask, problem, program, tests) if is_judged else ("", True)
            last = Attempt(program, fenced(program), *verdict)
            return last

        attempts = await self.attempts(arm, ask, fenced(problem.prompt), act)
        # Only now, with every trial over, do the hidden tests run.
        hidden = [
            (await self._jobs.submit((problem, attempt.result, [problem.hidden_tests])))[0]
            for attempt in attempts
        ]
        correct = [failure is None for failure in hidden]
        measures = false_accepts(attempts, correct) if is_judged else {}
        if is_judged and self.evaluator == "environment":
            measures["own_tests_rate"] = float(bool(tests))
        return {
            "title": problem.name,
            "problem": problem.prompt,
            "answer": attempts[-1].result,
            "own_tests": tests,
            "hidden_failure": hidden[-1],
            "measures": measures,
            **trial_records(attempts, correct),
        }

    async def _judge(
        self, ask: Asker, problem: CodeProblem, program: str, tests: list[str]
    ) -> tuple[str, bool]:
        if self.evaluator == "llm":
            task, question = fenced(problem.prompt), "Is the function correct?"
            is_right = await approves(ask, task, fenced(program), question)
            return (
                f"On a second look, the function seems {'right' if is_right else 'wrong'}.",
                is_right,
            )
        found = await self._jobs.submit((problem, program, tests or [problem.entry_point]))
        if tests:
            return describe_results(tests, found), not any(found)
        return f"Loading the program: {found[0] or 'no error'}", not found[0]

    def _run_all(self, jobs: list[Job]) -> list[list[str | None]]:
        with ThreadPoolExecutor(min(MOST_SANDBOXES, len(os.sched_getaffinity(0)))) as pool:
            return list(pool.map(lambda job: failures(self._sandbox, *job), jobs))
