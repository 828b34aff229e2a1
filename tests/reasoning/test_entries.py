import gzip
import json

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from outplay.errors import OutplayError
from outplay.tasks.entries import source_name
from outplay.tasks.qa.corpus import Corpus
from outplay.tasks.qa.questions import (
    Passage,
    compute_question_key,
    fingerprint,
    is_known_question,
    read_questions,
)
from outplay.tasks.qa.scoring import exact_match

ROWS = [{"question": "Who, then?", "answer": "Zoë"}, {"question": "When?", "answer": "1999"}]
LINES = "\n".join(map(json.dumps, ROWS))
SAVED = {
    "plain.jsonl": LINES,
    "windows.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n") + "\r\n",
    "lines.json": LINES,
    "array.json": json.dumps(ROWS, indent=2),
    "array.jsonl": json.dumps(ROWS, indent=2),
    "pasted.jsonl": LINES.replace("Who, ", "Who,\N{NO-BREAK SPACE}"),
    "number.jsonl": LINES.replace('"1999"', "1999"),
    "packed.jsonl.gz": gzip.compress(LINES.encode()),
    "plain.csv": 'question,answer\n"Who, then?",Zoë\nWhen?,1999\n',
    "excel.CSV": "\ufeffQuiz;;\r\n;;\r\n Answer ;Question;\r\nZoë;Who, then?;\r\n;;\r\n1999;When?;",
    "title.csv": 'Questions,,\nquestion,answer,source\n"Who, then?",Zoë,x\nWhen?,1999,y\n',
    "pandas.csv": ',question,answer\n0,"Who, then?",Zoë\n1,When?,1999.0\n',
    "exponent.csv": 'question,answer\n"Who, then?",Zoë\nWhen?,1.999E+03\n',
    "grouped.csv": "question;answer\nWho, then?;Zoë\nWhen?;1\N{NO-BREAK SPACE}999\n",
    "fenced.csv": '```csv\n"question", "answer"\n"Who, then?", Zoë\nWhen?, 1999\n```\n',
    "quoted.tsv": '"question"\t"answer"\n"Who, then?"\tZoë\nWhen?\t1999\n',
    "float.jsonl": LINES.replace('"1999"', "1999.0"),
    "tabs.tsv": "Question\tAnswer\nWho, then? \tZoe\u0308\nWhen?\t1999\n",
}


def pairs(source):
    return [{"question": q.text, "answer": q.answers[0]} for q in read_questions(source)]


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them_read_alike(write, name):
    assert pairs(write(name, SAVED[name])) == ROWS


@pytest.mark.parametrize("title", ["", "Questions\n", "Questions,,\n", "Questions,Spring\n"])
@pytest.mark.parametrize("id_column", ["id", ""])
def test_read_questions_takes_no_data_row_as_header(write, title, id_column):
    path = write("a.csv", f"{title}{id_column},type,query\na,question,Who?\nb,question,Why?\n")
    assert [question.text for question in read_questions(path, False)] == ["Who?", "Why?"]


def test_corpus_takes_no_data_row_as_header(write):
    path = write("a.csv", "id,type,content\n1,text,Paris is in France\n2,text,Bern is Swiss\n")
    assert [passage.text for passage in Corpus(path)] == ["Paris is in France", "Bern is Swiss"]


def test_read_questions_ignores_extra_context_keys(write):
    context = {"title": ["T"], "sentences": [["One."]], "id": "x", "tags": []}
    path = write("a.jsonl", [{"question": "Range?", "answer": "[0, 1]", "context": context}])
    (question,) = read_questions(path)
    assert (question.paragraphs, question.answers) == ((Passage("T", "One."),), ("[0, 1]",))


