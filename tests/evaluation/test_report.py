import csv
import json
import re
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from outplay.errors import OutplayError
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.report.conditions import gather
from outplay.evaluation.report.config import ReportConfig
from outplay.evaluation.report.curves import POINTS, averaged, learning_curves
from outplay.evaluation.report.leaderboard import rank
from outplay.evaluation.report.sources import find_sources
from outplay.evaluation.report.stage import write_report
from outplay.evaluation.stage import evaluate
from outplay.solvers.intervals import estimate_paired_difference
from outplay.storage.files import as_lines, read_lines
from outplay.storage.metrics import METRICS

ROW = {"suite": "gtbench", "task": "nim", "agent": "cot", "opponent": "mcts", "metric": "nra"}
RECIPES = Path(__file__).parents[2]


def make_run(folder, rows=(), transcripts=None, stage="eval", **settings):
    """`rows=None` leaves it unfinished."""
    (folder / "transcripts").mkdir(parents=True)
    settings = {"suite": "gtbench", "seed": 0, "agent": "cot", "opponent": "mcts"} | settings
    manifest = {"format_version": 1, "stage": stage, "id": "0", "settings": settings}
    (folder / "run.json").write_text(json.dumps(manifest))
    if rows is not None:
        (folder / "results.json").write_text(json.dumps([ROW | {"value": 0.0} | r for r in rows]))
    for name, records in (transcripts or {}).items():
        (folder / f"transcripts/{name}.jsonl").write_text(as_lines(records))
    return folder


def matches(payoffs, **more):
    """As release 0.1 wrote them, unless `more` adds a key from the episode's number."""
    return [
        {"episode": n, "agent_seat": 0, "returns": [p, -p], "forfeited_by": None, "moves": []}
        | {key: value(n) for key, value in more.items()}
        for n, p in enumerate(payoffs)
    ]


def table(folder, name, *runs):
    write_report(ReportConfig(list(map(str, runs)), str(folder / "report.html")))
    path = folder / f"report-{name}.csv"
    return (
        list(csv.DictReader(path.open(encoding="utf-8-sig", newline=""))) if path.exists() else []
    )


def ranks(folder, *runs):
    lines = table(folder, "leaderboard", *runs)
    return {line["agent"]: int(line["rank"]) for line in lines if line["rank"]}


def sections(*runs):
    return rank(gather(find_sources(list(map(str, runs)))))


@pytest.mark.parametrize(
    "unlike",
    [
        {"decoding": "free"},
        {"temperature": 0.2},
        {"protocol": "original"},
        {"aids": "true simulator"},
        {"opponent": "random"},
        {"opponent_model": "org/rival"},
        {"parameters": "target=20"},
        {"variant": "4-step"},
    ],
)
def test_only_like_conditions_are_ranked_together(tmp_path, unlike):
    like = {"decoding": "legal", "temperature": 1.0}
    rows = [like | {"agent": "low", "value": -0.5}, like | {"agent": "high", "value": 0.5}]
    run = make_run(tmp_path / "run", [*rows, like | unlike | {"agent": "other", "value": 0.9}])
    assert ranks(tmp_path, run) == {"high": 1, "low": 2}
    (value,) = unlike.values()
    assert str(value).removeprefix("org/") in (tmp_path / "report-tables.md").read_text()
    assert str(value).removeprefix("org/") in (tmp_path / "report.html").read_text()


def test_kuhn_is_ranked_by_chips_and_exploitability_upward(tmp_path):
    figures = {"always_bet": (0.185, -0.111, 0.33), "optimal": (0.0, 0.0, 0.0)}
    rows = [
        {"task": "kuhn_poker", "agent": agent, "metric": metric, "value": value}
        | ({"suite": "exact", "opponent": None} if metric == "exploitability" else {})
        for agent, values in figures.items()
        for metric, value in zip(("nra", "mean_return", "exploitability"), values, strict=True)
    ]
    played, exact = (section.boards[0] for section in sections(make_run(tmp_path, rows)))
    assert (played.metric, played.columns) == ("mean_return", ["nra"])
    for board in (played, exact):
        assert [s.entry.agent for s in board.standings] == ["optimal", "always_bet"]


