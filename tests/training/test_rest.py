"""`outplay rest` on a tiny random model, whose replies only the grammar keeps in shape."""

import json
from dataclasses import replace
from pathlib import Path

import datasets
import pytest
import torch
from safetensors.torch import load_file

from outplay import display
from outplay.agents.search.config import SearchConfig, SecondModel
from outplay.agents.search.models import Named
from outplay.errors import OutplayError
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.report.conditions import gather
from outplay.evaluation.report.config import ReportConfig
from outplay.evaluation.report.generations import by_generation
from outplay.evaluation.report.sources import find_sources
from outplay.evaluation.report.stage import write_report
from outplay.evaluation.stage import evaluate
from outplay.export.config import ExportConfig
from outplay.export.stage import export_model
from outplay.llm.config import LoraConfig, ModelConfig
from outplay.llm.loading import find_model, load_model
from outplay.storage import files
from outplay.storage.checkpoints import find_checkpoint
from outplay.tasks.qa.encyclopedia import encyclopedia
from outplay.training.ppo.stage import train_ppo
from outplay.training.rest import improve, stage
from outplay.training.rest.config import GrowConfig, ImproveConfig, RankConfig, RestConfig
from outplay.training.rest.examples import IGNORED, load_examples, tokenised
from outplay.training.rest.stage import train_rest
from outplay.training.rest.syllabus import Syllabus, read_syllabus

ROOMY = {"max_position_embeddings": 4096}


def write_questions(path, answer=None, count=5):
    rows = [
        {
            "question": question.text,
            "answer": answer or question.answers[0],
            "context": [[title, [text]] for title, text in question.paragraphs],
            "supporting_facts": [] if answer else [[p.title, 0] for p in question.supporting],
        }
        for question in encyclopedia(False)[:count]
    ]
    path.write_text(files.as_lines(rows))
    return str(path)


@pytest.fixture(scope="module")
def rest_config(model_config, tmp_path_factory):
    questions = write_questions(tmp_path_factory.mktemp("questions") / "made.jsonl")

    def config(run_dir, **changes):
        defaults = {
            "run_dir": str(run_dir),
            "model": model_config(shape=ROOMY),
            "questions": questions,
            "search": SearchConfig(budget=1, results=2, examples=0, checks=["grounding"]),
            "grow": GrowConfig(questions=2, samples=2, temperature=1.0),
            "rank": RankConfig(by="llm"),
            "improve": ImproveConfig(epochs=1, batch_size=2),
            "save_every": 1,
        }
        return RestConfig(**defaults | changes)

    return config


@pytest.fixture(scope="module")
def finished(rest_config, tmp_path_factory):
    return train_rest(rest_config(tmp_path_factory.mktemp("rest")))


def data_of(run_dir, generation):
    return datasets.load_from_disk(run_dir / "data" / f"generation_{generation}").to_list()


def weights_of(run_dir):
    return load_file(next(find_checkpoint(str(run_dir)).path.glob("*model.safetensors")))


def same_weights(one, other):
    ours, theirs = weights_of(one), weights_of(other)
    return all(torch.equal(ours[name], theirs[name]) for name in theirs)


def lines(run_dir, name):
    return sorted(
        files.read_lines(run_dir / f"transcripts/{name}.jsonl"), key=lambda r: r["episode"]
    )


def test_each_generation_is_grown_by_the_last_and_tested(finished, pick):
    run_dir, rows = finished
    first = str(run_dir / "checkpoints/step_000001")
    assert {line["grower"] for line in lines(run_dir, "grow-2")} == {first}
    assert pick(rows, metric="f1", variant="generation 1").model == first
    gain = pick(rows, metric="f1").value - pick(rows, metric="f1", variant="before").value
    assert pick(rows, metric="f1_gain", variant="over before").value == pytest.approx(gain)
    asked = [{row["question"] for row in data_of(run_dir, number)} for number in (1, 2)]
    (held_out,) = lines(run_dir, "held_out-search-before")
    assert len({*asked[0], *asked[1], held_out["problem"]}) == 5
    assert not list(run_dir.glob("improving*"))


