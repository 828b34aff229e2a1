"""The search agent's episodes, for growing and for testing alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from outplay.agents.search.agent import SearchAgent, Step, Trajectory
from outplay.agents.search.prompt import SEARCH, conversation
from outplay.episodes.transcripts import BLOCK, Record, call_records, run_episodes
from outplay.event_loop import run_coroutine
from outplay.llm.asker import Asker
from outplay.llm.serving import Served
from outplay.seeds import derive_seed
from outplay.storage.run import Run
from outplay.tasks.qa.snippets import snippet

if TYPE_CHECKING:
    from outplay.llm.engine import LocalEngine

PLAIN_BLOCK = 64
CHARACTERS_A_TOKEN = 3.5
USUAL_SEARCHES = 2
# Beside the results: the tokens of a trajectory's own lines, and of each further sample's.
OWN_TOKENS, SAMPLE_TOKENS = 250, 20


def run_searches(
    run: Run,
    name: str,
    questions: Sequence[str],
    agent: SearchAgent,
    served: Served,
    ask: Asker,
    describe: Callable[[int, Record], Record],
    summarise: Callable[[Record], Any],
) -> list[Any]:
    """`describe` is given an episode's number and its finished record, and returns what to save.

    The summary of an episode that a server refused is None.
    """
    if served.is_local and agent.window is None:
        agent = replace(agent, window=cast("LocalEngine", served.chat).context_window)

    async def play(episode: int) -> Record:
        own = replace(ask, seed=derive_seed(ask.seed, episode), calls=[])
        trajectory = await agent.answer(questions[episode], own)
        record = {"agent": agent.flow, "title": questions[episode], "problem": questions[episode]}
        return describe(episode, record | _record(trajectory) | {"calls": call_records(own.calls)})

    block = _block(agent, served, questions[0])
    return run_episodes(run, name, range(len(questions)), play, summarise, block, skip_refused=True)


def _block(agent: SearchAgent, served: Served, question: str) -> int:
    """As many trajectories as the prefix cache holds at once: with more, none would stay in it."""
    if not served.cache_tokens:
        return PLAIN_BLOCK
    rules = agent.rules
    hits = run_coroutine(agent.library.find(question, rules.results)) if agent.library else []
    results = sum(len(snippet(hit.text, question, rules.snippet_words)) for hit in hits)
    results *= min(rules.budget, USUAL_SEARCHES) if agent.flow == SEARCH else 1
    fixed = sum(len(message.content) + 20 for message in conversation(rules, agent.flow, (), ""))
    each = results / CHARACTERS_A_TOKEN + OWN_TOKENS + SAMPLE_TOKENS * agent.samples
    fits = int((served.cache_tokens - fixed / CHARACTERS_A_TOKEN) / each)
    # A power of two, so that a little more free memory does not change the batches of a resume.
    return min(1 << max(fits, 1).bit_length() - 1, BLOCK)


def _record(trajectory: Trajectory) -> Record:
    program, final = trajectory.program, list(trajectory.answers.values())[-1]
    return {
        "answer": final.text,
        "cited": final.links,
        "answers": {step: answer.text for step, answer in trajectory.answers.items()},
        "searches": len(program.queries),
        "links": {str(link): hit._asdict() for link, hit in program.links.items()},
        "steps": [_step_record(step) for step in trajectory.steps],
    }


def _step_record(step: Step) -> Record:
    candidates = [
        {
            "text": candidate.text,
            "usable": candidate.action is not None,
            "votes": candidate.votes,
            "perplexity": candidate.perplexity and round(candidate.perplexity, 3),
            "reply_ids": candidate.ids,
        }
        for candidate in step.candidates
    ]
    return {
        "kind": step.kind,
        "request": step.request,
        "reply": step.action.source,
        "cited": step.action.links,
        "well_formed": step.is_well_formed,
        "candidates": candidates,
    }
