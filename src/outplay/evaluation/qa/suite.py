"""`suite=qa agent=search`: the agent, its earlier generations, its baselines and its ablation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from outplay.agents.search.models import Named
from outplay.agents.search.prompt import CLOSED_BOOK, RETRIEVAL, SEARCH
from outplay.episodes.search_scores import SCORES, Arm, Marks, Test, accuracy
from outplay.errors import require, require_choice
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.qa import seen
from outplay.evaluation.qa.judge import format_transcript_name, judge_answers
from outplay.evaluation.reasoning.qa import Questions
from outplay.evaluation.reasoning.suite import ReasoningSuite
from outplay.storage.checkpoints import (
    MANIFEST,
    START,
    START_FINGERPRINT,
    Checkpoint,
    checkpoint_path,
)
from outplay.storage.identity import identify_data
from outplay.storage.results import BEFORE, Row
from outplay.storage.run import Run
from outplay.tasks.entries import digest, source_name
from outplay.tasks.qa.library import open_library
from outplay.tasks.qa.questions import ENCYCLOPEDIA, read_questions

# An ablation's name, by the last step that it keeps.
ABLATIONS = {"draft": "no checks", "relevance": "no grounding check"}
Verdicts = list[dict[str, bool]]


def open_suite(config: EvalConfig) -> "SearchSuite | ReasoningSuite":
    require_choice("agent for suite=qa", config.agent, (*Questions.agents, SEARCH))
    return SearchSuite(config) if config.agent == SEARCH else ReasoningSuite(config)


class SearchSuite:
    changeable = (*ReasoningSuite.changeable, "judge", "web", "seen_questions")

    def __init__(self, config: EvalConfig) -> None:
        require(not (config.questions and config.problems), "give questions or problems, not both")
        require(
            (config.actor, config.evaluator, config.context) == (None, None, "none"),
            "actor, evaluator and context are not settings of agent=search",
        )
        config.web.validate(config.corpus)
        source = config.questions or config.problems or ENCYCLOPEDIA
        everything = read_questions(source, need_answers=False)
        questions, self._has_seen = seen.screen(everything, config)
        model = Named.find(config.model, config.checkpoint, config.search.taught)
        model, judge = model.adapt_to_run(config.run_dir), config.judge
        self._judge = Named.find(judge, judge.checkpoint) if judge.is_given else None
        self._arms = [Arm(model), *(_rivals(model) if config.compare else ())]
        # Of all the questions, so that `limit` does not change what a search finds.
        library = open_library(config.corpus, everything, config.index_dir, config.web)
        self._test = Test(
            source_name(source),
            questions[: config.limit],
            library,
            config.search.rules(model.trained_rules, config.decoding),
            replace(config.search, temperature=config.temperature),
            config.seed,
            config.max_new_tokens,
        )
        require(
            config.search.temperature in (0, config.temperature),
            "search.temperature and temperature disagree",
        )
        self.identity: dict[str, Any] = {
            "evaluated": model.identity,
            "task": self._test.task,
            "data": digest(questions),
            "passages": identify_data(library.identity, library.legacy_identity),
        }
        if self._judge is not None:
            self.identity["judge"] = [self._judge.identity]

    def play_share(self, run: Run) -> None:
        for arm in self._arms:
            self._test.take(run, arm)

    def rows(self, run: Run) -> Iterator[Row]:
        for row in self._rows(run):
            has_seen = self._has_seen and BEFORE not in (row.variant or "").split(", ")
            aids = ", ".join(filter(None, (row.aids, seen.AID)))
            yield replace(row, aids=aids) if has_seen else row

    def _rows(self, run: Run) -> Iterator[Row]:
        test, headline = self._test, self._arms[0]
        taken = [test.take(run, arm) for arm in self._arms]
        verdicts = self._verdicts(run, taken)
        own = self._scored(taken[0], verdicts[0])
        for arm, marks, its_verdicts in zip(self._arms, taken, verdicts, strict=True):
            scored = self._scored(marks, its_verdicts)
            yield from test.rows(arm, scored)
            if arm is not headline:
                yield from test.gains(headline, own, arm.name, scored)
        # A check only revises the answer, so the answer before it is the ablation's, exactly.
        for step in list(next((each.answers for each in own if each.answers), {}))[:-1]:
            ablated, name = self._scored(taken[0], verdicts[0], step), ABLATIONS[step]
            rows = (row for row in test.rows(headline, ablated) if row.metric in SCORES)
            yield from (replace(row, variant=name) for row in rows)
            yield from test.gains(headline, own, name, ablated)

    def _verdicts(self, run: Run, taken: Sequence[Sequence[Marks]]) -> list[Verdicts]:
        test = self._test
        if self._judge is None:
            return [[{}] * len(test.questions)] * len(taken)
        judge, config = self._judge.serve(), self._judge.config
        names = [format_transcript_name(test.transcript(arm), judge, config) for arm in self._arms]
        return [
            judge_answers(run, name, judge, test.questions, marks)
            for name, marks in zip(names, taken, strict=True)
        ]

    def _scored(
        self, marks: Sequence[Marks], verdicts: Verdicts, step: str | None = None
    ) -> list[Marks]:
        """With the scores of the answer that stood after `step`, or at the end."""
        scored = []
        for question, each, verdict in zip(self._test.questions, marks, verdicts, strict=True):
            if not each.answers:  # the server refused this question
                scored.append(each)
                continue
            answer = each.answers[step] if step else each.answer
            judged = {"judged_accuracy": float(verdict[answer])} if verdict else {}
            measures = each.measures | accuracy(answer, question.answers) | judged
            scored.append(each._replace(measures=measures))
        return scored


def _rivals(model: Named) -> Iterator[Arm]:
    """For a ReST checkpoint: where its run began, and the generations before it."""
    checkpoint, roles = model.checkpoint, [Arm(model)]
    if checkpoint is not None and START in checkpoint.trainer:
        if start := _find_start(model, checkpoint):
            roles.append(Arm(replace(start, inherits_rules=model.inherits_rules), BEFORE))
        yield from roles[1:]
        for number in range(1, checkpoint.step):
            path = checkpoint_path(checkpoint.path.parents[1], number)
            if path.parent == checkpoint.path.parent and path.exists():
                yield Arm(Named.find(model.config, str(path)), f"generation {number}")
    yield from (arm._replace(flow=flow) for flow in (RETRIEVAL, CLOSED_BOOK) for arm in roles)


def _find_start(model: Named, checkpoint: Checkpoint) -> Named | None:
    """Return the model that a ReST run began from, unless it is gone or has been replaced."""
    from outplay.llm.sources import find_model

    recorded = checkpoint.trainer[START]
    if recorded == checkpoint.base_model:
        base = find_model(model.config.name, model.label).base
        locations = [base] if Path(base).exists() or not Path(base).is_absolute() else []
    else:
        locations = checkpoint.locate_model(recorded)
    for location in locations:
        if Path(location, MANIFEST).exists():
            start = Named.find(model.config, location)
        else:
            start = Named.find(replace(model.config, name=location), None)
        if checkpoint.trainer.get(START_FINGERPRINT) in (None, start.identity.fingerprint):
            return start
    return None