def test_the_closing_table_has_the_untrained_score_beside_the_last(finished, pick, capsys):
    rows = [row for row in finished.rows if row.metric == "tokens_per_problem"]
    display.show_results(rows)
    shown = "".join(capsys.readouterr())
    assert "step_0" not in shown
    assert display.figure(pick(rows, variant="before")).split()[0] in shown


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([], "abcde abcde abcde"), ([2], "ab cd ea"), ([1, 3], "a bcd eab"), ([9, 1], "abcde a b")],
)
def test_generations_take_the_questions_in_turn(sizes, expected):
    syllabus = Syllabus(list("abcde"), None, "", [], None)
    assert " ".join("".join(syllabus.generation(n, sizes)) for n in (1, 2, 3)) == expected


def test_an_example_is_the_rankers_winner_in_the_state_that_was_grown(finished):
    run_dir, _ = finished
    expected = [
        (step["request"], step["candidates"][odds.index(max(odds))]["text"])
        for grown, ranked in zip(lines(run_dir, "grow-1"), lines(run_dir, "rank-1"), strict=True)
        for step, odds in zip(grown["steps"], ranked["odds"], strict=True)
        if odds
    ]
    rows = data_of(run_dir, 1)
    assert [(r["prompt"][-1]["content"], r["completion"][0]["content"]) for r in rows] == expected
    for step in (step for grown in lines(run_dir, "grow-1") for step in grown["steps"]):
        usable = [candidate for candidate in step["candidates"] if candidate["usable"]]
        assert not usable or step["reply"] == min(usable, key=lambda c: c["perplexity"])["text"]


def test_changing_every_gold_answer_changes_nothing_in_training(finished, rest_config, tmp_path):
    questions = write_questions(tmp_path / "made.jsonl", answer="Rumpelstiltskin")
    run_dir, _ = train_rest(rest_config(tmp_path / "run", questions=questions))
    assert lines(run_dir, "held_out-search-before")[0]["expected"] == "Rumpelstiltskin"
    for generation in (1, 2):
        assert data_of(run_dir, generation) == data_of(finished.run_dir, generation)
    assert same_weights(run_dir, finished.run_dir)


@pytest.mark.parametrize("reads", [False, True])
def test_overlap_with_or_without_a_reader_never_sees_a_gold_answer(
    rest_config, model_config, tmp_path, reads
):
    settings = {
        "rank": RankConfig(by="overlap"),
        "ranker": SecondModel(**vars(model_config(shape=ROOMY))) if reads else SecondModel(),
        "grow": GrowConfig(questions=2, samples=16, temperature=1.0),
    }
    data = []
    for answer in ("Rumpelstiltskin", None):
        (tmp_path / str(answer)).mkdir()
        questions = write_questions(tmp_path / f"{answer}/made.jsonl", answer)
        config = rest_config(tmp_path / f"{answer}/run", questions=questions, **settings)
        run_dir, _ = train_rest(replace(config, generations=1, until="rank"))
        data.append(data_of(run_dir, 1))
    assert data[0] == data[1]
    assert "draft" in {row["step"] for row in data[0]}
    assert (run_dir / "transcripts/rank-1.jsonl").exists() == reads


def test_a_run_broken_in_every_phase_ends_as_an_unbroken_one(
    finished, rest_config, tmp_path, monkeypatch
):
    append, writes, broken = files.append_lines, [], set()

    def die_once_in_each(path, records):
        phase = (path.name, records[0].get("phase"), records[0].get("task"))
        writes.append(phase)
        append(path, records)
        if writes.count(phase) == 1 + (phase[1] == "improve") and phase[1] in (None, "improve"):
            broken.add(phase)
            raise OSError("killed")

    monkeypatch.setattr(files, "append_lines", die_once_in_each)
    while True:
        try:
            run_dir, rows = train_rest(rest_config(tmp_path))
            break
        except OSError:
            pass
    assert len(broken) == 9  # three tests, and each generation's three phases
    assert same_weights(run_dir, finished.run_dir)
    assert data_of(run_dir, 2) == data_of(finished.run_dir, 2)
    assert [row.value for row in rows] == [row.value for row in finished.rows]
    assert (run_dir / "metrics.jsonl").read_text() == (
        finished.run_dir / "metrics.jsonl"
    ).read_text()