def test_parquet(tmp_path):
    parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "q.parquet")
    assert pairs(str(tmp_path / "q.parquet")) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", LINES + '\n\n{"question": ', r"a.jsonl, line 4: expected one JSON object"),
        ("a.jsonl", LINES + '\n{"question": "Why?"}', r"a.jsonl, line 3: no 'answer'"),
        ("a.jsonl", "7", r"a.jsonl, line 1: expected an object"),
        ("a.jsonl", '{"question": "?", "answer": "a", "context": [7]}', "line 1: 'context'"),
        ("a.json", f'[\n{json.dumps(ROWS[0])},\n\n{{"answer": 1}}]', r"line 4: no 'question'"),
        ("a.json", f"[\n{json.dumps(ROWS[0])},\n", r"a.json, line 3: expected a JSON array"),
        ("a.json", "[]", "has no rows"),
        ("a.csv", "prompt,answer\nWho?,Me\n", r"a.csv, line 1: no header with a column 'question'"),
        ("a.csv", 'question,answer\n"Two\nlines?",a\nWho, then?,Me\n', r"line 4: 3 cells under 2"),
        ("a.csv", 'question,answer\nWho?,Me\n"When?,1\nWhy?,2\n', r"a.csv, line 3: broken quotes"),
        ("a.csv", "question,answer,answer\nWho?,Me,You\n", "two columns"),
        ("a.csv", "question,answer\nWho?,Zoë\n".encode("cp1252"), "a.csv is not UTF-8"),
        ("a.csv", "question,answers\nWho?,\"['Al', 'Alan']\"\n", "line 2: the answer is a list"),
        ("a.csv", 'question,answers\nWhen?,"[1989, 1990]"\n', "line 2: the answer is a list"),
        ("a.csv", "question,answers\nWhen?,\"[1989, 'then']\"\n", "line 2: the answer is a list"),
        ("a.csv", "id,type,query\n1,question,Who, then?\n", "line 2: 4 cells under 3"),
        ("a.csv", "question,answer\nWho?,#N/A\n", "line 2: the answer is the error value"),
        ("a.csv", "question,answer\nWho?,nan\n", "line 2: the answer is the error value"),
        ("a.csv", "question,answer\nWhen?,1999\nTotal,1999\n", "line 3: .* totals row"),
        ("a.csv", b"question,answer\n" + b"Who?,Me\n" * 3000 + b"\xe9", r"UTF-8.*line 3002"),
        ("a.json", f"[{json.dumps(ROWS[0])}{json.dumps(ROWS[1])},,]", "line 1: .*',' delimiter"),
        ("a.json", json.dumps([*ROWS, {"answer": 1}]), "item 3, line 1: no 'question'"),
        ("a.jsonl", '{"question": "Who?", "answers": [null, ""]}', "line 1: no 'answer'"),
        ("a.jsonl", '{"question": "Who?", "answer": NaN}', "line 1: no 'answer'"),
        ("a.jsonl", '{"question": "Who?", "answer": Infinity}', "line 1: 'answer' must be"),
        ("a.jsonl", '{"question": "Who?", "answer": {"id": 1}}', "line 1: 'answer' has an object"),
        ("a.jsonl", '{"question": ["Who?"], "answer": "Me"}', "line 1: 'question' must be text"),
        ("a.jsonl", [{"question": "x" * 100_001}], "line 1: 'question' has 100,001 characters"),
        ("a.csv", "question,context\nWho?,\"[['A', ['One.']]]\"\n", "line 2: 'context' is a list"),
        ("a.xlsx", "PK", "expected a file that ends in"),
        ("a.parquet", "not parquet", r"cannot load .*a.parquet"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_named_with_its_line(write, name, content, message):
    with pytest.raises(OutplayError, match=message):
        read_questions(write(name, content))


@given(st.lists(st.text('ab ,[]{}"\\\n', min_size=1).filter(str.strip), min_size=1, max_size=4))
def test_any_json_array_reads_as_json_reads_it(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "array.json"
    path.write_text(json.dumps([{"question": text} for text in texts], indent=len(texts) // 2))
    assert [q.text for q in read_questions(str(path), False)] == [text.strip() for text in texts]


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ([{"text": "Lima", "answer_start": 3}], ("Lima",)),
        ({"text": ["Lima", "Rimac"], "answer_start": [3, 9]}, ("Lima", "Rimac")),
        ([["Lima", "Lima, Peru"]], ("Lima", "Lima, Peru")),
        ([None, "", float("nan")], ()),
        ("3.0", ("3.0",)),
        ('{"a": 1}', ('{"a": 1}',)),
    ],
)
def test_read_questions_flattens_answers(write, answers, expected):
    path = write("q.jsonl", [{"question": "Where?", "answers": answers}])
    assert read_questions(path, need_answers=False)[0].answers == expected


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        (
            [{"title": "A", "text": "One."}, {"title": "B", "sentences": ["Two.", " Three."]}],
            [("A", "One."), ("B", "Two. Three.")],
        ),
        ({"title": "A", "text": "One."}, [("A", "One.")]),
        (["No", "Yes."], [("", "No"), ("", "Yes.")]),
        ("cut emoji \ud83d here", [("", "cut emoji \ufffd here")]),
    ],
    ids=range(4),
)
def test_read_questions_parses_context_layouts(write, context, expected):
    (question,) = read_questions(write("q.jsonl", [ROWS[0] | {"context": context}]))
    assert list(question.paragraphs) == expected


