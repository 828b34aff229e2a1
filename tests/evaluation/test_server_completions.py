"""Reasoning, truncation, refusals and the settings that servers reject, on a scripted server."""

import asyncio
import json
import math
import re
import threading
from functools import reduce
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from operator import xor

import pytest

from outplay.agents.config import MctsConfig, RapConfig
from outplay.errors import CallError, OutplayError
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.stage import evaluate
from outplay.llm.asker import Asker
from outplay.llm.completions import split_reasoning
from outplay.llm.config import LoraConfig, ModelConfig, ServerConfig
from outplay.llm.server import ServerEngine
from outplay.llm.types import Message, Sampling
from outplay.storage.files import as_lines, read_lines

HELLO = (Message("user", "Hello"),)
PROBLEMS = [{"question": f"What is {n} + {n}?", "answer": f"#### {2 * n}"} for n in range(1, 5)]
QUESTIONS = [
    {
        "question": f"Who built tower {n}?",
        "answer": "Ina",
        "context": [[f"Tower {n}", ["Ina did."]]],
    }
    for n in range(3)
]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.headers.append(dict(self.headers))
        models = {"data": [{"id": "mock", "owned_by": self.server.owner}]}
        self.send(200, models if self.path == "/v1/models" else self.server.root_page)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.headers.append(dict(self.headers))
        self.server.requests.append(body)
        result = self.server.respond(body)
        if isinstance(result, tuple):
            return self.send(result[0], {"error": result[1]})
        if self.path == "/api/chat":
            return self.send(200, result)
        usage = {"prompt_tokens": 7, "completion_tokens": 2}
        self.send(200, {"choices": [result] * body.get("n", 1), "usage": usage})

    def send(self, status, content):
        is_text = isinstance(content, str)
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if is_text else "application/json")
        self.end_headers()
        self.wfile.write((content if is_text else json.dumps(content)).encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture
def server():
    with Server(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.owner, server.root_page, server.requests, server.headers = "someone", "", [], []
        server.respond = lambda body: generate_choice(body, "Hi")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run_eval(server, tmp_path):
    def run_eval(**keys):
        model = ModelConfig(server=ServerConfig(server.url))
        for key in {"problems", "questions"} & keys.keys():
            (tmp_path / "data.jsonl").write_text(as_lines(keys[key]))
            keys[key] = str(tmp_path / "data.jsonl")
        return evaluate(EvalConfig(run_dir=str(tmp_path / "run"), model=model, **keys)).rows

    return run_eval


def create_asker(server, model_config=None, **settings):
    return Asker(ServerEngine(None, ServerConfig(server.url, **settings), model_config), 0, 0.8, 64)


def generate_choice(body, answer, reasoning="", style="field"):
    """As in vLLM, `stop` and the token limit apply to the reasoning too. A word is a token."""
    head = {"inline": f"<think>{reasoning}</think>", "closing tag": f"{reasoning}</think>"}
    head = head.get(style, reasoning)
    text = head + answer
    text = text[: min((text.find(s) for s in body.get("stop", ()) if s in text), default=None)]
    words = re.findall(r"\s*\S+", text)
    token_limit = body.get("max_tokens") or body.get("max_completion_tokens") or math.inf
    is_truncated = len(words) > token_limit
    text = "".join(words[:token_limit]) if is_truncated else text
    thought, content = text[: len(head)], text[len(head) :]
    chunks = [
        {"type": "thinking", "thinking": [{"type": "text", "text": thought}]},
        {"type": "text", "text": content},
    ]
    message = {
        "field": {"content": content or None, "reasoning_content": thought},
        "chunks": {"content": chunks},
    }.get(style, {"content": text})
    return {"message": message, "finish_reason": "length" if is_truncated else "stop"}


def add_logprobs(choice, *steps):
    """Each step maps tokens to probabilities, and its first token is the sampled one."""
    tops = [[{"token": t, "logprob": math.log(p)} for t, p in step.items()] for step in steps]
    return choice | {"logprobs": {"content": [top[0] | {"top_logprobs": top} for top in tops]}}


def solve_problem(body):
    number = int(re.search(r"What is (\d+)", body["messages"][-1]["content"])[1])
    return f"The answer is {2 * number}."


def play_nim(body):
    """Return an optimal move of Nim in which whoever takes the last match loses."""
    piles = [int(count) for count in body["messages"][-1]["content"].split()[1:]]

    def is_lost(piles):
        return sum(piles) % 2 == 1 if max(piles) <= 1 else reduce(xor, piles) == 0

    moves = [(index, take) for index, size in enumerate(piles) for take in range(1, size + 1)]
    index, take = max(
        moves, key=lambda m: is_lost([n - m[1] * (i == m[0]) for i, n in enumerate(piles)])
    )
    return f"<pile:{index + 1}, take:{take}>"


@pytest.mark.parametrize("style", ["field", "chunks", "inline", "closing tag"])
def test_eval_separates_reasoning_from_answer(server, run_eval, pick, tmp_path, style):
    reasoning = "The answer is 99.\nQ: or is it?"  # a draft, and a stop string
    server.respond = lambda body: generate_choice(body, solve_problem(body), reasoning, style)
    rows = run_eval(suite="gsm8k", agent="cot", problems=PROBLEMS[:1])
    assert pick(rows, metric="success_rate").value == 1
    assert pick(rows, metric="truncation_rate").value == 0
    (record,) = read_lines(tmp_path / "run/transcripts/data-cot.jsonl")
    expected = {
        "replies": ["The answer is 2."],
        "reasonings": [reasoning],
        "finish_reasons": ["stop"],
    }
    assert {key: record["calls"][0][key] for key in expected} == expected


@pytest.mark.parametrize("style", ["field", "chunks", "inline"])
def test_server_adds_thinking_tokens_once_model_reasons(server, style):
    server.respond = lambda body: generate_choice(body, " <Bet>", "<Pass> " * 2000, style)
    ask = create_asker(server)
    assert [asyncio.run(ask.write(HELLO)).strip() for _ in range(2)] == ["<Bet>"] * 2
    assert [request["max_tokens"] for request in server.requests] == [64, 8256, 8256]


def test_server_treats_untagged_truncated_text_as_reasoning(server):
    server.respond = lambda body: generate_choice(body, "Yes", "No? " * 200, "closing tag")
    ask = create_asker(server, thinking_tokens=10)
    assert asyncio.run(ask.write(HELLO, stop=["?"])) == ""
    assert ask.calls[0].finish_reasons == ("length",)


@pytest.mark.parametrize("agent", ["prompt", "cot"])
def test_eval_default_token_limit_fits_reasoning_player(server, run_eval, pick, agent):
    thought = "Perhaps <pile:4, take:7> here. " * 75
    server.respond = lambda body: generate_choice(body, thought + play_nim(body))
    rows = run_eval(agent=agent, games=["nim"], matches=4, decoding="free")
    assert (pick(rows, metric="nra").value, pick(rows, metric="truncation_rate").value) == (1, 0)


@pytest.mark.parametrize(
    ("agent", "start", "expected_move"),
    [("cot", "<Bet>\n", None), ("prompt", "Maybe <Bet> ", None), ("prompt", "<Bet>\n", "<Bet>")],
)
def test_eval_takes_no_move_from_truncated_thought(
    server, run_eval, pick, tmp_path, agent, start, expected_move
):
    server.respond = lambda body: generate_choice(body, start + "or <Pass> " * 50)
    rows = run_eval(agent=agent, games=["kuhn_poker"], matches=2, decoding="free", max_new_tokens=9)
    assert pick(rows, metric="truncation_rate").value == 1
    matches = read_lines(tmp_path / "run/transcripts/kuhn_poker-free.jsonl")
    assert {m["move"] for each in matches for m in each["moves"] if m["calls"]} == {expected_move}


def test_truncation_rate_ignores_calls_without_finish_reason(server, run_eval, pick, tmp_path):
    server.respond = lambda body: generate_choice(body, solve_problem(body) + " But" * 2000)
    keys = {"suite": "gsm8k", "agent": "cot", "problems": PROBLEMS}
    assert pick(run_eval(limit=3, **keys), metric="success_rate").value == 0
    path = tmp_path / "run/transcripts/data-cot.jsonl"
    path.write_text(path.read_text().replace(', "finish_reasons": ["length"]', ""))
    assert "truncation_rate" not in {row.metric for row in run_eval(limit=3, **keys)}
    row = pick(run_eval(**keys), metric="truncation_rate")
    assert (row.value, row.n) == (1, 1)


@pytest.mark.parametrize(
    "refusal",
    [
        {"message": {"content": "The answer is"}, "finish_reason": "content_filter"},
        {"message": {"content": None, "refusal": "I cannot."}, "finish_reason": "stop"},
        (400, {"code": "content_filter", "message": "The prompt was filtered."}),
    ],
)
def test_eval_counts_refused_problems_without_scoring_them(server, run_eval, pick, capsys, refusal):
    def respond(body):
        answer = solve_problem(body)
        return refusal if "2" in answer else generate_choice(body, answer)

    server.respond = respond
    keys = {"suite": "gsm8k", "agent": "cot", "problems": PROBLEMS}
    rows = run_eval(**keys)
    success, refused = (pick(rows, metric=name) for name in ("success_rate", "refusal_rate"))
    assert (success.value, success.n, refused.value, refused.n) == (1, 3, 0.25, 4)
    assert "1 of 4 episodes" in "".join(capsys.readouterr())
    assert (run_eval(**keys), len(server.requests)) == (rows, 4)


def test_eval_refused_match_is_no_forfeit(server, run_eval, pick):
    filtered = {"message": {"content": ""}, "finish_reason": "content_filter"}
    server.respond = lambda body: generate_choice(body, "<Bet>") if body["seed"] % 3 else filtered
    rows = run_eval(games=["kuhn_poker"], matches=20, decoding="free")
    forfeits, refused = (pick(rows, metric=name) for name in ("forfeit_rate", "refusal_rate"))
    assert forfeits.value == 0
    assert 0 < forfeits.n == round(20 * (1 - refused.value)) < 20


@pytest.mark.parametrize(
    "keys",
    [
        {"suite": "exact", "games": ["nim"], "limit": 12},
        {"suite": "bandit", "horizon": 2, "replicates": 12, "baselines": False},
    ],
)
def test_eval_reports_refusals_and_truncation_in_suite(server, run_eval, pick, keys):
    filtered = {"message": {"content": ""}, "finish_reason": "content_filter"}
    answer = "<Answer>blue</Answer>\n" + "because " * 20
    server.respond = lambda body: generate_choice(body, answer) if body["seed"] % 3 else filtered
    rows = run_eval(decoding="free", max_new_tokens=4, **keys)
    assert pick(rows, metric="truncation_rate").value == 1
    assert 0 < pick(rows, metric="refusal_rate").value < 1


def test_eval_compares_only_problems_that_both_agents_answered(server, run_eval, pick):
    def respond(body):
        request = body["messages"][-1]["content"]
        if "What is 1" in request and "Q:" in request:  # only RAP asks sub-questions
            return {"message": {"refusal": "No."}}
        return generate_choice(body, solve_problem(body))

    server.respond = respond
    rap = RapConfig(iterations=1, depth=1, rewards=["confidence"])
    rows = run_eval(suite="gsm8k", agent="rap", temperature=1, rap=rap, problems=PROBLEMS)
    assert [(row.value, row.n) for row in rows if row.metric == "success_gain"] == [(0, 3)] * 2


def test_eval_fails_when_every_episode_is_refused(server, run_eval):
    server.respond = lambda _: {"message": {"refusal": "No."}}
    with pytest.raises(OutplayError, match=r"2 of 2 episodes .* refused.*No\."):
        run_eval(games=["kuhn_poker"], matches=2, decoding="free")


def test_server_retries_aborted_completion(server):
    aborted = {"message": {"content": "<Pa"}, "finish_reason": "abort"}
    server.respond = lambda body: generate_choice(body, "<Bet>") if server.requests[2:] else aborted
    with pytest.raises(CallError, match="aborted"):
        asyncio.run(create_asker(server, retries=0).write(HELLO))
    assert asyncio.run(create_asker(server).write(HELLO)) == "<Bet>"


def test_search_on_server_without_grammar_is_recorded_as_free(server, run_eval, pick):
    def respond(body):
        if "tower 2" in json.dumps(body["messages"]):
            return {"message": {"refusal": "No."}}
        step = body["messages"][-1]["content"].splitlines()[-1][:5]
        call = {"decid": "stop()", "draft": 'answer("Ina")'}.get(step, "keep()")
        return generate_choice(body, f"\n# {'hm ' * 200}\n{call}", "", "inline")

    server.respond = respond
    rows = run_eval(
        suite="qa", agent="search", decoding="legal", compare=False, questions=QUESTIONS
    )
    assert {row.decoding for row in rows} == {"free"}
    assert (pick(rows, metric="exact_match").value, pick(rows, metric="refusal_rate").n) == (1, 3)


@pytest.mark.parametrize(
    ("options", "steps", "expected"),
    [
        (["Paris", "Paris, France"], [{"Paris": 1}, {".": 0.99, ",": 0.01}], 0.99),
        (["Paris", "Paris, France"], [{"Paris": 1}], 8.5 / 9),
        (["Paris", "Paris, France"], [{"Paris": 1}, {",": 0.9}, {" France": 1}], 0.1),
        (["True", "False"], [{"**": 1}, {"true": 0.8, "False": 0.2}, {"**": 1}], 0.8),
        (["Yes", "No"], [{"No": 1}, {"</think>": 1}, {"\n": 1}, {"Yes": 0.7, "No": 0.3}], 0.7),
    ],
)
def test_odds_follow_logprobs_of_answer(server, options, steps, expected):
    text = "".join(next(iter(step)) for step in steps)
    server.respond = lambda body: add_logprobs(generate_choice(body, text), *steps)
    odds = asyncio.run(create_asker(server).odds(HELLO, options))
    assert odds[0] == pytest.approx(expected)


@pytest.mark.parametrize("text", ["<think>No.</think>Yes", "**yes**", "Nothing is wrong: Yes"])
def test_odds_count_option_in_answer(server, text):
    server.respond = lambda body: generate_choice(body, text)
    assert asyncio.run(create_asker(server).odds(HELLO, ["Yes", "No"]))[0] == pytest.approx(8.5 / 9)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Not true.", 0.5 / 9),
        ("No, that is not true.", 0.5 / 9),
        ("It isn't entirely **true**.", 0.5 / 9),
        ("Not false.", 8.5 / 9),
        ("True, not False.", 8.5 / 9),
        ("Why not? True.", 8.5 / 9),
    ],
)
def test_odds_count_negated_option_as_other_option(server, text, expected):
    server.respond = lambda body: generate_choice(body, text)
    odds = asyncio.run(create_asker(server).odds(HELLO, ["True", "False"]))
    assert odds[0] == pytest.approx(expected)