def test_labels_are_the_sampled_ids_unless_the_vocabulary_is_another(finished, model_config):
    config = model_config(shape=ROOMY)
    chat = load_model(find_model(config.name), config).chat
    data = load_examples(finished.run_dir / "data/generation_1")
    # The same text in other tokens than the tokenizer would choose.
    text = data[0]["completion"][0]["content"]
    spelled = [token for letter in text for token in chat.reply(letter)[:-1]] + [chat.stop]
    assert spelled != list(chat.reply(text))
    row = data[0] | {"completion_ids": spelled}
    both = datasets.Dataset.from_list([row, row | {"vocabulary": "another"}])
    for encoded, reply in zip(tokenised(both, chat), (spelled, chat.reply(text)), strict=True):
        prompt = len(encoded["input_ids"]) - len(reply)
        assert encoded["labels"] == [IGNORED] * prompt + list(reply)
        assert encoded["input_ids"][prompt:] == list(reply)
        assert chat.text(encoded["input_ids"][:prompt]).endswith("assistant\n")


def test_the_packed_tree_trains_as_trls_own_padded_batches_do(finished, rest_config, tmp_path):
    data = load_examples(finished.run_dir / "data/generation_1")
    # Two targets for one prompt, and one example twice.
    data = datasets.Dataset.from_list(
        [data[0] | {"completion_ids": data[1]["completion_ids"]}, data[0], *data]
    )
    logs = []
    for prefix_tree in (True, False):
        config = rest_config(tmp_path / str(prefix_tree))
        config.model.prefix_tree = prefix_tree
        config.improve = ImproveConfig(2, 5, activation_checkpointing=prefix_tree)
        torch.manual_seed(0)
        model = load_model(find_model(config.model.name), config.model, config.lora)
        with stage.open_run("rest", config) as run:
            improve.improve(run, config, 1, model, data, run.path / "saves")
            logs.append([line[key] for line in run.metrics() for key in ("loss", "grad_norm")])
    assert logs[0] == pytest.approx(logs[1], rel=2e-3)
    assert logs[0][-2] < logs[0][0]


def test_another_model_can_grow_for_full_weights_and_then_hand_over(
    finished, rest_config, model_config, tmp_path
):
    config = rest_config(
        tmp_path,
        model=model_config("gpt2", shape=ROOMY),
        lora=LoraConfig(enabled=False),
        grower=SecondModel(checkpoint=str(finished.run_dir), dtype="float32"),
        grow=GrowConfig(questions=1, samples=2, handover=2),
        rank=RankConfig(),
        test_size=0,
        until="grow",
    )
    train_rest(config)
    assert lines(tmp_path, "grow-1")[0]["grower"].startswith(str(finished.run_dir))
    assert lines(tmp_path, "grow-2")[0]["grower"] == str(tmp_path / "checkpoints/step_000001")
    assert find_checkpoint(str(tmp_path)).step == 1
    train_rest(replace(config, until="improve"))
    checkpoint = find_checkpoint(str(tmp_path))
    assert (checkpoint.step, checkpoint.weights) == (2, "full")
    assert len(json.loads((checkpoint.path / "questions.json").read_text())) >= 4


def test_an_exported_model_keeps_its_rules_and_its_questions(finished, rest_config, tmp_path):
    checkpoint, model = str(finished.run_dir), rest_config(tmp_path).model
    folder = export_model(ExportConfig(checkpoint=checkpoint, output=str(tmp_path / "model")))
    trained, exported = (
        Named.find(model, checkpoint),
        Named.find(replace(model, name=str(folder)), None),
    )
    assert (exported.is_taught, exported.trained_rules) == (True, trained.trained_rules)
    assert exported.provenance.questions == trained.provenance.questions != set()


def test_syllabus_keeps_questions_that_differ_only_in_symbols(tmp_path):
    names = ("C", "C++", "C#")
    rows = [{"question": f"Who created {name}?", "context": ["A passage."]} for name in names]
    (tmp_path / "q.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    syllabus = read_syllabus(RestConfig(questions=str(tmp_path / "q.jsonl")), set())
    assert len(syllabus.training) + len(syllabus.test) == len(names)


def test_a_resume_with_other_questions_is_refused(finished, rest_config, tmp_path):
    questions = write_questions(tmp_path / "made.jsonl", count=6)
    with pytest.raises(OutplayError, match="training_data"):
        train_rest(rest_config(finished.run_dir, questions=questions))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model=server"], "cannot be trained"),
        (["rank.by=luck"], "unknown rank.by 'luck'"),
        (["model@ranker=smollm2_360m", "rank.by=perplexity"], "a ranker needs rank.by=llm"),
        (["search=paper", "mix=paper", "search.budget=99"], "search.budget must be at most 50"),
        (["improve.batch_size=1000000000"], "improve.batch_size must be at most"),
        (["grow.trajectories=100000000"], "grow.trajectories must be at most"),
        (["web.retries=1"], "web.* is for corpus=wikipedia or brave"),
        (["grow.questions=[8,0]"], "grow.questions must be a number above 0"),
        (["questions=[missing.csv]"], "'missing.csv' is not a file"),
        (["questions=bare.csv"], "no paragraphs to search"),
        (["questions=bare.csv", "test_questions=bare.csv"], "no training question is left"),
    ],
)
def test_bad_input_is_one_line_and_makes_no_folder(outplay, model_folder, arguments, message):
    Path("bare.csv").write_text("question\nWho?\n")
    status, output = outplay("rest", f"model.name={model_folder()}", *arguments)
    assert status == 1
    assert message in output.err.splitlines()[-1]
    assert not Path("checkpoints").exists()


