"""What each release stored must open and resume. write_archive.py makes the archives."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
ORIGINAL_ROOT = "/tmp/outplay-release"


def read_commands(archive_path):
    with tarfile.open(archive_path) as archive:
        return json.load(archive.extractfile("./commands.json"))


def read_json(path):
    return json.loads(Path(path).read_text())


def read_transcripts(directory):
    paths = Path(directory).glob("**/transcripts/*.jsonl")
    return [json.loads(line) for path in sorted(paths) for line in path.read_text().splitlines()]


@pytest.fixture
def extract(tmp_path, monkeypatch):
    monkeypatch.setattr("outplay.training.ppo.stage.draw_curves", lambda *_: None)

    def extract_archive(archive_path, is_moved=True):
        """Fill the working directory. Unless `is_moved`, the recorded paths are its own."""
        with tarfile.open(archive_path) as archive:
            archive.extractall(tmp_path, filter="data")
        if not is_moved:
            for path in (*tmp_path.rglob("*.json"), *tmp_path.rglob("*.yaml")):
                path.write_text(path.read_text().replace(ORIGINAL_ROOT, str(tmp_path)))
        return read_commands(archive_path)

    return extract_archive


@pytest.mark.parametrize(
    ("archive", "name", "is_moved"),
    [
        pytest.param(archive, name, is_moved, id=f"{archive.name[:-7]}-{name}-{is_moved}")
        for archive in ARCHIVES
        for name in read_commands(archive)
        for is_moved in (True, False)
        if is_moved or name in ("chained-stopped", "eval-base-stopped")
    ],
)
def test_released_run_resumes_with_its_saved_work(outplay, extract, archive, name, is_moved):
    command, directory = extract(archive, is_moved)[name], Path(f"{name}-run")
    episodes = read_transcripts(directory)
    weights = {path: path.read_bytes() for path in directory.glob("checkpoints/*/*l.safetensors")}

    status, output = outplay(*command)

    assert status == 0, output.err
    assert read_json(directory / "results.json")
    assert all(path.read_bytes() == content for path, content in weights.items())
    resumed = read_transcripts(directory)
    assert all(episode in resumed for episode in episodes)
    if not name.endswith("stopped"):
        assert len(resumed) == len(episodes)


def test_released_evaluation_keeps_its_token_limit_when_extended(outplay, extract):
    command = extract(ARCHIVES[0])["eval-gsm8k-stopped"]
    for _ in range(2):  # the first resume rewrites run.json
        status, output = outplay(*command)
        assert status == 0, output.err
        assert "max_new_tokens=256" in output.err
    calls = [call for line in read_transcripts("eval-gsm8k-stopped-run") for call in line["calls"]]
    assert max(call["reply_tokens"] for call in calls) == 256
    assert "max_new_tokens (was 256)" in outplay(*command, "max_new_tokens=1024")[1].err


def test_released_evaluation_refuses_a_retrained_teacher(outplay, extract):
    commands = extract(ARCHIVES[0], is_moved=False)
    assert outplay(*commands["dqn"], "steps=8")[0] == 0
    status, output = outplay(*commands["eval-dqn"])
    assert status == 1
    assert "evaluated (was" in output.err


def test_released_evaluation_follows_a_renamed_run_and_refuses_another(outplay, extract):
    command = extract(ARCHIVES[0], is_moved=False)["eval-exact"]
    Path("full-run").rename("renamed")
    assert "evaluated (was" in outplay(*command, "checkpoint=sampled-run")[1].err
    assert outplay(*command, "checkpoint=renamed")[0] == 0


def test_released_adapter_never_falls_back_to_the_untrained_base(outplay, extract):
    extract(ARCHIVES[0])
    export = ("export", "checkpoint=chained-stopped-run", "model.name=base")
    assert outplay(*export, "output=exported")[0] == 0
    assert "step_000002" in Path("exported/README.md").read_text().partition("trained with")[0]
    shutil.rmtree("full-run")
    status, output = outplay(*export, "output=wrong")
    assert status == 1
    assert "has moved" in output.err


def test_released_checkpoints_keep_their_prompting_and_questions(outplay, extract):
    extract(ARCHIVES[0])
    games = ("eval", "games=[kuhn_poker]", "matches=2", "decoding=legal", "max_new_tokens=2")
    assert outplay(*games, "checkpoint=sampled-run", "run_dir=cot")[0] == 0
    assert {row["agent"] for row in read_json("cot/results.json")} == {"cot"}
    search = ("eval", "suite=qa", "agent=search", "corpus=corpus.txt", "checkpoint=after-rest-run")
    assert "was trained on 2 of these" in outplay(*search, "questions=questions.jsonl")[1].err
    memory = ("model.name=base", "agent=reflexion", "chains=1", "memory=eval-memory-run")
    assert outplay(*games, *memory, "run_dir=remembering")[0] == 0


def test_released_bandit_run_accepts_legal_decoding(outplay, extract):
    command = extract(ARCHIVES[0])["eval-bandit-stopped"]
    for decoding in ("legal", "free"):
        assert outplay(*command, f"decoding={decoding}")[0] == 0
        rows = read_json("eval-bandit-stopped-run/results.json")
        assert {row["decoding"] for row in rows if row.get("model")} == {decoding}


def test_released_round_robin_refuses_a_player_that_its_limit_would_truncate(outplay, extract):
    command = extract(ARCHIVES[0])["eval-players"]
    status, output = outplay(*command, "players=[random,prompt@full-run,cot@full-run]")
    assert status == 1
    assert "would truncate an added player" in output.err