def test_server_drops_temperature_last(server):
    error = 400, {"message": "`temperature` and `top_p` cannot both be specified for this model."}
    server.respond = lambda body: (
        error if {"temperature", "top_p"} <= body.keys() else generate_choice(body, "Hi")
    )
    assert asyncio.run(create_asker(server).write(HELLO)) == "Hi"
    assert server.requests[-1]["temperature"] == 0.8


def test_server_gets_a_higher_token_limit_only_after_rejecting_a_low_one(server):
    error = 400, {"message": "Invalid 'max_output_tokens': Expected a value >= 16, but got 4."}
    server.respond = lambda body: error if body["max_tokens"] < 16 else generate_choice(body, "Hi")
    assert asyncio.run(create_asker(server).write(HELLO, max_tokens=4)) == "Hi"
    assert [request["max_tokens"] for request in server.requests] == [4, 16]


def test_server_treats_output_limit_error_as_truncated_reasoning(server):
    message = "Could not finish the message because max_tokens or model output limit was reached."
    server.respond = lambda body: (
        (400, {"message": message}) if body["max_tokens"] < 100 else generate_choice(body, "True")
    )
    assert asyncio.run(create_asker(server).odds(HELLO, ["True", "False"]))[0] > 0.9
    ask = create_asker(server, thinking_tokens=10)
    assert (asyncio.run(ask.write(HELLO)), ask.calls[0].finish_reasons) == ("", ("length",))


