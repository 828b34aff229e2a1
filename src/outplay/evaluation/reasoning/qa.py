"""`suite=qa`: Reflexion on multi-hop questions."""

from outplay.agents.reasoning.prompting import approves
from outplay.agents.reasoning.qa import Answered, answer_by_search, answer_by_thought
from outplay.agents.reflection import Advice, Attempt
from outplay.episodes.transcripts import Record
from outplay.errors import require
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.qa import seen
from outplay.evaluation.reasoning.benchmark import Arm
from outplay.evaluation.reasoning.retried import (
    RETRYING,
    Defaults,
    Retried,
    constrained_share,
    false_accepts,
    trial_records,
)
from outplay.llm.asker import Asker
from outplay.storage.identity import identify_data
from outplay.tasks.qa.library import LocalLibrary
from outplay.tasks.qa.questions import Passage, Question, read_questions
from outplay.tasks.qa.scoring import exact_match, f1, normalise

STEPS = 6
SHORT_ANSWER = 8  # words


class Questions(Retried[Question]):
    agents = (*RETRYING, "react", "cot")
    paper = Defaults(trials=3, memory=3, evaluator="environment")

    def __init__(self, config: EvalConfig) -> None:
        require(not (config.questions and config.problems), "give questions or problems, not both")
        actor = (config.actor or "react") if config.agent in RETRYING else config.agent
        require(config.actor in (None, actor), f"actor={config.actor} contradicts agent={actor}")
        require(actor == "react" or not config.corpus, "corpus is for actor=react, which searches")
        require(actor == "cot" or config.context == "none", "context is for actor=cot")
        super().__init__(config, config.questions or config.problems or "hotpotqa", read_questions)
        require(
            config.context == "none" or all(map(self._context, self.problems)),
            f"context={config.context} needs such paragraphs with every question of {self.task}",
        )
        self._index = None
        if actor == "react":
            # Of all the questions, so that `limit` does not change what a search finds.
            library = LocalLibrary(config.corpus, self.problems, config.index_dir)
            self._index = library.index
            self.identity["passages"] = identify_data(library.identity, library.legacy_identity)
        self.problems, self._has_seen = seen.screen(list(self.problems), config)

    def aids(self, arm: Arm) -> list[str]:
        aids = {
            "gold answer between trials": self.trials > 1 and self.evaluator == "environment",
            "gold paragraphs": self.config.context == "supporting",
            seen.AID: self._has_seen,
        }
        return [aid for aid, is_given in aids.items() if is_given]

    async def solve(self, arm: Arm, problem: Question, ask: Asker, budget: int) -> Record:
        task, constrain = f"Question: {problem.text}", self.decoding == "legal"

        async def act(ask: Asker, advice: Advice) -> Attempt[Answered]:
            if self._index is None:
                context = self._context(problem)
                given = await answer_by_thought(ask, problem.text, advice, context, constrain)
            else:
                steps = self.config.react.steps or STEPS
                given = await answer_by_search(
                    ask, problem.text, advice, self._index, steps, constrain
                )
            fault = await self._fault(ask, problem, given)
            return Attempt(given, given.transcript, fault or "The answer stands.", not fault)

        attempts = await self.attempts(arm, ask, task, act)
        answer = attempts[-1].result.answer
        answers = [attempt.result.answer for attempt in attempts]
        correct = [bool(each) and exact_match(each, problem.answers) for each in answers]
        measures = {"exact_match": float(correct[-1]), "f1": f1(answer, problem.answers)}
        if self.evaluator != "environment":
            measures |= false_accepts(attempts, correct)
        if self._index and constrain:
            measures |= constrained_share([step for a in attempts for step in a.result.steps])
        return {
            "title": problem.text,
            "problem": problem.text,
            "answer": answer,
            "expected": " | ".join(problem.answers),
            "measures": measures,
            **trial_records(attempts, correct),
        }

    async def _fault(self, ask: Asker, problem: Question, given: Answered) -> str | None:
        """Only the environment evaluator reads the gold answer, and it says only right or wrong."""
        answer = normalise(given.answer)
        if not given.answer:
            return "You gave no answer."
        if self.evaluator == "environment":
            return None if exact_match(answer, problem.answers) else "The answer was wrong."
        if self.evaluator == "llm":
            task, question = f"Question: {problem.text}", "Is the answer right?"
            is_right = await approves(ask, task, given.transcript, question)
            return None if is_right else "On a second look, the answer seems wrong."
        if len(answer.split()) > SHORT_ANSWER:
            return "The answer was too long."
        was_read = f" {answer} " in f" {normalise(given.evidence)} "
        is_closed_book = self._index is None and not given.evidence
        is_supported = was_read or is_closed_book or answer in ("yes", "no")
        return None if is_supported else "The answer is nowhere in what you read."

    def _context(self, question: Question) -> tuple[Passage, ...]:
        shown = {"none": (), "supporting": question.supporting, "all": question.paragraphs}
        return shown[self.config.context]
