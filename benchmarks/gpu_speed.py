"""Training and decoding on one GPU, beside transformers and TRL, on random weights of real shapes.

Random weights almost never sample the stop token, so every contender generates the full length.
Each contender's first call is its warm-up, and is reported separately.
"""

import argparse
import gc
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from machine import describe_machine
from ppo_speed import GAMES, load_state_samplers, matrix_peak, peer_job, time_peer
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    ContinuousBatchingConfig,
    GenerationConfig,
    Qwen3Config,
)

from outplay.llm.config import DEFAULT_MODEL, ModelConfig
from outplay.llm.loading import find_model, load_model
from outplay.llm.sampling import generate
from outplay.llm.types import Sampling
from outplay.storage.files import write_json
from outplay.training.ppo.config import PpoConfig, SampledConfig
from outplay.training.ppo.lessons import Lessons
from outplay.training.ppo.policy import Policy
from outplay.training.ppo.trainer import Trainer

# Hidden size, intermediate size, layers, heads, and tied embeddings.
SHAPES = {"1.7B": (2048, 6144, 28, 16, True), "8B": (4096, 12288, 36, 32, False)}
SEQUENCE_COUNT, NEW_TOKENS, SAMPLES_PER_STATE = 256, 128, 8


def save_random_model(size: str, tokenizer_name: str, directory: Path) -> None:
    hidden_size, intermediate_size, layer_count, head_count, is_tied = SHAPES[size]
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    config = Qwen3Config(
        hidden_size=hidden_size,
        intermediate_size=intermediate_size,
        num_hidden_layers=layer_count,
        num_attention_heads=head_count,
        num_key_value_heads=8,
        tie_word_embeddings=is_tied,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        network = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    network.save_pretrained(directory)
    tokenizer.save_pretrained(directory)


def time_calls(call: Callable[[int], object], repeats: int) -> dict:
    seconds = []
    for index in range(repeats + 1):
        torch.cuda.synchronize()
        started = time.perf_counter()
        call(index)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return {"warm_up_seconds": seconds[0], "seconds": seconds[1:]}


class Workload:
    def __init__(self, model_directory: str, samplers: list[Lessons], repeats: int) -> None:
        self.model = ModelConfig(model_directory, "bfloat16")
        self.samplers, self.repeats = samplers, repeats
        self.tokenizer = AutoTokenizer.from_pretrained(model_directory, padding_side="left")
        # Distinct tic-tac-toe states, which share only the rules.
        self.prompts = [
            self.tokenizer.apply_chat_template(
                [message._asdict() for message in samplers[0].lesson(row).prompt(False)],
                add_generation_prompt=True,
            )["input_ids"]
            for row in np.random.default_rng(0).permutation(2000)[:SEQUENCE_COUNT].tolist()
        ]
        self.generation = GenerationConfig(
            do_sample=True,
            top_k=0,
            max_new_tokens=NEW_TOKENS,
            eos_token_id=self.tokenizer.eos_token_id,
            pad_token_id=self.tokenizer.pad_token_id,
        )
        self.sampled = PpoConfig(
            model=self.model,
            mode="sampled",
            batch_size=SEQUENCE_COUNT // SAMPLES_PER_STATE,
            sampled=SampledConfig(SAMPLES_PER_STATE, max_new_tokens=NEW_TOKENS),
        )

    def make_trainer(self, config: PpoConfig, samplers: list[Lessons]) -> Trainer:
        policy = Policy(load_model(find_model(self.model.name), self.model, config.lora), config)
        by_game = {sampler.game: sampler for sampler in samplers}
        return Trainer(policy, list(by_game), by_game, config)

    def load_peer_model(self) -> transformers.PreTrainedModel:
        return AutoModelForCausalLM.from_pretrained(
            self.model.name, dtype=torch.bfloat16, device_map="cuda"
        )

    def time_all_moves(self, batch_size: int) -> dict:
        """Only linear layers count as FLOPs: no attention, padding or recomputation."""
        config = PpoConfig(
            model=self.model, batch_size=batch_size, games_per_step=len(GAMES), mix={}
        )
        trainer = self.make_trainer(config, self.samplers)
        model, flops = trainer.policy.model, []
        weights = [weight for layer in model.list_layers() for weight in layer.parameters()]
        token_flops = sum((4 + 2 * w.requires_grad) * w.numel() for w in weights if w.ndim == 2)
        output_flops = 4 * model.network.get_output_embeddings().weight.numel()
        score_tokens = model.score_tokens

        def count_flops(tree, nodes, *arguments):
            flops[-1] += len(tree) * token_flops + len(nodes) * output_flops
            return score_tokens(tree, nodes, *arguments)

        def run_step(index: int) -> None:
            flops.append(0)
            trainer.step(index + 1)

        model.score_tokens = count_flops
        timing = time_calls(run_step, 3 * self.repeats)
        return timing | {"flops": flops[1:], "tokens_per_pass": model.microbatch_tokens}

    def time_sampled(self) -> dict:
        trainer = self.make_trainer(self.sampled, self.samplers[:1])
        return time_calls(lambda index: trainer.step(index + 1), self.repeats)

    def time_grpo(self, continuous_batching: bool) -> dict:
        rng = np.random.default_rng(0)
        batches = [
            self.samplers[0].draw(self.sampled.batch_size, rng) for _ in range(self.repeats + 1)
        ]
        # The largest microbatches that fit in 80 GB without activation checkpointing.
        is_small = transformers.AutoConfig.from_pretrained(self.model.name).hidden_size <= 2048
        options = {"use_transformers_continuous_batching": continuous_batching}
        if continuous_batching:
            options["transformers_continuous_batching_config"] = {"use_cuda_graph": True}
        job = peer_job(self.sampled, batches) | {
            "rows_per_pass": 16 if is_small else 8,
            "warm_up": False,
            "grpo_options": options,
        }
        warm_up, *seconds = time_peer(sys.executable, "peer_grpo.py", job)["seconds"]
        return {"warm_up_seconds": warm_up, "seconds": seconds}

    def time_decoding(self) -> dict:
        model = load_model(find_model(self.model.name), self.model).for_inference()

        def decode(index: int) -> None:
            requests = [
                (tuple(prompt), Sampling(1.0, NEW_TOKENS, index * SEQUENCE_COUNT + row))
                for row, prompt in enumerate(self.prompts)
            ]
            require_full_length([completion.tokens for completion in generate(model, requests)])

        return time_calls(decode, self.repeats)

    def time_generate(self, cache_implementation: str) -> dict:
        """With the static cache, transformers compiles the decode step and uses CUDA graphs."""
        network = self.load_peer_model()
        inputs = self.tokenizer.pad({"input_ids": self.prompts}, return_tensors="pt").to("cuda")
        options = {
            "generation_config": self.generation,
            "cache_implementation": cache_implementation,
        }

        def decode(_index: int) -> None:
            require_full_length(
                network.generate(**inputs, **options)[:, inputs.input_ids.shape[1] :]
            )

        return time_calls(decode, self.repeats)

    def time_continuous_batching(self, **options: object) -> dict:
        network = self.load_peer_model()
        config = ContinuousBatchingConfig(max_memory_percent=0.7, **options)

        def decode(_index: int) -> None:
            outputs = network.generate_batch(
                self.prompts, self.generation, config, persistent_manager=True
            )
            require_full_length([output.generated_tokens for output in outputs.values()])

        timing = time_calls(decode, self.repeats)
        network.destroy_cached_continuous_batching_manager()
        return timing


def require_full_length(completions: list) -> None:
    assert sum(map(len, completions)) > 0.98 * SEQUENCE_COUNT * NEW_TOKENS


CONTENDERS: dict[str, Callable[[Workload], dict]] = {
    "all_moves_1024": partial(Workload.time_all_moves, batch_size=1024),
    "all_moves_64": partial(Workload.time_all_moves, batch_size=64),
    "sampled": Workload.time_sampled,
    "decode": Workload.time_decoding,
    "grpo": partial(Workload.time_grpo, continuous_batching=False),
    "grpo_continuous": partial(Workload.time_grpo, continuous_batching=True),
    "generate_dynamic": partial(Workload.time_generate, cache_implementation="dynamic"),
    "generate_static": partial(Workload.time_generate, cache_implementation="static"),
    "continuous_graphs": partial(
        Workload.time_continuous_batching, use_cuda_graph=True, page_size=32
    ),
    "continuous_default": Workload.time_continuous_batching,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SHAPES)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tokenizer", default=DEFAULT_MODEL)
    parser.add_argument("--teacher", default="checkpoints/benchmark-teacher", help="made if absent")
    parser.add_argument("--output", type=Path)
    arguments = parser.parse_args()
    output = arguments.output or Path(__file__).with_name(f"gpu_{arguments.size}_results.json")

    samplers = load_state_samplers(arguments.teacher)
    peak = matrix_peak(torch.device("cuda"), torch.bfloat16)
    results = describe_machine() | {"transformers": transformers.__version__, "peak_flops": peak}
    with tempfile.TemporaryDirectory() as directory:
        save_random_model(arguments.size, arguments.tokenizer, Path(directory))
        workload = Workload(directory, samplers, arguments.repeats)
        results["mean_prompt_tokens"] = np.mean([len(prompt) for prompt in workload.prompts])
        for name in arguments.contenders:
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
            torch.backends.cuda.enable_cudnn_sdp(
                False
            )  # its plan for each new shape slows the peers
            timing = CONTENDERS[name](workload)
            if "flops" in timing:
                timing["fraction_of_peak"] = (
                    sum(timing.pop("flops")) / sum(timing["seconds"]) / peak
                )
            results[name] = timing
            print(name, timing, f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB", flush=True)
            write_json(output, results)


if __name__ == "__main__":
    main()