@pytest.mark.parametrize("thinking_tokens", [None, 10])
def test_pick_reads_complete_object_before_truncated_whitespace(server, thinking_tokens):
    content = '{"reply": "<Bet>"}' + "\n" * 50
    server.respond = lambda _: {"message": {"content": content}, "finish_reason": "length"}
    ask = create_asker(server, thinking_tokens=thinking_tokens)
    assert asyncio.run(ask.pick(HELLO, ["<Pass>", "<Bet>"])) == 1


CODE_WITH_TAG = "```python\n# up to </think>\ntext.split('</think>')\n```"


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        (CODE_WITH_TAG, None, CODE_WITH_TAG),
        (f"<think>a</think>{CODE_WITH_TAG}", "a", CODE_WITH_TAG),
        (f"```py\na\n</think>\n{CODE_WITH_TAG}", "```py\na", CODE_WITH_TAG),
        ("<think>```\na</think>```\nb\n```", "```\na", "```\nb\n```"),
        ("Split at `</think>`.", None, "Split at `</think>`."),
        ("<thinking><Pass></thinking><Bet>", "<Pass>", "<Bet>"),
        ("<thought>a</thought>b", "a", "b"),
        ("<Bet>\n<thought>a</thought>", "a", "<Bet>"),
        ("<think>a</think><thought>b", "a\nb", ""),
    ],
)
def test_split_reasoning_separates_only_reasoning_blocks(text, reasoning, answer):
    assert split_reasoning(text) == (reasoning, answer)


