"""The search agent of "ReST meets ReAct": decide, summarise, draft, and check twice."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from outplay.agents.reasoning.prompting import first_line
from outplay.agents.search import forms
from outplay.agents.search.actions import Action, parse
from outplay.agents.search.config import Rules
from outplay.agents.search.program import Program, shown
from outplay.agents.search.prompt import RETRIEVAL, SEARCH, conversation
from outplay.llm.asker import Asker
from outplay.llm.token_limits import get_default_token_limit
from outplay.llm.types import Call, Tokens, supports_grammar
from outplay.tasks.qa.library import Library
from outplay.tasks.qa.snippets import snippet

TURN_TOKENS = 16  # that a chat template puts around a request and its reply


@dataclass(frozen=True)
class Candidate:
    text: str
    action: Action | None  # None if it is malformed, or repeats a search
    perplexity: float | None
    ids: Tokens | None  # as sampled, if they spell the whole of `text`
    votes: int = 1
    is_truncated: bool = False


@dataclass(frozen=True)
class Step:
    kind: str
    request: str
    action: Action  # what the trajectory went on with
    candidates: list[Candidate]  # distinct; usable ones first, from the lowest perplexity up

    @property
    def is_well_formed(self) -> bool:
        return self.candidates[0].action is not None


@dataclass
class Trajectory:
    program: Program
    steps: list[Step] = field(default_factory=list)
    answers: dict[str, Action] = field(default_factory=dict)  # after the draft and each check
    tokens: int = 0  # of the program so far, as the model counts them


@dataclass(frozen=True)
class SearchAgent:
    """It is given a question's text alone, so no gold answer can reach it."""

    rules: Rules
    library: Library | None
    flow: str = SEARCH
    samples: int = 1
    max_tokens: int | None = None
    window: int | None = None  # tokens; results and steps that might not fit are left out
    # The calls that a step is held to. Where it gives none, the step has its usual grammar.
    guide: Callable[[str, Program], Sequence[Action]] | None = None

    async def answer(self, question: str, ask: Asker) -> Trajectory:
        program = Program(" ".join(question.split()), self.rules)
        start = conversation(self.rules, self.flow, (), "")
        trajectory = Trajectory(program, tokens=sum(len(m.content) // 3 + 4 for m in start))
        if self.flow == RETRIEVAL:
            await self._search(trajectory, program.question)
        while self.flow == SEARCH and program.searches_left and self._room(trajectory) > 0:
            decision = await self._step("decide", trajectory, ask)
            if decision.name == "stop":
                break
            await self._search(trajectory, decision.text)
            if program.latest:
                await self._step("summarise", trajectory, ask)
        answer = trajectory.answers["draft"] = await self._step("draft", trajectory, ask)
        for check in self.rules.checks if self.flow == SEARCH else ():
            if self._room(trajectory, (check,)) > 0:
                verdict = await self._step(check, trajectory, ask)
                answer = answer if verdict.name == "keep" else verdict
            trajectory.answers[check] = answer
        return trajectory

    async def _search(self, trajectory: Trajectory, query: str) -> None:
        assert self.library is not None
        program, hits = trajectory.program, []
        room = self._room(trajectory, ("summarise", "draft"))
        for hit in await self.library.find(query, self.rules.results):
            hit = hit._replace(text=snippet(hit.text, program.question, self.rules.snippet_words))
            room -= _most_tokens(shown(hit))
            if room > 0:
                hits.append(hit)
        program.show(query, hits)

    def _room(
        self, trajectory: Trajectory, steps: tuple[str, ...] = ("decide", "summarise", "draft")
    ) -> float:
        """The tokens that are sure to be left after these steps."""
        if self.window is None:
            return math.inf
        program = trajectory.program
        asked = sum(_most_tokens(program.request(step)) for step in steps)
        replied = sum(self._reply_tokens(step, program) for step in steps)
        return self.window - trajectory.tokens - asked - replied

    def _reply_tokens(self, step: str, program: Program) -> int:
        return self.max_tokens or forms.reply_tokens(step, program)

    async def _step(self, kind: str, trajectory: Trajectory, ask: Asker) -> Action:
        program = trajectory.program
        request = program.request(kind)
        only = self.guide(kind, program) if self.guide else ()
        token_limit = self._reply_tokens(kind, program)
        if not (self.max_tokens or (self.rules.constrained and supports_grammar(ask.chat))):
            token_limit = max(token_limit, get_default_token_limit(ask.chat, reasons=False))
        call = await ask.at(len(trajectory.steps) + 1, kind).propose(
            conversation(self.rules, self.flow, program.turns, request),
            self.samples,
            token_limit,
            forms.grammar(kind, program, only) if self.rules.constrained else None,
        )
        candidates = _candidates(call, kind, program)
        best = candidates[0]
        action = best.action or _stand_in(kind, program, "" if best.is_truncated else best.text)
        trajectory.steps.append(Step(kind, request, action, candidates))
        program.add(kind, action)
        trajectory.tokens = call.prompt_tokens + _most_tokens(action.source)
        return action


def _most_tokens(text: str) -> int:
    """A generous guess, since a server's tokenizer is not at hand."""
    return len(text.encode()) // 2 + TURN_TOKENS


def _candidates(call: Call, kind: str, program: Program) -> list[Candidate]:
    distinct: dict[str, Candidate] = {}
    for index, reply in enumerate(call.list_replies()):
        # Only a complete call at the start of the reply parses, so truncation cannot change it.
        action = parse(reply.text, kind)
        text = action.source if action else reply.text
        if text in distinct:
            distinct[text] = replace(distinct[text], votes=distinct[text].votes + 1)
            continue
        sampled = call.completions[index] if call.completions else None
        is_verbatim = reply.text == text and not reply.reasoning
        distinct[text] = Candidate(
            text,
            None if action is None or program.is_repeat(action) else action,
            call.perplexities[index] if call.perplexities else None,
            sampled.tokens if sampled and sampled.finished and is_verbatim else None,
            is_truncated=reply.is_truncated,
        )
    # Where a server gives no log-probabilities, the commonest reply is the likeliest.
    return sorted(distinct.values(), key=lambda c: (not c.action, c.perplexity or 0, -c.votes))


def _stand_in(kind: str, program: Program, reply: str) -> Action:
    """What a step does when no sample of it can be used."""
    if kind == "decide":
        return Action("stop") if program.queries else Action("search", program.question)
    if kind in ("summarise", "draft"):
        prose = " ".join(reply.split()) if program.rules.long_answers else first_line(reply)
        return Action("note" if kind == "summarise" else "answer", prose)
    return Action("keep")
