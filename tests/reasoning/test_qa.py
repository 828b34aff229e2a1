import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outplay.agents.config import ReactConfig, ReflexionConfig
from outplay.agents.reasoning.qa_examples import SEARCHES, THOUGHTS
from outplay.agents.reflection import REFLECT
from outplay.errors import OutplayError
from outplay.tasks.qa.corpus import Corpus
from outplay.tasks.qa.questions import Passage, read_questions
from outplay.tasks.qa.scoring import exact_match, f1
from outplay.tasks.qa.search import SearchIndex

PASSAGES = [
    Passage("Tarn (film)", "Tarn is a film about Tarn, made in Tarn."),
    Passage("Tarn", "A town in the north. Its mayor is Zoë Quill. Its river is the Oss."),
    Passage("Oss", "The Oss flows NOT far AND slowly."),
]
INDEX = SearchIndex.in_memory(PASSAGES)


@pytest.fixture
def quiz(write):
    def quiz(answer="Zoë Quill"):
        context = [[title, [text]] for title, text in PASSAGES]
        row = {"answer": answer, "context": context, "supporting_facts": [["Tarn", 0]]}
        rows = [row | {"question": f"Who is mayor of Tarn in year {n}?"} for n in range(4)]
        return {"suite": "qa", "questions": write("quiz.jsonl", rows)}

    return quiz


def learner(messages):
    """Answers rightly only once its own reflection is in its prompt."""
    if messages[0].content == REFLECT:
        return "I must read about the town."
    if not any("I must read about the town." in message.content for message in messages):
        return "Thought: I can guess.\nAction: Finish[Bob]"
    seen = re.search(r"mayor is ([\w ]+)", messages[-1].content)
    return f"Action: Finish[{seen[1]}]" if seen else "Action: Search[Tarn]\nObservation: made up"


@pytest.mark.parametrize(
    ("answer", "gold", "is_exact", "score"),
    [
        ("The  Chief of Protocol.", "chief of protocol", True, 1),
        ("Chief", "Chief of Protocol", False, 0.5),
        ("cat cat dog", "cat bird", False, 0.4),
        ("yes it is", "yes", False, 0),
        ("no", "no doubt", False, 0),
        ("", "anything", False, 0),
        ("2.0 litres", "2.0", False, 2 / 3),
        ("2.0 litres", "2", False, 2 / 3),
        ("version 3.0", "3.0", False, 2 / 3),
        ("2.0", "2.0 litres", False, 2 / 3),
        ("1989.0", "1989", True, 1),
        ("$2.50", "2.50", True, 1),
        ("Python 3.10", "Python 3.1", False, 0.5),
    ],
)
def test_scores_follow_hotpotqa(answer, gold, is_exact, score):
    assert exact_match(answer, [gold]) == is_exact
    assert f1(answer, ["zzz", gold]) == pytest.approx(score)


def test_a_whole_title_comes_first_and_words_are_folded():
    assert INDEX.search("tarn", 1) == [PASSAGES[1]]
    assert INDEX.search("ZOE mayors", 3) == [PASSAGES[1]]
    assert INDEX.search("", 3) == INDEX.search("qwerty", 3) == []


@given(st.text('"()[]{}:^~*+-\\/!?&|<>=', max_size=6))
def test_search_syntax_stays_text(marks):
    assert INDEX.search(f"{marks}flows{marks} NOT {marks}slowly", 3) == [PASSAGES[2]]


def test_an_index_is_built_once_and_again_after_an_edit(write, tmp_path, monkeypatch):
    path = write("corpus.jsonl", [passage._asdict() for passage in PASSAGES])
    SearchIndex.on_disk(Corpus(path), tmp_path / "indexes")
    with monkeypatch.context() as patch:
        patch.delattr(Corpus, "__iter__")
        assert SearchIndex.on_disk(Corpus(path), tmp_path / "indexes").search("mayor", 1)
    write("corpus.jsonl", [{"contents": "A mayor with no title."}])
    found = SearchIndex.on_disk(Corpus(path), tmp_path / "indexes").search("mayor", 3)
    assert found == [Passage("", "A mayor with no title.")]