def test_a_leader_is_clear_only_beyond_every_interval(tmp_path):
    def leader(name, high):
        rows = [
            {"agent": "a", "value": 0.8, "low": 0.6, "high": 0.9},
            {"agent": "b", "value": 0.4, "low": 0.3, "high": 0.5},
            {"agent": "c", "value": 0.4, "low": 0.0, "high": high},
        ]
        standings = sections(make_run(tmp_path / name, rows))[0].boards[0].standings
        assert [standing.rank for standing in standings] == [1, 2, 2]
        return standings[0]

    assert leader("apart", 0.5).is_clear
    assert not leader("meeting", 0.7).is_clear


def test_settings_tell_opponents_and_namesakes_apart(tmp_path):
    for job, (simulations, samples) in enumerate([(1000, 3), (1000, 5), (10, 5)]):
        settings = {"mcts.simulations": simulations, "sc_cot.samples": samples}
        make_run(tmp_path / str(job), [{"value": job / 10}], **settings)
    strong, weak = sections(tmp_path)
    assert weak.arena.opponent == "mcts, mcts.simulations=10"
    names = [standing.entry.name for standing in strong.boards[0].standings]
    assert names == ["cot · sc_cot.samples=5", "cot · sc_cot.samples=3"]


def test_means_of_other_games_and_other_problems_are_not_ranked_together(tmp_path):
    problems = {"suite": "gsm8k", "task": "test", "opponent": None, "metric": "success_rate"}
    for name, game, n, data in (("a", "pig", 10, "x"), ("b", "nim", 20, "x"), ("c", "go", 10, "y")):
        make_run(
            tmp_path / name, [{"task": game}, {"task": "mean"}, problems | {"n": n}], data=data
        )
    assert ranks(tmp_path, tmp_path) == {}


def test_a_sweep_over_games_is_one_line_of_the_overview(tmp_path):
    for job, game in enumerate(("nim", "pig", "nim")):
        make_run(tmp_path / str(job), [{"task": game}])
    (lines,) = sections(tmp_path)[0].overview().values()
    assert [list(line.cells) for line in lines] == [["nim", "pig"], ["nim"]]


def test_tit_for_tat_stays_in_the_table_of_mcts(tmp_path):
    rows = [{}, {"task": "prisoners_dilemma", "opponent": "tit_for_tat"}]
    (section,) = sections(make_run(tmp_path, rows))
    assert [label.text for label in section.boards[1].common] == ["against tit_for_tat"]


def test_baselines_are_ranked_and_trials_are_tabled(tmp_path):
    shared = {"suite": "code", "task": "mbpp", "opponent": None, "metric": "success_rate", "n": 9}
    figures = [
        ("reflexion", None, 0.6),
        ("reflexion", "trial 2", 0.6),
        ("reflexion", "trial 1", 0.3),
        ("retry", "baseline", 0.4),
        ("retry", "baseline, trial 1", 0.3),
        ("retry", "baseline, trial 2", 0.4),
    ]
    rows = [shared | {"agent": a, "variant": variant, "value": v} for a, variant, v in figures]
    gain = rows[0] | {"metric": "success_gain", "variant": "over retry", "value": 0.2}
    assert ranks(tmp_path, make_run(tmp_path / "run", [*rows, gain])) == {
        "reflexion": 1,
        "retry": 2,
    }
    markdown = (tmp_path / "report-tables.md").read_text()
    assert "| 1 | reflexion | 0.600 | 0.200 | 9 | run |" in markdown
    assert "| reflexion | 0.300 | 0.600 | 9 |\n| retry (baseline) | 0.300 | 0.400 | 9 |" in markdown


def test_folders_of_every_kind_are_found_once_and_in_order(tmp_path):
    trained = make_run(tmp_path / "demo", [{"suite": "exact"}, {}], stage="run")
    make_run(trained / "eval/base", [{}])
    for job in (10, 2):
        make_run(tmp_path / f"sweep/{job}", None)
    recipe = tmp_path / "recipes/demo"
    recipe.mkdir(parents=True)
    shutil.copy(trained / "results.json", recipe)
    given = [tmp_path / "sweep", trained, recipe, trained / "eval", recipe / "results.json"]
    found = [(s.name, len(s.rows), s.finished) for s in find_sources(list(map(str, given)))]
    assert found == [
        ("sweep/2", 0, False),
        ("sweep/10", 0, False),
        (f"{tmp_path.name}/demo", 1, True),
        ("demo/eval/base", 1, True),
        ("recipes/demo", 2, True),
    ]