def test_odds_ask_again_when_no_sample_names_option(server):
    server.respond = lambda body: generate_choice(body, "Is it No, " * 20 + "or not? Yes")
    assert asyncio.run(create_asker(server).odds(HELLO, ["Yes", "No"]))[0] == pytest.approx(8.5 / 9)


def test_eval_adapts_to_reasoning_model_behind_proxy(server, run_eval, pick):
    def respond(body):
        for key in {"max_tokens", "temperature", "top_p", "stop"} & body.keys():
            return 400, {"param": key, "message": f"'{key}' is not supported with this model."}
        return generate_choice(body, solve_problem(body))

    server.respond = respond
    row = pick(
        run_eval(suite="gsm8k", agent="cot", temperature=0.8, problems=PROBLEMS),
        metric="success_rate",
    )
    assert (row.value, row.aids) == (1, "server's default temperature")
    assert server.requests[-1]["max_completion_tokens"] == 1024


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Invalid schema: In context=('properties', 'reply')", "failed: .*Invalid schema"),
        ("'temperature' is above the maximum value", "failed: .*temperature"),
        ("This model's maximum context length is 9 tokens", "does not fit the context window"),
    ],
)
def test_server_error_names_its_cause(server, message, expected):
    server.respond = lambda _: (400, {"message": message})
    with pytest.raises(CallError, match=expected):
        asyncio.run(create_asker(server).write(HELLO))


