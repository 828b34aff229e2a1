"""The server engine, against a mock that misbehaves on demand and against a real llama-server."""

import asyncio
import json
import math
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from outplay.agents.config import RapConfig
from outplay.errors import CallError, OutplayError
from outplay.evaluation.config import LANGUAGE_AGENTS, EvalConfig
from outplay.evaluation.stage import evaluate
from outplay.llm.asker import Asker
from outplay.llm.config import DEFAULT_MODEL, ModelConfig, ServerConfig
from outplay.llm.engine import LocalEngine
from outplay.llm.loading import find_model, load_model
from outplay.llm.server import ServerEngine
from outplay.llm.server_odds import Token, odds_from_logprobs
from outplay.llm.types import Message, Sampling
from outplay.storage.files import read_lines
from outplay.tasks.games import KuhnPoker
from outplay.tasks.games.game import Turn
from outplay.tasks.games.prompt import move_question

sys.path.insert(0, str(Path(__file__).parents[1]))
import llama_server

HELLO = (Message("user", "Hello"),)


class Handler(BaseHTTPRequestHandler):
    """Like `transformers serve`, it ignores `n`, `logprobs` and `stop`."""

    def do_GET(self):
        self.answer(200, {"object": "list", "data": [{"id": "mock", "owned_by": "someone"}]})

    def do_POST(self):
        mock, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with mock.lock:
            mock.requests.append(body | {"key": self.headers["Authorization"]})
            number, mock.live = len(mock.requests), mock.live + 1
            mock.most_live = max(mock.most_live, mock.live)
        fault = mock.fault(number, body)
        with mock.lock:
            mock.live -= 1
        if fault == "hang up":
            return
        if fault:
            return self.answer(fault[0], {"error": {"message": fault[1]}})
        text = ("<Bet>", "<Pass>")[body["seed"] % 2] + " Yes END more"
        if "response_format" in body and mock.constrains:
            options = body["response_format"]["json_schema"]["schema"]["properties"]["reply"][
                "enum"
            ]
            text = json.dumps({"reply": options[-1]})
        choice = {"index": 0, "message": {"role": "assistant", "content": text}}
        if body["max_tokens"] <= mock.thinks:
            choice = {"index": 0, "message": {"content": None}, "finish_reason": "length"}
        self.answer(
            200, {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}
        )

    def answer(self, status, content):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


