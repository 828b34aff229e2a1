"""Which questions are grown, and which are held out. No gold answer has a say in either."""

from dataclasses import dataclass
from itertools import cycle, islice

from outplay import display
from outplay.errors import require
from outplay.seeds import derive_seed
from outplay.tasks.entries import source_name
from outplay.tasks.qa.library import Library, open_library
from outplay.tasks.qa.questions import (
    ENCYCLOPEDIA,
    Question,
    compute_question_key,
    fingerprint,
    is_known_question,
    read_questions,
)
from outplay.training.rest.config import RestConfig

HELD_OUT_SHARE = 0.2  # at most


@dataclass(frozen=True)
class Syllabus:
    training: list[str]  # the questions' text, and nothing else of them
    library: Library
    task: str
    test: list[Question]
    test_library: Library

    def generation(self, number: int, sizes: list[int]) -> list[str]:
        """The last size stands for every later generation, and none for all the questions."""
        count = len(self.training)
        padded = (sizes + (sizes[-1:] or [count]) * number)[:number]
        *earlier, size = (min(size, count) for size in padded)
        return list(islice(cycle(self.training), sum(earlier), sum(earlier) + size))


def read_syllabus(config: RestConfig, seen: set[str]) -> Syllabus:
    """`seen` has the keys of what the starting checkpoint was trained on."""

    def shuffled(questions: dict[str, Question]) -> list[tuple[str, Question]]:
        return sorted(
            questions.items(), key=lambda pair: derive_seed(config.seed, fingerprint(pair[1].text))
        )

    pool: dict[str, Question] = {}
    for source in config.sources:
        found = _distinct(read_questions(source, need_answers=False, training=True))
        pool |= dict(shuffled(found)[: config.per_set])
    everything = list(pool.values())
    # Another order than the draw's, which a large set's questions would lead.
    pool = dict(
        sorted(
            pool.items(),
            key=lambda pair: derive_seed(config.seed, "mix", fingerprint(pair[1].text)),
        )
    )

    named = config.test_questions or (ENCYCLOPEDIA if config.is_demo else None)
    if named:
        given = read_questions(named, need_answers=False)
        tests = _distinct(given)
        if shared := sum(pool.pop(key, None) is not None for key in tests):
            display.say(f"{shared} training questions are also in {named}, and are left out.")
        unseen = [each for each in tests.values() if not is_known_question(each.text, seen)]
        if known := len(tests) - len(unseen):
            display.say(f"The checkpoint was trained on {known} of {named}; they are not asked.")
        test = unseen[: config.test_size]
    else:
        given, size = [], min(config.test_size, int(HELD_OUT_SHARE * len(pool)))
        unseen_keys = [key for key in pool if not is_known_question(pool[key].text, seen)]
        test = [pool.pop(key) for key in unseen_keys[:size]]
    require(pool, f"no training question is left: all of them are also in {named}")

    library = test_library = open_library(config.corpus, everything, config.index_dir, config.web)
    if config.test_corpus or (not config.corpus and any(q.paragraphs for q in given)):
        test_library = open_library(config.test_corpus, given, config.index_dir, config.web)
    task = source_name(named) if named else "held_out"
    return Syllabus([q.text for q in pool.values()], library, task, test, test_library)


def _distinct(questions: list[Question]) -> dict[str, Question]:
    distinct: dict[str, Question] = {}
    for question in questions:
        distinct.setdefault(compute_question_key(question.text), question)
    return distinct