def test_server_token_limit_yields_to_context_window(server):
    error = 400, {"message": "This model's maximum context length is 50 tokens; 71 were requested"}
    server.respond = lambda body: error if "max_tokens" in body else generate_choice(body, "Hi")
    assert asyncio.run(create_asker(server).write(HELLO)) == "Hi"


@pytest.mark.parametrize(
    "options",
    [['Thought: a "b"\nAction: look', 'Thought: a "b"\nAction: go'], ['say "a"', "say\nb"]],
)
def test_pick_sends_valid_strict_enum(server, options):
    def respond(body):
        values = body["response_format"]["json_schema"]["schema"]["properties"]["reply"]["enum"]
        if re.search(r'["\n]', "".join(values)):
            return 400, {"message": "not allowed in string literals"}
        return generate_choice(body, json.dumps({"reply": values[1]}))

    server.respond = respond
    assert asyncio.run(create_asker(server).pick(HELLO, options)) == 1


@pytest.mark.parametrize("owner", ["vllm", "sglang"])
def test_server_gets_plain_sampling_and_escaped_grammar(server, owner):
    error = 400, {"message": "chat_template is not supported for Mistral tokenizers."}
    server.owner = owner
    server.respond = lambda b: error if "chat_template_kwargs" in b else generate_choice(b, "a\nc")
    assert asyncio.run(create_asker(server).pick(HELLO, ["a\nb", "a\nc"])) == 1
    body = server.requests[-1]
    grammar = body["ebnf"] if owner == "sglang" else body["structured_outputs"]["grammar"]
    assert (grammar, body["top_k"], body["repetition_penalty"]) == (
        r'root ::= "a\nb" | "a\nc"',
        -1,
        1,
    )