def test_a_broken_corpus_leaves_no_index(write, tmp_path):
    path = write("corpus.jsonl", [{"text": "Fine."}, {"text": ""}, {"title": "No text"}])
    with pytest.raises(OutplayError, match=r"corpus.jsonl, line 3: no 'text'"):
        SearchIndex.on_disk(Corpus(path), tmp_path / "indexes")
    assert not any(path.is_dir() for path in (tmp_path / "indexes").iterdir())


def test_a_folder_of_text(write, tmp_path):
    write("notes/Blue_Moon.txt", "First\nline.\n\n\nSecond.\n")
    write("notes/.hidden/draft.txt", "Not this.")
    write("notes/more/table.csv", "title,text\nT,Third.\n")
    expected = [("Blue Moon", "First line."), ("Blue Moon", "Second."), ("T", "Third.")]
    SearchIndex.on_disk(Corpus(str(tmp_path / "notes")), tmp_path / "notes/indexes")
    assert list(Corpus(str(tmp_path / "notes"))) == expected


def test_search_finds_the_supporting_paragraphs_of_real_questions(shared_data):
    questions = read_questions(str(shared_data / "hotpotqa/train_100.json"))
    index = SearchIndex.in_memory(dict.fromkeys(p for q in questions for p in q.paragraphs))
    found = [p in index.search(q.text, 5) for q in questions for p in q.supporting]
    assert sum(found) / len(found) > 0.7


def test_the_examples_are_in_no_evaluation_set(shared_data):
    files = (
        "hotpotqa/dev_250.json",
        "hotpotqa/reflexion_dev_100.jsonl",
        "bamboogle/bamboogle.jsonl",
    )
    asked = {q.text for name in files for q in read_questions(str(shared_data / name))}
    assert not asked & {example[0] for example in (*SEARCHES, *THOUGHTS)}


def test_reflexion_succeeds_where_plain_retries_do_not(run_suite, quiz, pick):
    run = run_suite(learner, agent="reflexion", **quiz())
    by_trial = {r.variant: r.value for r in run.rows if r.metric == "success_rate"}
    assert [by_trial[f"trial {n}"] for n in (1, 2, 3)] == [0, 1, 1]
    assert [by_trial[f"baseline, trial {n}"] for n in (1, 2, 3)] == [0, 0, 0]
    assert pick(run.rows, metric="f1").value == pick(run.rows, metric="exact_match").value == 1
    assert pick(run.rows, metric="success_gain", variant="over retry").value == 1
    assert {row.aids for row in run.rows} == {"gold answer between trials"}
    first, second = run.records("reflexion")[0]["trials"]
    assert first["reflection"] == "I must read about the town."
    assert "made up" not in second["transcript"]
    assert [len(record["trials"]) for record in run.records("retry")] == [3] * 4
    assert len({(row.agent, row.metric, row.variant) for row in run.rows}) == len(run.rows)


@pytest.mark.parametrize("evaluator", ["heuristic", "llm"])
def test_the_other_evaluators_never_read_the_gold_answer(run_suite, quiz, pick, evaluator):
    def reply(messages):
        if "Is the answer right?" in messages[-1].content:
            return "No" if "Bob" in messages[-1].content else "Yes"
        return learner(messages)

    settings = {"agent": "reflexion", "evaluator": evaluator}
    right, wrong = (run_suite(reply, **settings, **quiz(gold)) for gold in ("Zoë Quill", "Bob"))
    assert right.asked == wrong.asked
    assert [pick(run.rows, metric="success_rate").value for run in (right, wrong)] == [1, 0]
    assert pick(wrong.rows, metric="false_accept_rate").value == 1
    assert not any(row.aids for row in right.rows)


