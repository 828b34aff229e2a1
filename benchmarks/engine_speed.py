"""Moves a second: the local engine, one `generate` call at a time, and llama-server.

All get the same model and the same prompts: the positions of matches between random players, in
the order of play. llama-server is left out unless it is on the PATH.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from collections import defaultdict
from functools import cache
from pathlib import Path

import torch
from machine import describe_machine
from transformers import AutoModelForCausalLM, AutoTokenizer

from outplay.agents.classical import RandomPlayer
from outplay.agents.language import Voice, Writer
from outplay.llm.config import DEFAULT_MODEL, ModelConfig, ServerConfig
from outplay.llm.engine import LocalEngine
from outplay.llm.loading import find_model, load_model
from outplay.llm.server import ServerEngine
from outplay.seeds import derive_seed
from outplay.tasks.games import ALL_GAMES, GAMES
from outplay.tasks.games.match import play_match
from outplay.tasks.games.prompt import move_options, move_prompt

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests"))
from llama_server import PROGRAM, serving, write_gguf  # noqa: E402

THOUGHT_TOKENS = 64


def positions(names, matches, seed):
    """For each game, each match's turns."""

    async def play(game, number):
        seeds = (derive_seed(seed, game.name, what, number) for what in ("deal", "match"))
        return [step.turn for step in (await play_match(game, [RandomPlayer()] * 2, *seeds)).steps]

    return [[asyncio.run(play(ALL_GAMES[name](), n)) for n in range(matches)] for name in names]


def play_through(chat, games, thinks):
    """As `outplay eval` does: a game's matches side by side, and a match's moves in turn."""
    voice = Voice(chat, 1.0, THOUGHT_TOKENS, legal_only=not thinks)
    player, written = Writer(voice, thinks), []

    async def play(match, turns):
        for number, turn in enumerate(turns):
            move = await player.move(turn, derive_seed(match, number))
            written.append(move.calls[0].reply_tokens)

    async def play_all(matches):
        await asyncio.gather(*(play(*match) for match in enumerate(matches)))

    for matches in games:
        asyncio.run(play_all(matches))
    return written


@cache
def plain_model():
    network = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=local_model().network.dtype)
    return network.to(local_model().device), AutoTokenizer.from_pretrained(DEFAULT_MODEL)


@cache
def local_model():
    return load_model(find_model(DEFAULT_MODEL), ModelConfig()).for_inference()


def generate_each(turns, thinks):
    """An answer is held to the legal moves, so that it is as short as the others'."""
    (network, tokenizer), written = plain_model(), []
    for turn in turns:
        messages = [message._asdict() for message in move_prompt(turn, thinks)]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        ).to(network.device)
        start, allowed = inputs.input_ids.shape[1], defaultdict(list)
        for option in map(local_model().chat.reply, () if thinks else move_options(turn)):
            for length, token in enumerate(option):
                allowed[option[:length]].append(token)

        def legal(_row, ids, allowed=allowed, start=start):
            return allowed[tuple(ids[start:].tolist())]

        settings = {"do_sample": True, "top_k": 0, "max_new_tokens": THOUGHT_TOKENS}
        ids = network.generate(
            **inputs, **settings, prefix_allowed_tokens_fn=None if thinks else legal
        )
        written.append(ids.shape[1] - start)
    return written


def timed(name, work, *arguments):
    started = time.perf_counter()
    written = work(*arguments)
    seconds = time.perf_counter() - started
    result = {
        "engine": name,
        "moves": len(written),
        "seconds": round(seconds, 2),
        "moves_per_second": round(len(written) / seconds, 3),
        "reply_tokens_per_move": round(sum(written) / len(written), 1),
    }
    print(result, flush=True)
    return result


def time_server(weights, games, thinks, slots, flags):
    threads = torch.get_num_threads()
    options = ("-t", threads, "-np", slots, "-c", 640 * slots, *flags.split())
    with serving(weights, *options) as url:
        engine = ServerEngine(None, ServerConfig(url=url, concurrency=slots))
        play_through(engine, positions(["nim"], 1, "warm-up"), False)
        return timed(f"llama-server -np {slots} {flags}", play_through, engine, games, thinks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=("answer", "thought"))
    parser.add_argument("--games", nargs="+", default=list(GAMES))
    parser.add_argument("--matches", type=int, default=32)
    parser.add_argument("--seed", default="benchmark")
    parser.add_argument("--generate-calls", type=int, default=20, help="a sample of the moves")
    parser.add_argument("--servers", nargs="*", default=[], help="each is 'SLOTS[ FLAGS]'")
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()
    games, thinks = (
        positions(options.games, options.matches, options.seed),
        options.workload == "thought",
    )
    turns = [turn for matches in games for match in matches for turn in match]

    play_through(LocalEngine(local_model()), positions(["nim"], 1, "warm-up"), False)
    results = [timed("outplay", play_through, LocalEngine(local_model()), games, thinks)]
    if options.generate_calls:
        generate_each(turns[:1], False)
        sample = turns[:: max(len(turns) // options.generate_calls, 1)]
        results.append(timed("generate", generate_each, sample, thinks))
    with tempfile.TemporaryDirectory() as folder:
        servers = options.servers if PROGRAM else []
        weights = servers and write_gguf(DEFAULT_MODEL, Path(folder, "model.gguf"), torch.float16)
        for slots, _, flags in (server.partition(" ") for server in servers):
            results.append(time_server(weights, games, thinks, int(slots), flags))
    for result in results[1:]:
        result["outplay_over_this"] = round(
            results[0]["moves_per_second"] / result["moves_per_second"], 2
        )
    summary = {
        "machine": describe_machine(),
        "workload": {
            key: getattr(options, key) for key in ("workload", "games", "matches", "seed")
        },
        "distinct_prompts": len(set(turns)),
        "results": results,
    }
    if options.output:
        options.output.write_text(json.dumps(summary, indent=1) + "\n")


if __name__ == "__main__":
    main()