def test_server_gets_thinking_settings(server):
    server.owner = "vllm"
    asyncio.run(create_asker(server, reasoning_effort="low").write(HELLO))
    asyncio.run(create_asker(server, ModelConfig(thinking=True, thinking_tokens=100)).write(HELLO))
    assert [(r.get("reasoning_effort"), r["max_tokens"]) for r in server.requests] == [
        ("low", 8256),
        (None, 164),
    ]
    assert all(request["chat_template_kwargs"]["enable_thinking"] for request in server.requests)


def test_ollama_is_asked_through_native_api(server):
    server.root_page = "Ollama is running"
    message = {"content": "Hi", "thinking": "Hm"}
    server.respond = lambda _: {
        "message": message,
        "done": True,
        "done_reason": "stop",
        "eval_count": 3,
    }
    call = asyncio.run(create_asker(server).chat.write(HELLO, Sampling(1, 9, 0)))
    assert (call.replies, call.reasonings, call.reply_tokens) == (("Hi",), ("Hm",), 3)
    (body,) = server.requests
    assert (body["options"]["top_k"], body["truncate"], body["shift"]) == (0, False, False)
    server.respond = lambda _: (400, "the input length exceeds the context length")
    with pytest.raises(CallError, match="does not fit the context window"):
        asyncio.run(create_asker(server).write(HELLO))


def test_openai_environment_is_sent_only_without_url(server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"private-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: private-1\nAuthorization: private-2")
    asyncio.run(create_asker(server).write(HELLO))
    assert len(server.headers) == 3
    assert "private" not in json.dumps(server.headers)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    asyncio.run(ServerEngine(None, ServerConfig()).write(HELLO, Sampling(1, 9, 0)))
    assert {"private-1", "private-ORG_ID"} <= set(server.headers[-1].values())


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (EvalConfig(mcts=MctsConfig(simulations=10**9)), "mcts.simulations must be at most"),
        (ModelConfig(thinking_tokens=10**9), "model.thinking_tokens must be at most"),
        (ModelConfig(server=ServerConfig(concurrency=10**9)), "concurrency must be at most"),
        (ModelConfig(server=ServerConfig(reasoning_effort="some")), "unknown model.server.reas"),
        (LoraConfig(rank=10**9), "lora.rank must be at most"),
    ],
)
def test_config_rejects_value_out_of_range(config, expected):
    with pytest.raises(OutplayError, match=expected):
        config.validate()
