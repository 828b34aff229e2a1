import json
from unittest.mock import Mock

import pytest

from outplay.errors import OutplayError
from outplay.storage import checkpoints, tracking
from outplay.storage.config import StageConfig, WandbConfig
from outplay.storage.run import open_run

KEY = "0123456789abcdef" * 2 + "01234567"


def save(run_dir, step, fail=False):
    path = checkpoints.checkpoint_path(run_dir, step)
    with checkpoints.writing(checkpoints.Checkpoint(path, "base", "lora", step, {})) as folder:
        (folder / "adapter_model.safetensors").write_text("weights")
        # What a kill at this moment would leave behind.
        assert not path.exists()
        assert getattr(checkpoints.newest_checkpoint(run_dir), "step", 0) < step
        if fail:
            raise OSError("No space left on device")
    return path


def test_a_failed_save_leaves_the_last_checkpoint(tmp_path):
    kept = save(tmp_path, 1)
    with pytest.raises(OSError, match="space"):
        save(tmp_path, 2, fail=True)
    assert list(kept.parent.iterdir()) == [kept]
    assert checkpoints.find_checkpoint(str(tmp_path)).path == kept


def test_a_newer_format_or_missing_weights_are_named(tmp_path):
    path = save(tmp_path, 1)
    (path / "adapter_model.safetensors").rename(path / "adapter_model.bin")
    with pytest.raises(OutplayError, match=r"has no adapter_model\.safetensors"):
        checkpoints.find_checkpoint(str(path))
    (path / "outplay.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(OutplayError, match="format version 2"):
        checkpoints.find_checkpoint(str(path))


def test_a_run_folder_has_one_owner(tmp_path):
    config = StageConfig(run_dir=str(tmp_path))
    with open_run("dqn", config), pytest.raises(OutplayError, match="another process"):
        open_run("dqn", config).__enter__()
    with pytest.raises(OutplayError, match="belongs to `outplay dqn`"):
        open_run("eval", config).__enter__()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(OutplayError, match="not an Outplay run"):
        open_run("dqn", StageConfig(run_dir=str(tmp_path))).__enter__()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.fixture
def logged_out(monkeypatch, tmp_path):
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_BASE_URL", "WANDB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))


def test_wandb_is_offline_unless_logged_in(logged_out, tmp_path):
    assert tracking.pick_mode(WandbConfig()) == "offline"
    (tmp_path / "netrc").write_text(f"machine api.wandb.ai\n  login user\n  password {KEY}\n")
    assert tracking.pick_mode(WandbConfig()) == "online"
    assert tracking.pick_mode(WandbConfig(mode="offline")) == "offline"


def test_wandb_finds_a_login_to_another_host(logged_out, tmp_path):
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1:8080\n  login user\n  password {KEY}\n")
    assert tracking.pick_mode(WandbConfig()) == "offline"
    (tmp_path / "home").mkdir()
    (tmp_path / "home/settings").write_text("[default]\nbase_url = http://127.0.0.1:8080\n")
    assert tracking.pick_mode(WandbConfig()) == "online"


@pytest.mark.parametrize("is_requested", [False, True])
def test_wandb_gets_a_users_questions_only_on_request(
    outplay, model_folder, tmp_path, monkeypatch, is_requested
):
    wandb_run = Mock(step=0)
    start_run = Mock(return_value=wandb_run)
    monkeypatch.setattr("wandb.init", start_run)
    monkeypatch.setattr("wandb.Table", lambda _columns, rows: rows)
    (tmp_path / "own.jsonl").write_text('{"question": "Confidential: 1 + 1?", "answer": "2"}\n')
    model = f"model.name={model_folder(max_position_embeddings=4096)}"
    command = ("eval", "suite=gsm8k", "agent=cot", "problems=own.jsonl", "max_new_tokens=2", model)
    request = ["wandb.transcripts=true"] * is_requested
    assert outplay(*command, "wandb.mode=offline", *request)[0] == 0
    sent = str([start_run.call_args, wandb_run.mock_calls])
    assert "'results'" in sent
    assert ("Confidential" in sent) == is_requested


def test_an_offline_run_holds_the_metrics_and_no_key(logged_out, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    config = StageConfig(run_dir=str(tmp_path / "run"), wandb=WandbConfig(mode="offline"))
    with open_run("ppo", config) as run:
        run.log({"phase": "train", "task": "nim", "step": 1, "reward": 0.5})
    (record,) = run.path.glob("wandb/offline-run-*/*.wandb")
    assert b"train/nim/reward" in record.read_bytes()
    assert not [f for f in run.path.rglob("*") if f.is_file() and KEY.encode() in f.read_bytes()]