def test_the_memory_keeps_the_last_reflections(run_suite, quiz):
    notes = iter(f"note {n}" for n in range(1, 9))
    run = run_suite(
        lambda messages: next(notes) if messages[0].content == REFLECT else "Answer: Bob",
        **quiz() | {"agent": "reflexion", "actor": "cot", "limit": 1, "compare": False},
        reflexion=ReflexionConfig(memory=2, trials=4),
    )
    assert re.findall(r"note \d", run.asked[-1][-1].content) == ["note 2", "note 3"]


def test_lookup_goes_through_the_sentences_in_turn(run_suite, quiz):
    actions = iter(["search [Tarn]", *["Lookup[its]"] * 3, "Finish[x]"])
    run = run_suite(lambda _: f"**Action 1:** {next(actions)}", agent="react", limit=1, **quiz())
    seen = re.findall("Observation: (.*)", run.records("react")[0]["trials"][0]["transcript"])
    assert seen[1:3] == ["(Tarn) Its mayor is Zoë Quill.", "(Tarn) Its river is the Oss."]
    assert seen[3].startswith("No more")


def test_a_model_that_breaks_the_format_is_held_to_it(run_suite, quiz, pick):
    def rambler(messages):
        replies = {"(Search or": "Action: Search[Tarn]", "(Finish)": "Action: Finish[Zoë Quill"}
        cued = (text for cue, text in replies.items() if cue in messages[-1].content)
        return next(cued, "Thought: Hm.")

    settings = quiz() | {"agent": "react", "react": ReactConfig(steps=2)}
    held, free = (run_suite(rambler, decoding=way, **settings) for way in ("legal", "free"))
    actions = re.findall("Action: (.*)", held.records("react")[0]["trials"][0]["transcript"])
    assert actions == ["Search[Tarn]", "Finish[Zoë Quill]"]
    assert pick(held.rows, metric="constrained_rate").value == 1
    assert pick(free.rows, metric="exact_match", decoding="free").value == 0


def test_gold_paragraphs_are_labelled(run_suite, quiz, pick):
    run = run_suite(lambda _: "Answer: Zoë Quill", agent="cot", context="supporting", **quiz())
    assert "mayor is" in run.asked[0][-1].content and "flows" not in run.asked[0][-1].content
    assert pick(run.rows, metric="exact_match").aids == "gold paragraphs"


def test_a_rerun_plays_only_what_is_new_and_notices_edited_data(run_suite, quiz, pick):
    settings = quiz() | {"agent": "cot", "run_dir": "run"}
    run_suite(lambda _: "Answer: Zoë Quill", limit=3, **settings)
    rerun = run_suite(lambda _: "Answer: Bob", **settings)
    assert (len(rerun.asked), pick(rerun.rows, metric="exact_match").value) == (1, 0.75)
    with pytest.raises(OutplayError, match="other settings: data"):
        run_suite(None, **settings | quiz("edited"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent": "rap"}, "unknown agent for suite=qa 'rap'"),
        ({"agent": "reflexion", "temperature": 0}, "plain retries repeat"),
        ({"agent": "react", "corpus": "absent"}, "corpus 'absent' does not exist"),
        ({"agent": "react", "own_tests": 2}, "own_tests is for suite=code"),
        ({"agent": "react", "actor": "cot"}, "contradicts"),
        ({"agent": "react"}, "no paragraphs to search; give corpus="),
        ({"agent": "cot", "context": "all"}, "needs such paragraphs"),
    ],
)
def test_bad_settings_make_no_run_folder(run_suite, write, tmp_path, settings, message):
    questions = write("q.csv", "question,answer\nWho?,Me\n")
    with pytest.raises(OutplayError, match=message):
        run_suite(None, suite="qa", questions=questions, run_dir="run", **settings)
    assert not (tmp_path / "run").exists()
