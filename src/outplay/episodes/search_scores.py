"""A model answers test questions by searching, and its answers become figures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

from outplay.agents.search.agent import SearchAgent
from outplay.agents.search.config import Rules, SearchConfig
from outplay.agents.search.models import Named
from outplay.agents.search.prompt import CLOSED_BOOK, SEARCH
from outplay.episodes.cost import (
    Cost,
    compute_refusal_metrics,
    cost_figures,
    episode_cost,
    list_engine_aids,
)
from outplay.episodes.searching import run_searches
from outplay.episodes.transcripts import Record
from outplay.llm.asker import Asker
from outplay.llm.types import supports_grammar
from outplay.seeds import derive_seed
from outplay.solvers.fallback import is_mostly_fallback
from outplay.solvers.intervals import bounded_mean, estimate_paired_difference, rate
from outplay.storage.results import BEFORE, Estimate, Row
from outplay.storage.run import Run
from outplay.tasks.qa.library import Library
from outplay.tasks.qa.questions import Question
from outplay.tasks.qa.scoring import ALL_OR_NOTHING, exact_match, f1, normalise

SCORES = ("f1", "exact_match", "judged_accuracy")  # whose paired differences are reported
MOSTLY_FALLBACK = "mostly fallback actions"  # an aid


class Marks(NamedTuple):
    measures: dict[str, float]  # each from 0 to 1; a question may lack some
    answers: dict[str, str]  # after the draft and after each check
    searches: int
    cost: Cost

    @property
    def answer(self) -> str:
        return list(self.answers.values())[-1]


REFUSED = Marks({}, {}, 0, episode_cost(()))  # of a question that a server refused


class Arm(NamedTuple):
    """One model's pass over the questions."""

    model: Named
    role: str | None = None  # "before" or "generation N"; None is the model that was asked for
    flow: str = SEARCH

    @property
    def variant(self) -> str | None:
        return ", ".join(filter(None, ("baseline" * (self.flow != SEARCH), self.role))) or None

    @property
    def name(self) -> str:
        return " ".join(filter(None, (self.flow * (self.flow != SEARCH), self.role)))


