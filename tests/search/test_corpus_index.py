"""Corpora and their search indexes."""

import hashlib
import json

import pytest
import tantivy

from outplay.errors import OutplayError
from outplay.tasks.qa.corpus import Corpus
from outplay.tasks.qa.questions import Passage
from outplay.tasks.qa.search import SearchIndex
from outplay.tasks.qa.snippets import snippet

PASSAGES = [
    Passage("", "北京是中华人民共和国的首都也是政治中心。"),
    Passage("", "東京タワーは1958年に完成した電波塔です。"),
    Passage("", "Москва является столицей. Достопримечательности города."),
    Passage("", "서울은 대한민국의 수도이다."),
    Passage("Tarn", "The river flows north."),
    Passage("", "青石灯塔由建筑师林岚设计。"),
]
CORPUS_TEXT = "".join(json.dumps(passage._asdict()) + "\n" for passage in PASSAGES)


@pytest.mark.parametrize(
    ("query", "expected_index"),
    [
        ("中国的首都是哪里", 0),
        ("タワー", 1),
        ("1958", 1),
        ("достопримечательности", 2),
        ("서울", 3),
        ("rivers", 4),
        ("岚", 5),
    ],
)
def test_search_finds_passage_in_any_script(query, expected_index):
    assert SearchIndex.in_memory(PASSAGES).search(query, 1) == [PASSAGES[expected_index]]


def test_search_ngrams_do_not_change_english_ranking():
    passages = [
        Passage("", "Beijing (北京市东城区) is large."),
        Passage("", "Beijing is very large."),
    ]
    assert SearchIndex.in_memory(passages).search("Beijing", 2) == passages


def test_snippet_selects_relevant_chinese_sentence():
    text = "海港很大。" + "这里每天都有许多船只进出。" * 100 + "灯塔由林岚设计。"
    assert "林岚" in snippet(text, "灯塔是谁设计的", 20)


def write_format_1_index(corpus_path, index_directory):
    """Reproduce the name, schema and analyzer of an index that Outplay 0.1 wrote."""
    file_identity = (corpus_path.name, hashlib.sha1(corpus_path.read_bytes()).hexdigest())
    digest = hashlib.blake2b(ascii(file_identity).encode(), digest_size=8).hexdigest()
    path = index_directory / f"v1-{digest}"
    path.mkdir(parents=True)
    schema = tantivy.SchemaBuilder()
    for field in ("title", "text"):
        schema.add_text_field(field, stored=True, tokenizer_name="words", index_option="freq")
    schema.add_text_field("name", tokenizer_name="raw", index_option="freq")
    analyzer = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
    for token_filter in (
        tantivy.Filter.remove_long(40),
        tantivy.Filter.lowercase(),
        tantivy.Filter.ascii_fold(),
        tantivy.Filter.stopword("english"),
        tantivy.Filter.stemmer("english"),
    ):
        analyzer = analyzer.filter(token_filter)
    index = tantivy.Index(schema.build(), str(path))
    index.register_tokenizer("words", analyzer.build())
    writer = index.writer(num_threads=1)
    for title, text in PASSAGES:
        writer.add_document(tantivy.Document(title=title, text=text, name=title.lower()))
    writer.commit()
    writer.wait_merging_threads()
    return path


def test_index_migrates_format_1(tmp_path, capsys):
    corpus_path = tmp_path / "corpus.jsonl"
    corpus_path.write_text(CORPUS_TEXT)
    old_path = write_format_1_index(corpus_path, tmp_path / "indexes")
    index = SearchIndex.on_disk(Corpus(str(corpus_path)), tmp_path / "indexes")
    assert index.search("river", 3) == [PASSAGES[4]]
    assert index.search("灯塔", 1) == [PASSAGES[5]]
    assert "Migrating" in "".join(capsys.readouterr())
    assert tantivy.Index.open(str(old_path)).searcher().num_docs == len(PASSAGES)


def test_corpus_digest_depends_only_on_content(tmp_path):
    texts = {"a.jsonl": CORPUS_TEXT, "renamed.jsonl": CORPUS_TEXT, "edited.jsonl": CORPUS_TEXT * 2}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    original, renamed, edited = (Corpus(str(tmp_path / name)).digest for name in texts)
    assert original == renamed != edited


def test_corpus_names_files_that_are_not_indexed(tmp_path, capsys):
    for name in ("notes.txt", "paper.pdf", "page.html", "guide.rst", ".hidden.pdf"):
        (tmp_path / name).write_text("Text.")
    assert list(Corpus(str(tmp_path))) == [Passage("notes", "Text.")]
    output = " ".join("".join(capsys.readouterr()).split())
    assert "guide.rst, page.html, paper.pdf." in output and "hidden" not in output


def test_corpus_encoding_error_names_file_and_line(tmp_path):
    (tmp_path / "notes.txt").write_bytes("Fine.\nCafé\n".encode("cp1252"))
    with pytest.raises(OutplayError, match=r"notes.txt is not UTF-8 text \(line 2\)"):
        list(Corpus(str(tmp_path)))