def test_read_questions_keeps_quotes_in_unquoted_tsv(write):
    path = write("q.tsv", 'question\tanswer\n"Yesterday" is by whom?\tMcCartney\n')
    assert pairs(path) == [{"question": '"Yesterday" is by whom?', "answer": "McCartney"}]


def test_exact_match_ignores_zero_fraction():
    assert exact_match("3.0", ["3"]) and exact_match("1989", ["1989.0"])
    assert exact_match("2.0", ["20"])  # HotpotQA's script removes punctuation
    assert not exact_match("2.5", ["2"])


def test_question_key_distinguishes_symbols():
    subjects = ["C", "C++", "C#", "12+3", "12-3", "12*3", "1.23", "12.3", "(1+2)*3", "1+2*3"]
    assert len({compute_question_key(f"What is {each}?") for each in subjects}) == len(subjects)
    keys = {compute_question_key("Who created the C language?")}
    assert is_known_question('who  created "C" language', keys)
    assert not is_known_question("Who created the C++ language?", keys)
    assert is_known_question("Who created C++?", {fingerprint("Who created C++?")})


def test_both_layouts_of_hotpotqa_read_alike(write, hub):
    official = ROWS[0] | {
        "context": [["A", ["One.", " Two."]], ["B", ["Three."]]],
        "supporting_facts": [["B", 0]],
    }
    hub["hotpotqa/hotpot_qa", "distractor", "validation"] = [
        ROWS[0]
        | {
            "context": {"title": ["A", "B"], "sentences": [["One.", " Two."], ["Three."]]},
            "supporting_facts": {"title": ["B"], "sent_id": [0]},
        }
    ]
    (question,) = read_questions(write("dev.json", json.dumps([official])))
    assert read_questions("hotpotqa") == [question]
    assert question.paragraphs == (Passage("A", "One. Two."), Passage("B", "Three."))
    assert question.supporting == question.paragraphs[1:]


def test_bamboogle_from_the_hub_and_a_hub_that_fails(hub):
    hub["chiayewken/bamboogle", None, "test"] = [{"Question": "Who?", "Answer": "Al (or Alan)"}]
    assert read_questions("bamboogle")[0].answers == ("Al", "Alan")
    with pytest.raises(OutplayError, match=r"hotpot_qa from the Hugging Face hub \(a local file"):
        read_questions("hotpotqa")
    with pytest.raises(OutplayError, match="not a file, nor one of: hotpotqa, bamboogle"):
        read_questions("hotpot")


def test_the_published_question_files_load(shared_data):
    counts = {"hotpotqa/train_100.json": 100, "hotpotqa/reflexion_dev_100.jsonl": 100}
    for name, count in counts.items():
        assert [len(q.supporting) for q in read_questions(str(shared_data / name))] == [2] * count
    assert len(read_questions(str(shared_data / "bamboogle/bamtwoogle.csv"))) == 100
    assert len(read_questions(str(shared_data / "longform/questions.jsonl"), False)) == 698


def test_a_data_set_is_named_after_its_file():
    names = ["x/HumanEval.jsonl.gz", "hotpot_dev_v1.1.json", "json_2.1.1/", "gsm8k"]
    assert list(map(source_name, names)) == ["HumanEval", "hotpot_dev_v1.1", "json_2.1.1", "gsm8k"]
