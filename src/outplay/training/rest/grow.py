"""Grow: several samples a step, of which the one with the lowest perplexity goes on."""

from dataclasses import replace

from outplay.agents.search.agent import SearchAgent
from outplay.agents.search.config import Rules
from outplay.agents.search.models import Named
from outplay.agents.search.prompt import SEARCH
from outplay.episodes.cost import episode_cost
from outplay.episodes.search_scores import conduct
from outplay.episodes.searching import run_searches
from outplay.episodes.transcripts import Record
from outplay.llm.asker import Asker
from outplay.llm.chat import ChatFormat
from outplay.llm.engine import LocalEngine
from outplay.seeds import derive_seed
from outplay.storage.run import Run
from outplay.tasks.entries import digest
from outplay.tasks.qa.config import SERVICES
from outplay.training.rest.config import RestConfig
from outplay.training.rest.overlap import promising
from outplay.training.rest.syllabus import Syllabus


def grow(
    run: Run, config: RestConfig, generation: int, grower: Named, rules: Rules, syllabus: Syllabus
) -> list[Record]:
    questions = syllabus.generation(generation, config.grow_questions)
    samples, temperature = config.grow_sampling
    rules = replace(rules, taught=grower.is_taught)
    limits = (config.max_new_tokens, config.search.window)
    guide = promising if config.is_guided and rules.quote else None
    agent = SearchAgent(rules, syllabus.library, SEARCH, samples, *limits, guide)
    served = grower.serve()
    ask = Asker(served.chat, derive_seed(config.seed, "grow", generation), temperature, 0)
    is_local = isinstance(served.chat, LocalEngine)
    vocabulary = isinstance(served.chat, LocalEngine) and vocabulary_of(served.chat.model.chat)

    def describe(_episode: int, record: Record) -> Record:
        # The steps hold all that the calls do, but for the examples that each prompt repeats.
        cost = episode_cost(record.pop("calls"))
        measures = conduct(record) | {"searches": record["searches"], "tokens": cost.tokens}
        facts = {"grower": grower.label, "vocabulary": vocabulary or None, "measures": measures}
        return record | facts | {"success": None}

    repeated = [question for question in questions for _ in range(config.grow.trajectories)]
    is_free = is_local and config.corpus not in SERVICES
    paced = replace(run, whole_blocks=run.whole_blocks and is_free)
    grown = run_searches(paced, f"grow-{generation}", repeated, agent, served, ask, describe, dict)
    return [record for record in grown if record is not None]  # a server may refuse a question


def vocabulary_of(chat: ChatFormat) -> str:
    """Alike for two models just where one's token ids mean the same to the other."""
    return digest([*sorted(chat.tokenizer.get_vocab().items()), chat.stop])