class Mock(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.lock, self.live, self.most_live = [], threading.Lock(), 0, 0
        self.fault, self.constrains = lambda number, body: None, True
        self.thinks = 0
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """The client has timed out and gone."""


@pytest.fixture
def mock(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai-alone")
    with Mock() as server:
        yield server
        server.shutdown()


@pytest.fixture
def run(mock, tmp_path):
    def run(folder="run", server=None, name=None, **keys):
        model = ModelConfig(name, server=ServerConfig(mock.url, **server or {}))
        keys = {"games": ["kuhn_poker"], "matches": 20, "decoding": "free"} | keys
        return evaluate(EvalConfig(run_dir=str(tmp_path / folder), model=model, **keys)).rows

    return run


def engine(url, **settings):
    return ServerEngine(None, ServerConfig(url, **settings))


def test_a_server_that_ignores_n_and_stop_still_gives_every_sample_cut(mock):
    chat = engine(mock.url)
    for _ in range(2):
        call = asyncio.run(chat.write(HELLO, Sampling(0.7, 9, 10, (" END",)), 3))
        assert call.replies == ("<Bet> Yes", "<Pass> Yes", "<Bet> Yes")
        assert (call.prompt_tokens, call.reply_tokens) == (21, 6)
    assert [request.get("n") for request in mock.requests] == [3] + [None] * 5
    assert {(r["temperature"], r["top_p"], r["max_tokens"]) for r in mock.requests} == {(0.7, 1, 9)}


def test_a_server_that_refuses_n_or_logprobs_is_asked_without(mock):
    def fault(_, body):
        return next(
            ((400, f"'{key}' is unsupported") for key in ("n", "logprobs") if key in body), None
        )

    mock.fault = fault
    call = asyncio.run(engine(mock.url).choose(HELLO, ("Yes", "No"), 1.0))
    assert (call.odds_from_samples, call.odds["Yes"]) == (True, pytest.approx(8.5 / 9))


def test_rap_says_when_its_rewards_come_from_samples(run):
    rows = run(agent="rap", rap=RapConfig(iterations=1, depth=1), matches=2)
    assert {row.aids for row in rows} == {"odds estimated from samples"}


def test_odds_from_logprobs_follow_constrained_decoding():
    def token(text, **odds):
        return Token(text, {word: math.log(odd) for word, odd in odds.items()})

    reply = [token("a", a=0.6, b=0.2, junk=0.2), token("x", x=0.3, y=0.1, junk=0.6)]
    odds = odds_from_logprobs(["ax", "ay", "bx", "by"], [reply])
    assert odds == pytest.approx([0.75 * 0.75, 0.75 * 0.25, 0.125, 0.125])


def test_a_choice_is_constrained_or_is_an_error(mock):
    ask = Asker(engine(mock.url), 0, 1.0, 8)
    assert asyncio.run(ask.pick(HELLO, ["<roll>", "<stop>"])) == 1
    mock.constrains = False
    with pytest.raises(CallError, match="use decoding=free"):
        asyncio.run(ask.pick(HELLO, ["<roll>", "<stop>"]))


def test_concurrency_is_bounded_and_passing_faults_change_nothing(run, mock):
    expected = run("calm")
    faults = {3: (429, "slow down"), 4: (500, "oops"), 6: "hang up", 9: (503, "loading")}
    mock.requests.clear()
    mock.most_live, mock.fault = 0, lambda number, _: time.sleep(0.05) or faults.get(number)
    assert run(server={"concurrency": 3}) == expected
    assert mock.most_live == 3


@pytest.mark.parametrize("fault", [(429, "quota"), (500, "oops"), "hang up", "time out"])
def test_a_lasting_fault_loses_no_finished_episode_and_no_game(run, mock, tmp_path, fault):
    expected = run("calm")
    whole, released = len(mock.requests), threading.Event()
    mock.requests.clear()
    mock.fault = lambda n, _: n > 12 and (released.wait(30) if fault == "time out" else fault)
    with pytest.raises(OutplayError, match=r"did not finish, and \d+ are saved"):
        run(server={"retries": 1, "timeout": 1 if fault == "time out" else 30})
    saved = list(read_lines(tmp_path / "run/transcripts/kuhn_poker-free.jsonl"))
    assert 0 < len(saved) < 20
    assert all(match["forfeited_by"] is None for match in saved)

    mock.fault = lambda *_: None
    mock.requests.clear()
    assert run() == expected
    paid = sum(len(move["calls"]) for match in saved for move in match["moves"])
    assert len(mock.requests) == whole - paid


def test_keys_go_only_where_they_are_meant_to_and_into_no_file(run, mock, monkeypatch, tmp_path):
    run("keyless", matches=2)
    assert "sk-for-openai-alone" not in json.dumps(mock.requests)
    monkeypatch.setenv("MY_KEY", "sk-secret")
    mock.fault = lambda *_: (401, "sk-secret is wrong")
    with pytest.raises(OutplayError, match=r"\[key\] is wrong"):
        run(server={"key_variable": "MY_KEY"})
    assert mock.requests[-1]["key"] == "Bearer sk-secret"
    assert not any(b"sk-" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_an_opponent_has_the_agents_model_or_its_own_server_and_key(run, mock, monkeypatch):
    assert {row.opponent_model for row in run("same", opponent="cot", matches=2)} == {"server:mock"}
    monkeypatch.setenv("MINE", "sk-mine")
    monkeypatch.setenv("THEIRS", "sk-theirs")
    with Mock() as other:
        for variable in (None, "THEIRS"):
            keys = {"opponent_server": other.url, "opponent_key_variable": variable}
            run(str(variable), {"key_variable": "MINE"}, matches=2, **keys)
        other.shutdown()
    assert {request["key"] for request in other.requests} == {"Bearer none", "Bearer sk-theirs"}


def test_a_model_that_thinks_its_tokens_away_does_not_forfeit(run, mock, pick):
    mock.thinks = 500
    for directory, server in (("automatic", {}), ("explicit", {"thinking_tokens": 500})):
        rows = run(directory, server, matches=2, max_new_tokens=32)
        assert pick(rows, metric="forfeit_rate").value == 0


def test_a_wrong_model_name_is_found_before_any_work(run, tmp_path):
    with pytest.raises(OutplayError, match="has no model 'gpt'; it lists mock"):
        run(name="gpt")
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def llama(needs, tmp_path_factory):
    needs(llama_server.PROGRAM, "llama-server is not on the PATH")
    weights = llama_server.write_gguf(DEFAULT_MODEL, tmp_path_factory.mktemp("gguf") / "model.gguf")
    with llama_server.serving(weights, "-np", 2, "-c", 1024, "-t", 1) as url:
        yield url


def test_llama_server_agrees_with_the_local_engine(llama):
    local = LocalEngine(load_model(find_model(DEFAULT_MODEL), ModelConfig(dtype="float32")))
    question = move_question(Turn(KuhnPoker(), (0, 1), (0, 1)))
    chats = (local, engine(llama, odds_samples=2))
    own, served = (asyncio.run(chat.choose(*question, 1.0)) for chat in chats)
    assert served.odds == pytest.approx(own.odds, abs=0.03)
    assert (served.odds_from_samples, served.prompt_tokens) == (False, own.prompt_tokens)
    own, served = (asyncio.run(chat.write(HELLO, Sampling(0, 4, 0), 3)) for chat in chats)
    assert served.replies == own.replies


def test_llama_server_names_a_prompt_that_is_too_long(llama):
    with pytest.raises(CallError, match="does not fit the context window"):
        asyncio.run(engine(llama).write((Message("user", "word " * 2000),), Sampling(1, 4, 0)))


@pytest.mark.parametrize("agent", LANGUAGE_AGENTS[:2])
def test_real_matches_through_llama_server(llama, tmp_path, pick, agent):
    """evaluation/agents plays every agent, and for longer."""
    model = ModelConfig(server=ServerConfig(llama))
    settings = {"games": ["kuhn_poker"], "matches": 2, "decoding": "legal", "max_new_tokens": 4}
    rows = evaluate(EvalConfig(run_dir=str(tmp_path), agent=agent, model=model, **settings)).rows
    assert pick(rows, metric="completion_rate", model="server:smollm2").value == 1
