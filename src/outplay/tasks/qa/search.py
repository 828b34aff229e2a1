"""BM25 search over passages, with tantivy."""

from collections.abc import Iterable
from pathlib import Path

import tantivy
from filelock import FileLock

from outplay import display
from outplay.errors import reading, require
from outplay.storage import files
from outplay.tasks.qa.corpus import Corpus
from outplay.tasks.qa.questions import Passage
from outplay.tasks.qa.scoring import normalise
from outplay.tasks.qa.segmentation import MAX_WORD_BYTES, segment_text

FORMAT_VERSION = 2  # part of an index's directory name
WRITER_BYTES = 256_000_000
QUERY_WORDS, QUERY_NGRAMS = 64, 256
FIELDS = ("title", "text")
# Separate fields keep n-grams out of the passage lengths by which BM25 scores words.
NGRAM_FIELDS = ("title_ngrams", "text_ngrams")
WHOLE_TITLE = 100.0  # a query that is a passage's title finds it first, as on Wikipedia


class SearchIndex:
    def __init__(self, index: tantivy.Index) -> None:
        self._analyzer = _analyzer()
        index.reload()
        self._schema, self._searcher = index.schema, index.searcher()

    @classmethod
    def in_memory(cls, passages: Iterable[Passage]) -> "SearchIndex":
        return cls(_build(passages, None))

    @classmethod
    def on_disk(cls, corpus: Corpus, folder: Path) -> "SearchIndex":
        """An index is named after its corpus's content: built once, and never out of date."""
        path = folder.expanduser() / f"v{FORMAT_VERSION}-{corpus.digest}"
        with reading(f"the search index in {path}"):
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                with FileLock(path.parent / f".{path.name}.lock"):
                    if not path.exists():  # another job may have built it meanwhile
                        _report_migration(corpus, path)
                        _build_whole(corpus, path)
            return cls(tantivy.Index.open(str(path)))

    def search(self, query: str, count: int) -> list[Passage]:
        """The query is cut into words and never parsed, so it has no syntax."""
        segments = segment_text(query)
        analyzed_words = self._analyzer.analyze(" ".join((query, *segments.words)))
        words = list(dict.fromkeys(analyzed_words))[:QUERY_WORDS]
        ngrams = list(dict.fromkeys(segments.ngrams))[:QUERY_NGRAMS]
        terms = [(field, word, 1.0) for word in words for field in FIELDS]
        terms += [(field, ngram, 1.0) for ngram in ngrams for field in NGRAM_FIELDS]
        if name := normalise(query):
            terms.append(("name", name, WHOLE_TITLE))
        clauses = [(tantivy.Occur.Should, self._term(*term)) for term in terms]
        hits = self._searcher.search(tantivy.Query.boolean_query(clauses), count, count=False).hits
        found = (self._searcher.doc(address) for _, address in hits)
        return [Passage(str(doc.get_first("title")), str(doc.get_first("text"))) for doc in found]

    def _term(self, field: str, word: str, weight: float) -> tantivy.Query:
        term = tantivy.Query.term_query(self._schema, field, word, index_option="freq")
        return tantivy.Query.boost_query(term, weight)


def _analyzer() -> tantivy.TextAnalyzer:
    builder = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
    for step in (
        tantivy.Filter.remove_long(MAX_WORD_BYTES),
        tantivy.Filter.lowercase(),
        tantivy.Filter.ascii_fold(),
        tantivy.Filter.stopword("english"),
        tantivy.Filter.stemmer("english"),
    ):
        builder = builder.filter(step)
    return builder.build()


def _report_migration(corpus: Corpus, path: Path) -> None:
    """Format 1 has no n-grams, so it is rebuilt. Another installation may still be using it."""
    old_path = path.with_name(f"v1-{corpus.legacy_digest}")
    if old_path.exists():
        display.say(f"Migrating {old_path} to format {FORMAT_VERSION}. You can then delete it.")


def _build_whole(corpus: Corpus, path: Path) -> None:
    display.say(f"Indexing {corpus.path} in {path}")
    with files.atomic(path) as draft:
        draft.mkdir()
        index = _build(corpus, str(draft))
        index.reload()
        require(index.searcher().num_docs, f"corpus '{corpus.path}' has no passages")


def _create_document(passage: Passage) -> tantivy.Document:
    """The first value of each stored field is the passage's own text."""
    document = tantivy.Document(name=normalise(passage.title))
    for field, ngram_field, text in zip(FIELDS, NGRAM_FIELDS, passage, strict=True):
        document.add_text(field, text)
        words, ngrams = segment_text(text)
        if words:
            document.add_text(field, " ".join(words))
        if ngrams:
            document.add_text(ngram_field, " ".join(ngrams))
    return document


def _build(passages: Iterable[Passage], path: str | None) -> tantivy.Index:
    schema = tantivy.SchemaBuilder()
    for field in FIELDS:
        schema.add_text_field(field, stored=True, tokenizer_name="words", index_option="freq")
    for field in NGRAM_FIELDS:
        schema.add_text_field(field, tokenizer_name="whitespace", index_option="freq")
    schema.add_text_field("name", tokenizer_name="raw", index_option="freq")
    index = tantivy.Index(schema.build(), path)
    index.register_tokenizer("words", _analyzer())
    # One thread keeps the passages in order, which is what breaks ties.
    writer = index.writer(WRITER_BYTES, num_threads=1)
    try:
        for passage in passages:
            writer.add_document(_create_document(passage))
        writer.commit()
    finally:
        writer.wait_merging_threads()
    return index
