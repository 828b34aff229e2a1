"""`suite=gsm8k`: RAP on word problems."""

from outplay.agents.reasoning.gsm8k import SubQuestions, last_answer, solve_in_one_go
from outplay.agents.tree_search import aggregate, best_path, tree_record
from outplay.episodes.transcripts import Record
from outplay.errors import require
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.reasoning.benchmark import Arm
from outplay.evaluation.reasoning.searched import CHAINS, Searched
from outplay.llm.asker import Asker
from outplay.tasks.gsm8k.problems import WordProblem, read_word_problems

SUB_QUESTIONS = 4
DEPTH = 6


class WordProblems(Searched[WordProblem]):
    agents = ("rap", "cot", "sc_cot")
    baselines = CHAINS
    paper_rewards = ("self_evaluation", "confidence")

    def __init__(self, config: EvalConfig) -> None:
        require(not config.rap.simulator, "suite=gsm8k has no true simulator for rap.simulator")
        require("task" not in (config.rap.rewards or ()), "suite=gsm8k has no task reward")
        super().__init__(config, config.problems or "gsm8k", read_word_problems)

    def aids(self, arm: Arm) -> list[str]:
        return []

    async def solve(self, arm: Arm, problem: WordProblem, ask: Asker, budget: int) -> Record:
        question, rap = problem.question, self.config.rap
        record: Record = {"title": question, "problem": question, "expected": problem.answer}
        if arm.agent == "rap":
            depth = rap.depth or DEPTH
            domain = SubQuestions(question, rap.actions or SUB_QUESTIONS, self.samples, depth)
            root = await self.rap(domain, (), ask, depth)
            ending = best_path(root)[-1].prediction
            answer = last_answer(ending.state) if ending else None
            if rap.aggregate:
                record["otherwise"] = {"best path": answer == problem.answer}
                answer = aggregate(root, last_answer)
            path = best_path(root, lambda state: last_answer(state) == answer)
            record["selected_actions"] = [node.proposal.text for node in path if node.proposal]
            record["tree"] = tree_record(root)
        else:
            answer = await self.chains(arm, lambda ask: solve_in_one_go(ask, question), ask, budget)
        return record | {"answer": answer or "", "success": answer == problem.answer}