def test_every_published_figure_reaches_the_tables(tmp_path):
    recipe = RECIPES / "training/demo"
    published = json.loads((recipe / "results.json").read_text())
    exported = table(tmp_path, "leaderboard", recipe)
    assert sorted(float(line["value"]) for line in exported) == sorted(
        r["value"] for r in published
    )


def test_real_runs_are_paired_episode_by_episode(tmp_path):
    payoffs = {}
    for agent in ("random", "optimal"):
        config = EvalConfig(str(tmp_path / agent), agent=agent, games=["kuhn_poker"], matches=600)
        records = read_lines(evaluate(config).run_dir / "transcripts/kuhn_poker.jsonl")
        ordered = sorted(records, key=lambda record: record["episode"])
        payoffs[agent] = np.array([record["returns"][record["agent_seat"]] for record in ordered])
    (line,) = table(tmp_path, "comparison", tmp_path / "random", tmp_path / "optimal")
    assert [line[key] for key in ("run", "reference", "n")] == ["optimal", "random", "600"]
    deals = (payoffs["optimal"] - payoffs["random"]).reshape(-1, 2).mean(1)
    assert float(line["difference"]) == pytest.approx(deals.mean())
    # With this many deals, the padded interval is a little wider than the textbook's.
    textbook = 2 * 1.96 * deals.std() / np.sqrt(len(deals))
    assert textbook < float(line["high"]) - float(line["low"]) < 1.25 * textbook


