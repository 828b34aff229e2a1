"""`suite=alfworld`: Reflexion on household tasks."""

from outplay.agents.reasoning.alfworld import attempt_task
from outplay.agents.reasoning.react import Step
from outplay.agents.reflection import Advice, Attempt
from outplay.episodes.transcripts import Record
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.reasoning.benchmark import Arm
from outplay.evaluation.reasoning.retried import (
    RETRYING,
    Defaults,
    Retried,
    constrained_share,
    trial_records,
)
from outplay.llm.asker import Asker
from outplay.tasks.alfworld.games import HouseGame, read_games
from outplay.tasks.alfworld.house import open_house, require_alfworld

STEPS = 30


class Houses(Retried[HouseGame]):
    agents = (*RETRYING, "react")
    paper = Defaults(trials=12, memory=3, evaluator="heuristic")
    uses_grammar = False
    block = 32  # each game in play holds a copy of the planner

    def __init__(self, config: EvalConfig) -> None:
        require_alfworld()
        super().__init__(config, config.problems or "alfworld", read_games)

    def aids(self, arm: Arm) -> list[str]:
        return ["admissible commands"] if self.decoding == "legal" else []

    async def solve(self, arm: Arm, problem: HouseGame, ask: Asker, budget: int) -> Record:
        steps, constrain = self.config.react.steps or STEPS, self.decoding == "legal"
        with open_house(problem) as house:

            async def act(ask: Asker, advice: Advice) -> Attempt[list[Step]]:
                return await attempt_task(
                    ask, house, problem, advice, self.evaluator, steps, constrain
                )

            attempts = await self.attempts(arm, ask, f"Your task is to: {problem.task}", act)
        taken = [step for attempt in attempts for step in attempt.result]
        return {
            "title": problem.name,
            "problem": problem.task,
            "answer": "\n".join(step.action for step in attempts[-1].result),
            "split": problem.kind,
            "measures": constrained_share(taken) if constrain else {},
            **trial_records(attempts, [attempt.success for attempt in attempts]),
        }
