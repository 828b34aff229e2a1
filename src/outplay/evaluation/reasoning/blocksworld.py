"""`suite=blocksworld`: RAP's plans, judged by the true rules."""

from outplay.agents.reasoning.blocksworld import Blocks, situation, write_plan
from outplay.agents.reasoning.rap import RewardedWorld
from outplay.agents.tree_search import Node, best_path, search, tree_record
from outplay.episodes.transcripts import Record
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.reasoning.benchmark import Arm
from outplay.evaluation.reasoning.searched import CHAINS, Searched
from outplay.llm.asker import Asker
from outplay.tasks.blocksworld.problems import read_blocks_problems
from outplay.tasks.blocksworld.rules import Action, BlocksProblem, State
from outplay.tasks.blocksworld.wording import say

STEPS_PER_BLOCK = 4  # to the table and into place, which is enough for any problem


class Towers(Searched[BlocksProblem]):
    agents = ("rap", "cot", "sc_cot", "mcts")
    baselines = (*CHAINS, Arm("mcts", True, same_budget=True), Arm("mcts", True))
    paper_rewards = ("likelihood", "task")

    def __init__(self, config: EvalConfig) -> None:
        super().__init__(config, config.problems or "blocksworld", read_blocks_problems)
        self._knows_length = not config.rap.depth and any(p.reference for p in self.problems)

    def aids(self, arm: Arm) -> list[str]:
        if arm.agent not in ("rap", "mcts"):
            return []
        is_simulated = arm.agent == "mcts" or self.config.rap.simulator
        first = "true simulator" if is_simulated else "action list"
        return [first, "goal test", *["plan length"] * self._knows_length]

    async def solve(self, arm: Arm, problem: BlocksProblem, ask: Asker, budget: int) -> Record:
        record: Record = {
            "title": problem.name,
            "problem": situation(frozenset(problem.start), problem.goal),
        }
        if problem.reference is not None:
            record["expected"] = "\n".join(map(say, problem.reference))
            record["split"] = f"{len(problem.reference)}-step"
        if arm.agent in ("rap", "mcts"):
            root = await self._search(arm, problem, ask)
            path = best_path(root)
            plan = tuple(node.proposal.action for node in path if node.proposal)
            if arm.agent == "mcts" and not arm.same_budget:
                _keep_only(root, path)
            record["tree"] = tree_record(root)
        else:
            plan = await self.chains(arm, lambda ask: write_plan(ask, problem), ask, budget) or ()
        fault = problem.fault(plan)
        return record | {"answer": "\n".join(map(say, plan)), "fault": fault, "success": not fault}

    async def _search(self, arm: Arm, problem: BlocksProblem, ask: Asker) -> Node[State, Action]:
        rap, mcts, start = self.config.rap, self.config.mcts, frozenset(problem.start)
        depth = rap.depth or len(problem.reference or ()) or STEPS_PER_BLOCK * len(problem.blocks)
        if arm.agent == "rap":
            domain = Blocks(problem, 0 if rap.simulator else self.samples)
            return await self.rap(domain, start, ask, depth)
        domain = Blocks(problem, 0)
        iterations = rap.iterations if arm.same_budget else mcts.simulations
        exploration = rap.exploration if arm.same_budget else mcts.exploration
        world = RewardedWorld(domain, ask, ["task"], None)
        return await search(
            world, domain.arrival(start), iterations, depth, exploration, self.backup
        )


def _keep_only(root: Node[State, Action], path: list[Node[State, Action]]) -> None:
    """The plan and the alternatives to each of its steps: a thousand rollouts cannot be drawn."""
    for parent, taken in zip([root, *path], path, strict=False):
        for child in parent.children or ():
            if child is not taken:
                child.children = None