def test_pairs_use_shared_episodes_and_the_clusters_of_both_runs(tmp_path, rng):
    old, new = rng.choice([-2.0, 1.0], 60), rng.choice([-1.0, 2.0], 40)
    chained = matches(
        new,
        score=lambda n: new[n],
        bounds=lambda _: [-2, 2],
        cluster=lambda n: n // 2 % 5,
        void=lambda n: n == 39,
    )
    make_run(tmp_path / "a", transcripts={"kuhn_poker": matches(old)[::-1]})
    make_run(tmp_path / "b", transcripts={"kuhn_poker": chained})
    expected = estimate_paired_difference(new[:39], old[:39], np.arange(39) // 2 % 5, -2, 2)
    for order, sign in (("ab", 1), ("ba", -1)):
        (line,) = table(tmp_path, "comparison", *(tmp_path / name for name in order))
        found = sorted(sign * float(line[key]) for key in ("low", "difference", "high"))
        assert found == pytest.approx([expected.low, expected.value, expected.high])
        assert (line["n"], line["clusters"]) == ("39", "5")


@pytest.mark.parametrize(
    "unlike",
    [{"seed": 1}, {"opponent": "random"}, {"protocol": "original"}, {"mcts.simulations": 10}],
)
def test_a_run_is_compared_with_the_first_that_played_its_episodes(tmp_path, unlike):
    for name, settings in (("a", unlike), ("b", {}), ("c", {"agent": "rap"}), ("d", {})):
        settings = {"mcts.simulations": 1000} | settings
        make_run(tmp_path / name, transcripts={"nim": matches([1, -1])}, **settings)
    lines = table(tmp_path, "comparison", *(tmp_path / name for name in "abcd"))
    assert [(line["run"], line["reference"]) for line in lines] == [("c", "b"), ("d", "b")]
    assert table(tmp_path, "comparison", tmp_path / "a", tmp_path / "b") == []


def test_problems_are_paired_only_where_they_are_the_same(tmp_path):
    for agent, texts in (("cot", "abc"), ("rap", "abx")):
        records = [
            {"episode": n, "problem": text, "success": agent == "rap"}
            for n, text in enumerate(texts)
        ]
        make_run(tmp_path / agent, [], {f"test-{agent}": records}, suite="gsm8k", agent=agent)
    (line,) = table(tmp_path, "comparison", tmp_path / "cot", tmp_path / "rap")
    assert (line["episodes"], line["difference"], line["n"]) == ("test", "1.0", "2")


@pytest.mark.parametrize(
    "name", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", " =1", "<script>1</script>", "a|b\n![c](d)"]
)
def test_names_stay_text_in_the_exports(tmp_path, name):
    (line,) = table(
        tmp_path, "leaderboard", make_run(tmp_path / "r", [{"agent": name, "value": -1}])
    )
    assert line["agent"] == (name if name[0] in "<a" else f"'{name}")
    assert line["value"] == "-1"
    page = MarkdownIt().enable("table").render((tmp_path / "report-tables.md").read_text())
    assert len(re.findall("<td>", page)) == 5
    assert "<td>-1</td>" in page and "<script" not in page and "<img" not in page


def test_learning_curves_of_real_training(trained, tmp_path):
    lines = [{"phase": "dqn", "task": "nim", "step": n, "td_loss": 1 / n} for n in (1, 2)]
    lines += [{"phase": "test", "task": "qa", "generation": 1, "step": 9, "f1": 0.5}]
    (make_run(tmp_path, stage="dqn") / "metrics.jsonl").write_text(as_lines(lines))
    charts = learning_curves(find_sources([str(trained.run_dir), str(tmp_path)]))
    drawn = {(chart.title, chart.subtitle) for group in charts.values() for chart in group}
    assert {("kuhn_poker", "exploitability"), ("all tasks", "reward"), ("nim", "TD loss")} <= drawn
    assert [chart.subtitle for chart in charts["ReST: held-out questions"]] == ["F1"]


@given(st.integers(1, 500), st.integers(1, 3))
def test_averaging_keeps_a_straight_line(steps, tasks):
    x, y = averaged([(s, 2.0 * s + 1) for s in range(steps) for _ in range(tasks)])
    assert min(steps, POINTS // 2) <= len(x) <= POINTS
    assert y == pytest.approx([2 * step + 1 for step in x])


def test_memory_does_not_follow_the_size_of_transcripts(tmp_path, rng):
    records = matches([1] * 400, moves=lambda _: [{"seat": 0, "reply": rng.bytes(20_000).hex()}])
    run = make_run(tmp_path, transcripts={"nim": records})
    tracemalloc.start()
    page = write_report(ReportConfig([str(run)]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6 and page.stat().st_size > 11e6

    write_report(ReportConfig([str(run)], viewer_megabytes=2))
    assert page.stat().st_size < 2.6e6
    assert re.search(r"viewer leaves out 3\d\d episodes", page.read_text())


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("results.json", "[{", "cannot load .*results.json"),
        ("results.json", "{}", "results.json is not a list"),
        ("results.json", json.dumps([ROW]), "row 1 has no 'value'"),
        ("results.json", json.dumps([ROW | {"value": "0,5"}]), "row 1: 'value' must be a number"),
        ("run.json", '{"format_version": 2}', "format version 2"),
        ("transcripts/nim.jsonl", as_lines(matches([1])) + "{\n", "nim.jsonl, line 2"),
    ],
)
def test_a_broken_file_is_named_and_nothing_is_written(tmp_path, file, text, message):
    (make_run(tmp_path) / file).write_text(text)
    with pytest.raises(OutplayError, match=message):
        write_report(ReportConfig([str(tmp_path)]))
    assert not list(tmp_path.glob("*report*"))


def test_bad_settings_are_refused(tmp_path):
    for config, message in (
        (ReportConfig(), "at least one run"),
        (ReportConfig([str(tmp_path / "none")]), "no run folder"),
        (ReportConfig([str(tmp_path)]), "holds no Outplay run"),
        (ReportConfig([str(tmp_path)], "results.json"), "must end in .html"),
    ):
        with pytest.raises(OutplayError, match=message):
            write_report(config)


def test_bandit_runs_have_figures_and_pairs_but_no_viewer(tmp_path):
    for agent in ("greedy", "thompson"):
        evaluate(EvalConfig(str(tmp_path / agent), suite="bandit", agent=agent, replicates=30))
    (line,) = table(tmp_path, "comparison", tmp_path)
    assert (line["run"].endswith("thompson"), line["n"]) == (True, "30")
    page = (tmp_path / "report.html").read_text()
    assert 'href="#bandits"' in page and 'href="#episodes"' not in page


def test_the_command_reports_on_unfinished_runs_without_torch(tmp_path):
    for name in "ab":
        run = make_run(tmp_path / name, None, {"nim": matches([1, -1])})
        with (run / "transcripts/nim.jsonl").open("a") as file:
            file.write('{"episode": 2, "age')
    program = "import sys, outplay.cli; outplay.cli.main(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, "report", "a", "b"], cwd=tmp_path, check=True)
    page = (tmp_path / "report.html").read_text()
    assert "2 runs, 4 episodes" in page and "Unfinished, so not on the leaderboard: a, b" in page
    assert write_report(ReportConfig([str(run)])) == run / "report.html"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def make_paired_runs(directory):
    return [make_run(directory / name, [{}], {"nim": matches([1, -1])}) for name in "ab"]


@pytest.mark.parametrize(
    "name", ["paper.html", "paper-tables.md", "paper-leaderboard.csv", "paper-comparison.csv"]
)
def test_report_refuses_to_overwrite_a_foreign_file(outplay, tmp_path, name):
    make_paired_runs(tmp_path)
    (tmp_path / name).write_text("my work")
    status, output = outplay("report", "a", "b", "output=paper.html")
    assert status == 1 and f"refusing to overwrite '{tmp_path / name}'" in output.err
    assert read_files(tmp_path) == {name: b"my work"}


def test_report_keeps_foreign_files_that_it_does_not_need(tmp_path):
    first, second = make_paired_runs(tmp_path)
    table(tmp_path, "comparison", first, second)
    assert table(tmp_path, "comparison", first) == []
    foreign_files = {"report-comparison.csv": b"my pairs", "report-trials.csv": b"my trials"}
    for name, content in foreign_files.items():
        (tmp_path / name).write_bytes(content)
    table(tmp_path, "leaderboard", first)
    assert foreign_files.items() <= read_files(tmp_path).items()
    assert "report-trials.csv" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("change", ["edit", "directory", "symlink"])
def test_report_refuses_to_overwrite_a_changed_export(tmp_path, change):
    runs, export = make_paired_runs(tmp_path), tmp_path / "report-leaderboard.csv"
    table(tmp_path, "leaderboard", *runs)
    original = export.rename(tmp_path / "original.csv")
    if change == "edit":
        export.write_bytes(original.read_bytes() + b"my note")
    elif change == "directory":
        export.mkdir()
    else:
        export.symlink_to(original)
    before = read_files(tmp_path)
    with pytest.raises(OutplayError, match="refusing to overwrite"):
        table(tmp_path, "leaderboard", runs[0])
    assert read_files(tmp_path) == before and export.exists()


@pytest.mark.parametrize("removed", [".report.outplay.json", "report.html"])
def test_report_replaces_its_own_output(tmp_path, removed):
    """Release 0.1 wrote the same files, but no manifest."""
    runs = make_paired_runs(tmp_path)
    table(tmp_path, "comparison", *runs)
    (tmp_path / removed).unlink()
    (tmp_path / "report-trials.csv").write_text("my trials")
    assert [line["run"] for line in table(tmp_path, "leaderboard", runs[1])] == ["b"]
    assert not (tmp_path / "report-comparison.csv").exists()
    assert (tmp_path / "report-trials.csv").read_text() == "my trials"


def test_report_refuses_to_overwrite_a_renamed_page(tmp_path):
    run = make_run(tmp_path, [{}])
    archive = write_report(ReportConfig([str(run)])).rename(tmp_path / "archive.html")
    with pytest.raises(OutplayError, match="refusing to overwrite"):
        write_report(ReportConfig([str(run)], str(archive)))


def test_catalog_declares_every_published_metric(capsys):
    sources = find_sources([str(RECIPES / "evaluation"), str(RECIPES / "training")])
    names = {row.metric for source in sources for row in source.rows}
    assert len(names) > 40 and names <= METRICS.keys()
    assert "kills/results.json: it is not a list of result rows" in capsys.readouterr().err


def test_leaderboard_ranks_by_regret_before_legal_rate(tmp_path):
    shared = {"suite": "exact", "task": "liars_dice", "opponent": None}
    rows = [
        shared | {"agent": agent, "metric": metric, "value": value}
        for agent, values in {"untrained": (0.164, 0.4), "trained": (0.228, 0.8)}.items()
        for metric, value in zip(("regret", "legal_rate"), values, strict=True)
    ]
    assert ranks(tmp_path, make_run(tmp_path / "run", rows)) == {"untrained": 1, "trained": 2}


def test_leaderboard_keeps_its_score_when_an_entrant_has_none(tmp_path):
    rows = [{"agent": "scored"}, *({"agent": a, "metric": "regret"} for a in ("scored", "void"))]
    assert sections(make_run(tmp_path, rows))[0].boards[0].metric == "nra"


def test_leaderboard_says_who_forfeited(tmp_path):
    rows = [{"task": "mean", "value": 0.84}, {"metric": "truncation_rate", "value": 0.001}]
    for task, completion_rate, forfeit_rate in (("nim", 0.0, 0.1), ("pig", 0.4, 0.0)):
        rates = {"nra": 0.8, "completion_rate": completion_rate, "forfeit_rate": forfeit_rate}
        rows += [{"task": task, "metric": m, "value": v, "n": 100} for m, v in rates.items()]
    lines = table(tmp_path, "leaderboard", make_run(tmp_path / "run", rows))
    assert {line["task"]: line["caveats"] for line in lines} == {
        "mean": "agent forfeited 5%; opponent forfeited 75%",
        "nim": "agent forfeited 10%; opponent forfeited 90%; under 1% of completions truncated",
        "pig": "opponent forfeited 60%",
    }
    for name in ("report.html", "report-tables.md", "report-overview.csv"):
        assert "opponent forfeited 75%" in (tmp_path / name).read_text()


def test_leaderboard_separates_means_with_and_without_kuhn(tmp_path):
    for name, score in (("old", 0.4), ("new", 0.2)):
        rows = [{"value": 0.2}, {"task": "kuhn_poker", "value": 0.5}]
        make_run(tmp_path / name, [*rows, {"task": "mean", "metric": "score", "value": score}])
    lines = [line for line in table(tmp_path, "leaderboard", tmp_path) if line["task"] == "mean"]
    assert {line["value"]: (line["rank"], "Kuhn" in line["caveats"]) for line in lines} == {
        "0.4": ("", True),
        "0.2": ("", False),
    }


def test_overview_export_has_a_column_for_each_task(tmp_path):
    rows = [{"value": 0.5, "low": 0.1, "high": 0.7}, {"task": "pig", "value": -0.25}]
    (line,) = table(tmp_path, "overview", make_run(tmp_path / "run", rows))
    columns = ("entrant", "nim nra", "nim nra low", "pig nra")
    assert [line[column] for column in columns] == ["cot", "0.5", "0.1", "-0.25"]
    assert "| cot | 0.500 [0.100, 0.700] | -0.250 |" in (tmp_path / "report-tables.md").read_text()


@pytest.mark.parametrize("order", [1, -1])
def test_comparison_pairs_a_model_with_a_model_free_agent(tmp_path, order):
    transcripts = {"nim-legal": matches([1, 1]), "nim-free": matches([-1, -1])}
    model = make_run(tmp_path / "model", None, transcripts)
    random = make_run(tmp_path / "random", None, {"nim": matches([1, -1])}, agent="random")
    lines = table(tmp_path, "comparison", *[random, model][::order])
    differences = {line["episodes"]: order * float(line["difference"]) for line in lines}
    assert differences == {"nim-legal": 1, "nim-free": -1}


def test_comparison_names_the_runs_that_it_cannot_pair(tmp_path):
    for decoding in ("legal", "free"):
        make_run(tmp_path / decoding, None, {f"nim-{decoding}": matches([1, 1])})
    assert table(tmp_path, "comparison", tmp_path / "legal", tmp_path / "free") == []
    assert "Not paired: legal, free." in (tmp_path / "report.html").read_text()


def test_report_identifies_an_opponent_by_its_fingerprint(tmp_path):
    opponents = {"first": ("x/t", "1"), "moved": ("y/t", "1"), "retrained": ("x/t", "2")}
    for name, (label, fingerprint) in opponents.items():
        rows = [{"opponent": "dqn", "opponent_model": label}]
        run = make_run(tmp_path / name, rows, {"nim": matches([1])}, opponent="dqn", rival=label)
        manifest = json.loads((run / "run.json").read_text())
        manifest["fingerprints"] = {"rival": fingerprint}
        (run / "run.json").write_text(json.dumps(manifest))
    runs = [tmp_path / name for name in opponents]
    (line,) = table(tmp_path, "comparison", *runs)
    assert (line["run"], line["reference"]) == ("moved", "first")
    assert [len(section.boards[0].standings) for section in sections(*runs)] == [2, 1]


@pytest.mark.parametrize(
    ("first", "rerun"),
    [
        ({"games": ["nim", "kuhn_poker"], "matches": 40}, {"games": ["nim"], "matches": 10}),
        ({"games": ["nim"], "matches": 40, "protocol": "original"}, {"matches": 10}),
    ],
)
def test_comparison_counts_the_episodes_of_the_latest_results(tmp_path, pick, first, rerun):
    for agent in ("random", "optimal"):
        evaluate(EvalConfig(str(tmp_path / agent), agent=agent, **first))
    rows = evaluate(EvalConfig(str(tmp_path / "random"), agent="random", **first | rerun)).rows
    (line,) = table(tmp_path, "comparison", tmp_path / "optimal", tmp_path / "random")
    assert (line["episodes"], line["n"]) == ("nim", "10")
    assert float(line["mean"]) == pytest.approx(pick(rows, metric="nra").value)


def test_comparison_counts_the_replacements_of_void_matches(tmp_path):
    """With 4 matches, seat 0 needed episodes 0, 2, 4 and 6, and seat 1 only 1 and 3."""
    records = matches([n in (1, 3, 4, 6) for n in range(12)], void=lambda n: n in (0, 2))
    rows = [{"metric": "distinct_matches", "n": 6, "protocol": "original"}]
    for name in "ab":
        make_run(tmp_path / name, rows, {"nim": records}, protocol="original")
    (line,) = table(tmp_path, "comparison", tmp_path / "a", tmp_path / "b")
    assert (line["n"], line["mean"]) == ("4", "1.0")


def test_comparison_counts_the_problems_of_the_latest_results(tmp_path):
    records = [{"episode": n, "problem": str(n), "success": n < 3} for n in (5, 4, 3, 2, 0)]
    row = {"suite": "gsm8k", "task": "test", "opponent": None, "metric": "success_rate", "n": 2}
    for name in "ab":
        transcripts = {"test-cot": records, "test-sc_cot-same-budget": records}
        make_run(tmp_path / name, [row], transcripts, suite="gsm8k")
    (line,) = table(tmp_path, "comparison", tmp_path / "a", tmp_path / "b")
    assert (line["n"], line["mean"]) == ("2", "1.0")


def test_bandit_figures_survive_a_changed_model_path(tmp_path):
    evaluate(EvalConfig(str(tmp_path), suite="bandit", agent="greedy", replicates=3, horizon=10))
    points = [point | {"model": "moved/step_1"} for point in read_lines(tmp_path / "curves.jsonl")]
    (tmp_path / "curves.jsonl").write_text(as_lines(points))
    assert 'href="#bandits"' in write_report(ReportConfig([str(tmp_path)])).read_text()


def test_rating_carries_the_forfeits_of_its_pairings(tmp_path):
    shared = {"suite": "round_robin", "n": 10}
    rates = {"completion_rate": 0.6, "forfeit_rate": 0.4}
    rows = [shared | {"metric": metric, "value": value} for metric, value in rates.items()]
    rows += [shared | {"agent": a, "opponent": None, "metric": "rating"} for a in ("cot", "mcts")]
    lines = table(tmp_path, "leaderboard", make_run(tmp_path / "run", rows, suite="round_robin"))
    assert {line["agent"]: line["caveats"] for line in lines if line["metric"] == "rating"} == {
        "cot": "agent forfeited 40%",
        "mcts": "opponent forfeited 40%",
    }


def test_leaderboard_caveats_of_a_real_mean_over_games(tmp_path):
    games = ["kuhn_poker", "nim", "negotiation"]
    evaluate(EvalConfig(str(tmp_path / "run"), agent="random", games=games, matches=20))
    lines = table(tmp_path, "leaderboard", tmp_path / "run")
    caveats = {line["task"]: line["caveats"] for line in lines}
    assert caveats["mean"] == "" and caveats["negotiation"].endswith("reached agreement")


def test_comparison_omits_a_bandit_player_whose_reward_is_withheld(tmp_path):
    shared = {"suite": "bandit", "task": "hard", "opponent": None, "n": 1}
    record = {"episode": 0, "agent": "cot", "score": 0.5, "bounds": [0, 1]}
    metrics = {"a": "median_reward", "b": "median_reward", "c": "unparsable_rate"}
    for name, metric in metrics.items():
        rows = [shared | {"metric": metric}]
        make_run(tmp_path / name, rows, {"hard-10-cot": [record]}, suite="bandit")
    lines = table(tmp_path, "comparison", *(tmp_path / name for name in metrics))
    assert [line["run"] for line in lines] == ["b"]