@dataclass(frozen=True)
class Test:
    task: str
    questions: Sequence[Question]
    library: Library
    rules: Rules
    search: SearchConfig
    seed: int
    max_tokens: int | None = None

    def transcript(self, arm: Arm) -> str:
        return "-".join([self.task, arm.flow, *(arm.role or "").split()])

    def take(self, run: Run, arm: Arm) -> list[Marks]:
        """Every arm has the same rules and the same luck."""
        rules = replace(self.rules, taught=arm.flow == SEARCH and arm.model.is_taught)
        library = None if arm.flow == CLOSED_BOOK else self.library
        samples, window = self.search.samples, self.search.window
        agent = SearchAgent(rules, library, arm.flow, samples, self.max_tokens, window)
        served = arm.model.serve()
        ask = Asker(served.chat, derive_seed(self.seed, "qa"), self.search.temperature, 0)
        texts = [question.text for question in self.questions]
        name = self.transcript(arm)
        results = run_searches(run, name, texts, agent, served, ask, self._marked, _marks)
        return [marks or REFUSED for marks in results]

    def _marked(self, episode: int, record: Record) -> Record:
        golds, answer = self.questions[episode].answers, record["answer"]
        record |= {"task": self.task, "success": None}
        if measures := accuracy(answer, golds):
            record |= {"expected": " | ".join(golds), "success": bool(measures["exact_match"])}
            record |= {"score": measures["f1"], "bounds": [0, 1]}
        return record | {"measures": measures | conduct(record)}

    def rows(self, arm: Arm, marks: Sequence[Marks]) -> Iterator[Row]:
        total_count, marks = len(marks), [each for each in marks if each.answers]
        row = partial(self.row, arm, variant=arm.variant, aids=_list_aids(marks))
        for metric in dict.fromkeys(name for each in marks for name in each.measures):
            known = [each.measures[metric] for each in marks if metric in each.measures]
            yield row(metric, estimate=mean(known))
        searches = rate([each.searches for each in marks], [1] * len(marks), range(len(marks)))
        yield row("searches_per_problem", estimate=searches)
        for metric, estimate in (
            *cost_figures([each.cost for each in marks], "problem"),
            *compute_refusal_metrics(len(marks), total_count - len(marks)),
        ):
            yield row(metric, estimate=estimate)

    def gains(
        self, arm: Arm, own: Sequence[Marks], rival: str, other: Sequence[Marks]
    ) -> Iterator[Row]:
        """Paired by question."""
        row = partial(self.row, arm, variant=f"over {rival}", aids=_list_aids(own))
        for metric in SCORES:
            pairs = [(a.measures, b.measures) for a, b in zip(own, other, strict=True)]
            pairs = [(a, b) for a, b in pairs if metric in a and metric in b]
            if not pairs:
                continue
            scores = [(a[metric], b[metric]) for a, b in pairs]
            yield row(f"{metric}_gain", estimate=_estimate_gain(scores))
            if (metric, rival) == ("f1", BEFORE):
                # All of a question's gain is put down to the format if either side broke it.
                broke = [min(a["well_formed_rate"], b["well_formed_rate"]) < 1 for a, b in pairs]
                part = [(a * flag, b * flag) for (a, b), flag in zip(scores, broke, strict=True)]
                yield row("f1_gain_from_format", estimate=_estimate_gain(part))

    def row(
        self,
        arm: Arm,
        metric: str,
        variant: str | None,
        estimate: Estimate,
        aids: Sequence[str] = (),
    ) -> Row:
        server = arm.model.server
        is_constrained = self.rules.constrained and (
            server is None or supports_grammar(server.chat)
        )
        return Row(
            suite="qa",
            task=self.task,
            agent=arm.flow,
            model=arm.model.label,
            metric=metric,
            decoding="legal" if is_constrained else "free",
            variant=variant,
            temperature=self.search.temperature,
            aids=", ".join(aids) or None,
            **estimate._asdict(),
        )


def accuracy(answer: str, golds: Sequence[str]) -> dict[str, float]:
    if not golds:
        return {}
    return {"f1": f1(answer, golds), "exact_match": float(exact_match(answer, golds))}


def conduct(record: Record) -> dict[str, float]:
    """What can be measured with no gold answer."""
    steps, links = record["steps"], record["links"]
    measures = {"well_formed_rate": sum(step["well_formed"] for step in steps) / len(steps)}
    if cited := [str(link) for step in steps for link in step["cited"]]:
        measures["citation_validity"] = sum(link in links for link in cited) / len(cited)
    words = normalise(record["answer"]).split()
    if links and words and " ".join(words) not in ALL_OR_NOTHING:
        sources = (links[link] for link in map(str, record["cited"]) if link in links)
        backing = set(normalise(" ".join(f"{s['title']} {s['text']}" for s in sources)).split())
        measures["citation_support"] = sum(word in backing for word in words) / len(words)
    return measures


def mean(scores: Sequence[float]) -> Estimate:
    return bounded_mean(scores, range(len(scores)), 0, 1)


def _estimate_gain(pairs: Sequence[tuple[float, float]]) -> Estimate:
    scores, reference_scores = zip(*pairs, strict=True)
    return estimate_paired_difference(scores, reference_scores, range(len(pairs)), 0, 1)


def _list_aids(marks: Sequence[Marks]) -> list[str]:
    """A malformed step is replaced by a fixed action, which the scores then partly measure."""
    well_formed_rate = fmean(each.measures["well_formed_rate"] for each in marks if each.answers)
    is_fallback = is_mostly_fallback(1 - well_formed_rate)
    return list_engine_aids([each.cost for each in marks]) + [MOSTLY_FALLBACK] * is_fallback


def _marks(record: Record) -> Marks:
    cost = episode_cost(record["calls"])
    return Marks(record["measures"], record["answers"], record["searches"], cost)
