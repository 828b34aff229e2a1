"""Where an agent searches: a corpus, the questions' own paragraphs, Wikipedia or the web."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Protocol

from outplay.errors import require
from outplay.tasks.qa.config import SERVICES, WebConfig
from outplay.tasks.qa.corpus import Corpus
from outplay.tasks.qa.questions import Question
from outplay.tasks.qa.search import SearchIndex


class Hit(NamedTuple):
    title: str
    text: str
    url: str = ""


class Library(Protocol):
    identity: str  # stands for what can be found in it
    legacy_identity: str  # the same, as Outplay 0.1 stored it in a run's manifest

    async def find(self, query: str, count: int) -> list[Hit]: ...


class LocalLibrary:
    def __init__(self, corpus: str | None, questions: Iterable[Question], index_dir: str) -> None:
        if corpus:
            found = Corpus(corpus)
            self.index, self.identity = SearchIndex.on_disk(found, Path(index_dir)), found.digest
            self.legacy_identity = found.legacy_digest
            return
        passages = dict.fromkeys(p for question in questions for p in question.paragraphs)
        require(
            passages,
            "these questions come with no paragraphs to search; give corpus=PATH, "
            f"or with agent=search corpus={' or '.join(SERVICES)}",
        )
        self.index, self.identity = SearchIndex.in_memory(passages), "the questions' own"
        self.legacy_identity = self.identity

    async def find(self, query: str, count: int) -> list[Hit]:
        return [Hit(*passage) for passage in self.index.search(query, count)]


def open_library(
    corpus: str | None, questions: Iterable[Question], index_dir: str, web: WebConfig
) -> Library:
    if corpus in SERVICES:
        from outplay.tasks.qa.web import WebLibrary

        return WebLibrary(corpus, web)
    return LocalLibrary(corpus, questions, index_dir)
