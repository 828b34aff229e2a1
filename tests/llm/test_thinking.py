"""Reasoning blocks and token limits of the local engine."""

import asyncio
import json
from dataclasses import replace

import pytest

from outplay.errors import OutplayError
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.stage import evaluate
from outplay.llm.chat import ChatFormat
from outplay.llm.config import ModelConfig
from outplay.llm.engine import LocalEngine
from outplay.llm.serving import Engines
from outplay.llm.token_limits import get_default_token_limit
from outplay.llm.types import Completion, Message, Sampling

HELLO = (Message("user", "hello"),)
# As in Qwen3, the model opens the block itself unless thinking is off.
TEMPLATE = (
    "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}{% if add_generation_prompt %}"
    "assistant:{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)


@pytest.fixture
def model(load, make_tokenizer):
    model = load()
    model.chat = ChatFormat(make_tokenizer(chat_template=TEMPLATE))
    return model


@pytest.fixture
def script_model(model, monkeypatch):
    """Replace sampling by a function from the prompt's text to the completion's text."""

    def script_model(continue_prompt):
        def generate_one(prompt, sampling):
            script = model.chat.reply(continue_prompt(model.chat.text(prompt)))
            for length in range(1, min(len(script), sampling.max_tokens) + 1):
                text = model.chat.text(script[:length])
                if finished := length == len(script) or sampling.cut(text) != text:
                    break
            return Completion(prompt, script[:length], (), sampling.cut(text), finished, ())

        monkeypatch.setattr(
            "outplay.llm.thinking.generate",
            lambda _model, requests, _cache: [generate_one(*request) for request in requests],
        )

    return script_model


def create_engine(model, **settings):
    return LocalEngine(model, config=ModelConfig(**settings))


@pytest.mark.parametrize("thinking", [True, False])
def test_engine_applies_stop_strings_and_limit_to_answer_only(model, script_model, thinking):
    thought = "Is it <Pass>? " * 5
    script = {
        "helloassistant:<think>\n": f"{thought}</think> ignored",
        f"helloassistant:<think>\n{thought}</think>\n\n": "<Bet>? More",
        "helloassistant:<think></think>": f"<think>{thought}</think>\n<Bet>? More",
    }
    script_model(script.__getitem__)
    engine = create_engine(model, thinking=thinking)
    call = asyncio.run(engine.write(HELLO, Sampling(1, 20, 0, ("?",))))
    assert call.list_replies() == [("<Bet>", thought.strip(), "stop")]


def test_engine_discards_truncated_thought(model, script_model):
    script_model(lambda _: "<Pass> " * 100)
    engine = create_engine(model, thinking=True, thinking_tokens=20)
    call = asyncio.run(engine.write(HELLO, Sampling(1, 20, 0)))
    assert (call.replies, call.finish_reasons, call.reply_tokens) == (("",), ("length",), 20)
    question = (HELLO, ("<Pass>", "<Bet>"), 1.0)
    picked = asyncio.run(engine.pick(*question, 0))
    assert picked.finish_reasons == ("length",)
    assert picked.odds == pytest.approx(asyncio.run(LocalEngine(model).choose(*question)).odds)


def test_engine_conditions_grammar_and_options_on_thought(model):
    """The random model ends each block with its end-of-text token, or reaches the limit."""
    engine = create_engine(model, thinking=True, thinking_tokens=50)
    sampling = Sampling(1, 8, 0, grammar='root ::= "<Bet>"')
    call = asyncio.run(engine.write(HELLO, sampling, 32))
    assert any(call.reasonings)
    assert set(zip(call.replies, call.finish_reasons, strict=True)) == {
        ("<Bet>", "stop"),
        ("", "length"),
    }

    async def pick_all():
        options = ("<Pass>", "<Bet>")
        return await asyncio.gather(*(engine.pick(HELLO, options, 1.0, seed) for seed in range(32)))

    assert len({round(call.odds["<Bet>"], 4) for call in asyncio.run(pick_all())}) > 1


def test_engine_clamps_token_limit_to_context_window(model):
    messages = (Message("user", "hello " * 480),)
    (prompt,) = model.chat.prompts([messages])
    call = asyncio.run(LocalEngine(model).write(messages, Sampling(0, 1024, 0)))
    assert (len(prompt) + call.reply_tokens, call.finish_reasons) == (512, ("length",))


def test_default_token_limit_is_short_only_for_small_direct_answer(model_config, monkeypatch):
    # Wide enough for a CPU to repack the linear layers, which hold most of the parameters.
    engine = Engines(model_config(shape={"intermediate_size": 2048})).agent().chat
    assert [get_default_token_limit(engine, reasons) for reasons in (False, True)] == [32, 1024]
    monkeypatch.setattr("outplay.llm.token_limits.SMALL_MODEL_PARAMETERS", 500_000)
    assert get_default_token_limit(engine, False) == 1024


def test_chat_keeps_special_reasoning_tags(make_tokenizer):
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(["[THINK]", "[/THINK]"], special_tokens=True)
    chat = ChatFormat(tokenizer)
    assert chat.text(chat.reply("[THINK]a[/THINK]b")) == "[THINK]a[/THINK]b"
    assert chat.text(chat.encode_thinking_prompts([HELLO])[0]).endswith("assistant\n[THINK]\n")


def test_eval_thinking_reaches_transcript(model, model_config, tmp_path, pick):
    keys = {
        "games": ["kuhn_poker"],
        "matches": 2,
        "decoding": "legal",
        "run_dir": str(tmp_path / "run"),
    }
    config = model_config(thinking=True, thinking_tokens=4)
    with pytest.raises(OutplayError, match=r"model\.thinking=true needs a model with <think>"):
        evaluate(EvalConfig(model=config, **keys))
    model.network.unload().save_pretrained(tmp_path / "model")
    model.chat.tokenizer.save_pretrained(tmp_path / "model")
    rows = evaluate(EvalConfig(model=replace(config, name=str(tmp_path / "model")), **keys)).rows
    assert (
        pick(rows, metric="truncation_rate").value,
        pick(rows, metric="forfeit_rate").value,
    ) == (1, 0)
    lines = (tmp_path / "run/transcripts/kuhn_poker-legal.jsonl").read_text().splitlines()
    calls = [call for line in lines for move in json.loads(line)["moves"] for call in move["calls"]]
    assert calls
    assert all(call["reasonings"][0] for call in calls)
