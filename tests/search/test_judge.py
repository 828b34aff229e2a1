"""The judge's verdicts, and long questions, through `suite=qa agent=search`."""

import json

import pytest

from outplay.agents.search.config import SecondModel
from outplay.agents.search.models import Named
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.stage import evaluate
from outplay.llm.completions import RefusalError
from outplay.llm.serving import Served


@pytest.fixture
def run_judged(monkeypatch, scripted, tmp_path):
    """Evaluate one question for each key of `verdicts`, whose value is the judge's reply."""

    def run_judged(verdicts, refused_question=None, **judge_settings):
        def reply_as_agent(messages):
            if refused_question and refused_question in messages[-1].content:
                raise RefusalError("filtered")
            return 'answer("Voss")' if "draft(" in messages[-1].content else "stop()"

        def reply_as_judge(messages):
            return next(text for key, text in verdicts.items() if key in messages[-1].content)

        chats = {None: scripted(reply_as_agent), "judge": scripted(reply_as_judge)}

        def find_model(config, *_):
            label = config.name or "agent"
            return Named(config, label, server=Served(chats[config.name], label, is_local=False))

        monkeypatch.setattr(Named, "find", find_model)
        rows = [{"question": key, "answer": "Voss", "context": "By Voss."} for key in verdicts]
        (tmp_path / "questions.json").write_text(json.dumps(rows))
        config = EvalConfig(
            suite="qa",
            agent="search",
            compare=False,
            questions=str(tmp_path / "questions.json"),
            judge=SecondModel(name="judge", **judge_settings),
            run_dir=str(tmp_path / "run"),
        )
        results = evaluate(config).rows
        return [row for row in results if row.metric == "judged_accuracy" and not row.variant]

    return run_judged


def test_judge_leaves_out_unclear_verdict(run_judged):
    (row,) = run_judged({"Who?": "True", "When?": "False", "Why?": "Perhaps."})
    assert (row.value, row.n) == (0.5, 2)


def test_judge_reports_no_accuracy_when_most_verdicts_are_unclear(run_judged, capsys):
    assert run_judged({"Who?": "True", "When?": "Perhaps.", "Why?": "Perhaps."}) == []
    assert "on 2 of 3 questions" in "".join(capsys.readouterr())


@pytest.mark.parametrize("settings", [{"thinking": True}, {"thinking_tokens": 100}])
def test_judge_keeps_separate_verdicts_for_thinking_settings(run_judged, settings):
    assert run_judged({"Who?": "True"})[0].value == 1
    assert run_judged({"Who?": "False"}, **settings)[0].value == 0
    assert run_judged({"Who?": "False"})[0].value == 1


def test_judge_scores_refused_question_after_rerun(run_judged, tmp_path):
    verdicts = {"Who?": "True", "When?": "False"}
    (row,) = run_judged(verdicts, refused_question="When?")
    assert (row.value, row.n) == (1, 1)
    (tmp_path / "run/refusals/questions-search.jsonl").unlink()
    (row,) = run_judged(verdicts)
    assert (row.value, row.n) == (0.5, 2)


def test_judge_and_agent_read_whole_long_question(run_judged, tmp_path):
    run_judged({"Some background. " * 200 + "Who built the lighthouse?": "True"})
    (line,) = (tmp_path / "run/transcripts/questions-search.jsonl").read_text().splitlines()
    assert "Who built the lighthouse?" in json.loads(line)["steps"][0]["request"]