def qa(folder, **changes):
    defaults = {"suite": "qa", "agent": "search", "temperature": 0.0, "limit": 1}
    return evaluate(EvalConfig(run_dir=str(folder), **defaults | changes)).rows


def test_eval_scores_every_generation_as_training_did(finished, tmp_path, pick):
    (held_out,) = lines(finished.run_dir, "held_out-search-before")
    questions = write_questions(tmp_path / "made.jsonl")
    settings = {"checkpoint": str(finished.run_dir), "questions": questions, "limit": None}
    settings["model"] = ModelConfig(dtype="float32")  # as in training, on any CPU
    with pytest.raises(OutplayError, match="was trained on 4 of these questions"):
        qa(tmp_path / "run", **settings)
    rows = qa(tmp_path / "run", seen_questions="drop", **settings)
    for variant in ("before", "generation 1", None):
        keys = {"metric": "tokens_per_problem", "variant": variant}
        assert pick(rows, **keys).value == pick(finished.rows, **keys).value
    assert lines(tmp_path / "run", "made-search-before")[0]["steps"] == held_out["steps"]
    assert pick(rows, metric="f1_gain", variant="over retrieval before").n == 1
    with pytest.raises(OutplayError, match="was trained on 4 of these questions"):
        qa(tmp_path / "other", agent="react", **settings)


def test_the_report_has_the_score_of_each_generation(finished, tmp_path):
    (table,) = by_generation(gather(find_sources([str(finished.run_dir)])))
    scores = [row for row in finished.rows if row.metric == "f1"]
    assert table.lines["F1"] == dict(enumerate(scores))
    page = write_report(ReportConfig([str(finished.run_dir)], str(tmp_path / "report.html")))
    assert 'data-tab="generations"' in page.read_text()


def test_either_stage_goes_on_from_the_other_and_every_suite_takes_both(
    finished, rest_config, ppo_config, tmp_path, pick
):
    games = {"games": ["kuhn_poker"], "steps": 1}
    model = rest_config(tmp_path).model
    ppo = train_ppo(
        ppo_config(tmp_path / "ppo", model=model, checkpoint=str(finished.run_dir), **games)
    )
    assert not same_weights(ppo.run_dir, finished.run_dir)
    settings = {"checkpoint": str(ppo.run_dir), "search": rest_config(tmp_path).search}
    assert pick(
        qa(tmp_path / "qa", compare=False, seen_questions="keep", **settings), metric="f1"
    ).aids
    before, after = (Named.find(model, str(each.run_dir)) for each in (finished, ppo))
    assert after.is_taught and after.provenance == before.provenance
    again = rest_config(tmp_path / "rest", checkpoint=str(ppo.run_dir), generations=1, test_size=0)
    assert not same_weights(train_rest(again).run_dir, ppo.run_dir)
    assert lines(tmp_path / "rest", "grow-1")[0]["grower"].startswith(str(ppo.run_dir))
    for suite, metric, keys in (
        ("gtbench", "nra", {"games": ["nim"], "matches": 2, "decoding": "legal"}),
        ("bandit", "median_reward", {"horizon": 3, "replicates": 2}),
    ):
        keys |= {"run_dir": str(tmp_path / suite), "checkpoint": str(finished.run_dir)}
        rows = evaluate(EvalConfig(suite=suite, **keys)).rows
        assert any(r.metric == metric and (r.model or "").endswith("step_000002") for r in rows)
