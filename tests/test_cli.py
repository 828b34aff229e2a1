import json
import re
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name

import pytest
import yaml

from outplay.cli import COMMANDS


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train", "unknown command 'train'"),
        ("dqn games=[chss]", "unknown game 'chss' (did you mean chess?)"),
        (
            "dqn games=[chess]",
            "chess can be played, but not solved or trained on: it has more than",
        ),
        ("ppo games=[matrix_pd]", "it is not zero-sum"),
        ("eval suite=exact agent=random games=[go]", "it has more than"),
        ("eval agent=optimal games=[backgammon]", "it has more than"),
        ("eval agent=mcts games=[phantom_ttt]", "its hidden state cannot be resampled"),
        ("play agent=mcts game=dark_chess", "its hidden state cannot be resampled"),
        ("dqn games=[]", "games is empty"),
        ("dqn games=nim", "key=[a,b]"),
        ("dqn games=[nim", "games=[nim"),
        ("dqn pig.target=5000", "from 2 to 100"),
        ("dqn games.x=nim", "cannot apply the overrides"),
        ("dqn hidden=[[1]]", "hidden must be a flat list"),
        ("dqn hidden=[100000]", "sizes from 1 to 4,096"),
        ("dqn replay_size=10000000000", "replay_size must be at most 50,000,000"),
        ("dqn batch_size=1000000000", "batch_size must be at most"),
        ("dqn recorded_games=1000000000", "recorded_games must be at most"),
        ("run dqn.parallel_games=1000000000", "dqn.parallel_games must be at most"),
        ("eval model=null", "cannot apply the overrides"),
        ("eval model.server.url=http://127.0.0.1:1/v1", "model.server.url needs model=server"),
        ("eval judge.server.retries=1", "judge.server.retries needs model@judge=server"),
        ("eval games.0=nim", "games.0 cannot be set while games is null"),
        ("ppo stepz=3", "unknown key 'stepz'"),
        ("ppo +stepz=3", "unknown key 'stepz'"),
        ("ppo lora.rnk=3", "unknown key 'lora.rnk'"),
        ("ppo steps=many", "'many'"),
        ("ppo steps=0", "steps must be above 0"),
        ("ppo learning_rate=nan", "learning_rate must be"),
        ("ppo mode=grpo", "unknown mode 'grpo'"),
        ("ppo model=huge", "unknown model 'huge'"),
        ("ppo model.name=./no/such/model", "cannot load model './no/such/model'"),
        ("ppo model.name={model} model.device=tpu", "unknown model.device"),
        ("ppo model.name={model} lora.modules=[nothing]", "names no linear layer"),
        ("ppo teacher=nowhere", "teacher path 'nowhere' does not exist"),
        ("ppo teacher={teacher}", "no teacher for liars_dice"),
        ("ppo mode=sampled sampled.samples_per_state=1", "holding a mixture in kuhn_poker"),
        ("ppo mode=sampled all_moves.format_weight=1", "need mode=all_moves"),
        ("ppo reward=outcome", "needs mode=sampled"),
        ("ppo checkpoint={trained} model=smollm2_135m", "was trained from"),
        ("run eval.matches=3", "matches must be even"),
        ("eval checkpoint={trained} model.name={other}", "was trained from"),
        ("eval checkpoint=nowhere", "'nowhere' does not exist"),
        ("eval checkpoint={teacher}", "neither a checkpoint"),
        ("eval agent=dqn", "needs checkpoint="),
        ("eval agent=dqn checkpoint={teacher} games=[nim]", "exact teacher"),
        ("eval agent=random opponent=oracle", "unknown opponent 'oracle'"),
        ("eval agent=optimal games=[connect_four]", "optimal cannot play connect_four"),
        ("eval agent=optimal opponent=tit_for_tat", "no game in common"),
        ("eval suite=exact agent=random games=[negotiation]", "played, but not solved"),
        ("eval suite=exact agent=mcts", "use suite=gtbench"),
        ("eval suite=round_robin players=[mcts]", "needs two or more"),
        ("eval agent=random memory=nowhere", "memory 'nowhere' is not"),
        ("eval agent=rap rap.rewards=[luck]", "unknown reward in rap.rewards"),
        ("eval protocol=paper", "unknown protocol 'paper'"),
        ("eval model=server model.server.url=localhost", "must look like http://"),
        ("eval model=server model.server.url=http://me:pw@127.0.0.1/v1", "no key or password"),
        ("ppo games=[breakthrough]", "played, but not solved"),
        ("play game=../chess", "unknown game '../chess'"),
        ("report nowhere", "nowhere"),
        (
            "eval agent=random model.device=tpu opponent=base model.name={model}",
            "unknown model.device",
        ),
        ("eval suite=bandits", "unknown suite 'bandits'"),
        ("eval temperature=0", "greedy players repeat one match"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(
    outplay, tmp_path, teacher, trained, model_folder, arguments, cause
):
    places = {
        "teacher": teacher,
        "trained": trained.run_dir,
        "model": model_folder(),
        "other": model_folder("gpt2"),
    }
    status, output = outplay(*arguments.format(**places).split())
    assert status == 1
    (line,) = output.err.splitlines()
    assert cause in line
    assert not list(tmp_path.iterdir())


def read_summary(output):
    """Map each game in the closing table of `outplay run` to its other cells."""
    rows = [re.split(r"\s{2,}", line.strip()) for line in output.splitlines()]
    return {row[0]: row[1:] for row in rows if len(row) > 3 and row[0] != "game"}


@pytest.mark.parametrize("opponent", ["base", "random"])
def test_run_measures_before_when_the_start_is_not_the_opponent(
    outplay, tmp_path, trained, teacher, opponent
):
    """With a learning rate of 0 nothing changes, however well the starting checkpoint plays."""
    status, output = outplay(
        *("run", "run_dir=run", f"checkpoint={trained.run_dir}", f"teacher={teacher}", "steps=1"),
        *("games=[kuhn_poker]", "learning_rate=0", "lora.enabled=false", "eval.decoding=legal"),
        *(f"eval.opponents=[{opponent}]", "eval.matches=60"),
    )
    assert status == 0
    rows = json.loads((tmp_path / f"run/eval/before-{opponent}-20/results.json").read_text())
    (chips,) = [row["value"] for row in rows if row["metric"] == "mean_return"]
    before, after, change, verdict = read_summary(output.out)["kuhn_poker"]
    assert before == after.split()[0] == f"{chips / 2:z.2f}"
    assert (change.split()[0], verdict) == ("0.00", "no")


def test_demo_preset_composes_under_overrides(outplay):
    config = yaml.safe_load(outplay("run", "experiment=demo", "steps=7", "--cfg", "job")[1].out)
    assert (config["steps"], config["eval"]["decoding"], len(config["games"])) == (7, "legal", 5)


def test_run_trains_evaluates_and_reports(outplay, tmp_path, model_folder):
    arguments = (
        *("run", "run_dir='my [run]'", f"model.name={model_folder()}", "steps=6", "dqn.steps=10"),
        *("dqn.recorded_games=400", "games=[nim,pig]", "pig.target=12", "pig.extra_targets=[8]"),
        *("eval.matches=4", "test_states=12", "validation_states=2"),
    )
    status, output = outplay(*arguments)
    assert status == 0
    folder = tmp_path / "my [run]"
    assert yaml.safe_load((folder / "config.yaml").read_text())["pig"]["target"] == 12
    rows = json.loads((folder / "results.json").read_text())
    keys = [
        tuple(item for item in row.items() if item[0] not in ("value", "low", "high", "n"))
        for row in rows
    ]
    assert len(set(keys)) == len(rows)
    means = [
        row
        for row in rows
        if (row["task"], row["metric"], row["opponent"]) == ("mean", "nra", "base")
    ]
    assert [row["decoding"] for row in means] == ["legal", "free"]
    assert {"optimal_move_rate", "legal_rate"} <= {row["metric"] for row in rows}
    table = read_summary(output.out)
    assert list(table) == ["nim", "pig target=12", "mean"]
    assert [cells[0] for cells in table.values()] == ["0.00"] * 3
    assert table["mean"][1] == "{value:z.2f} [{low:z.2f}, {high:z.2f}]".format(**means[0])
    assert "NRA is (wins - losses) / matches" in output.out
    assert len(output.out.splitlines()) < 15
    assert "Resuming from step 6" in outplay(*arguments)[1].err
    assert json.loads((folder / "results.json").read_text()) == rows


@pytest.mark.filterwarnings("error")
def test_a_sweep_gives_each_job_its_own_folder(outplay, tmp_path):
    arguments = ("eval", "--multirun", "agent=random", "games=[nim]", "matches=2", "seed=1,2")
    assert (
        outplay(*arguments, "run_dir=sweep")[0] == outplay(*arguments, "run_dir=s${seed}")[0] == 0
    )
    for folder, seed in (("sweep/0", 1), ("sweep/1", 2), ("s1", 1), ("s2", 2)):
        assert yaml.safe_load((tmp_path / folder / "config.yaml").read_text())["seed"] == seed


def test_cfg_prints_the_composed_config(outplay):
    config = yaml.safe_load(
        outplay("eval", "suite=exact", "model=smollm2_360m", "--cfg", "job")[1].out
    )
    assert (config["suite"], config["pig"]["target"]) == ("exact", 50)
    assert config["model"]["name"].endswith("360M-Instruct")


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "outplay", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "batch_size" in done.stdout
    assert " torch\n" not in done.stderr


def test_the_manual_names_every_setting():
    manual = "".join(page.read_text() for page in (Path(__file__).parents[1] / "docs").glob("*.md"))

    def keys(settings):
        for key, value in settings.items():
            yield from keys(value) if isinstance(value, dict) and key != "mix" else [key]

    for command in COMMANDS.values():
        settings = asdict(resolve_name(command.config)())
        assert [key for key in keys(settings) if not re.search(rf"[`.]{key}[`.=]", manual)] == []
