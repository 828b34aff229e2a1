"""States a second of Outplay's two modes and of TRL's trainers, side by side. Run `make benchmark`.

Every contender gets the same prompts, rewards, model, LoRA, dtype and batches, one after the
other. A step is timed from raw prompts to the optimiser's update.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from machine import describe_machine
from peft.tuners import lora

from outplay.llm.config import DEFAULT_MODEL, ModelConfig
from outplay.llm.loading import find_model, load_model, pick_device, pick_dtype
from outplay.solvers.saved import find_teacher, holds_teachers
from outplay.storage.files import write_json
from outplay.tasks.games import PigConfig, load_games
from outplay.tasks.games.prompt import move_options, move_prompt
from outplay.training.dqn.config import DqnConfig
from outplay.training.dqn.stage import train_teachers
from outplay.training.ppo.config import PpoConfig, SampledConfig
from outplay.training.ppo.lessons import Lesson, Lessons
from outplay.training.ppo.policy import Policy
from outplay.training.ppo.trainer import Trainer

HERE = Path(__file__).parent
# Kuhn poker has fewer states than a batch, and repeats would flatter the prefix tree.
GAMES = ["tic_tac_toe", "nim", "liars_dice", "pig"]


class FixedLessons:
    def __init__(self, lessons: list[Lesson]) -> None:
        self.lessons = lessons

    def draw(self, count: int, rng: np.random.Generator) -> list[Lesson]:
        return self.lessons[:count]


def load_state_samplers(teacher_directory: str) -> list[Lessons]:
    """Solve `GAMES` into `teacher_directory`, unless it holds their teachers already."""
    config = DqnConfig(run_dir=teacher_directory, teacher="exact", games=GAMES, pig=PigConfig(50))
    config.wandb.mode = "disabled"
    if not holds_teachers(teacher_directory):
        train_teachers(config)
    games = load_games(GAMES, config.pig)
    return [Lessons(game, find_teacher(teacher_directory, game), PpoConfig()) for game in games]


def matrix_peak(device: torch.device, dtype: torch.dtype) -> float:
    """The best FLOP/s of a large square product."""
    size = 8192 if device.type == "cuda" else 2048
    matrix, best = torch.randn(size, size, device=device, dtype=dtype), float("inf")
    for _ in range(20):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best = min(best, time.perf_counter() - started)
    return 2 * size**3 / best


def time_outplay(config: PpoConfig, batches: list[list[Lesson]]) -> dict:
    policy = Policy(load_model(find_model(config.model.name), config.model, config.lora), config)
    lessons = {batch[0].turn.game: FixedLessons(batch) for batch in batches}
    flops = []

    def count(layer: torch.nn.Linear, inputs: tuple[torch.Tensor], _output: torch.Tensor) -> None:
        # Forward, then the input's gradient and the weight's where they are needed. Attention and
        # padding are not counted.
        products = 1 + torch.is_grad_enabled() * (
            inputs[0].requires_grad + layer.weight.requires_grad
        )
        flops.append(2 * products * inputs[0].numel() * layer.out_features)

    def count_adapter(
        layer: lora.Linear, inputs: tuple[torch.Tensor], output: torch.Tensor
    ) -> None:
        products = 1 + 2 * torch.is_grad_enabled()
        flops.append(2 * products * (inputs[0].numel() + output.numel()) * config.lora.rank)

    for layer in policy.model.network.modules():
        if isinstance(layer, torch.nn.Linear | lora.Linear):
            layer.register_forward_hook(count_adapter if isinstance(layer, lora.Linear) else count)
    trainer = Trainer(policy, list(lessons), lessons, config)
    trainer.step(1)
    flops.clear()
    steps = [trainer.step(step) for step in range(1, len(batches) + 1)]
    keys = [key for key in ("seconds", "reply_tokens") if key in steps[0]]
    return {key: [step[key] for step in steps] for key in keys} | {"flops": sum(flops)}


def time_peer(python: str, script: str, job: dict) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        write_json(Path(folder, "job.json"), job)
        subprocess.run([Path(python).absolute(), HERE.absolute() / script], cwd=folder, check=True)
        return json.loads(Path(folder, "timing.json").read_text())


def peer_job(config: PpoConfig, batches: list[list[Lesson]]) -> dict:
    def state(lesson: Lesson) -> dict:
        return {
            "prompt": [message._asdict() for message in move_prompt(lesson.turn)],
            "moves": move_options(lesson.turn),
            "rewards": lesson.rewards.tolist(),
        }

    return {
        "model": config.model.name,
        "dtype": config.model.dtype,
        "lora": {
            "r": config.lora.rank,
            "lora_alpha": config.lora.alpha,
            "target_modules": "all-linear",
        },
        "learning_rate": config.peak_learning_rate,
        "max_new_tokens": config.sampled.reply_tokens,
        "batches": [list(map(state, batch)) for batch in batches],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--old-trl-python", required=True, help="a Python with trl 0.11.4")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--states", type=int, default=16)
    parser.add_argument("--output", type=Path, default=HERE / "ppo_results.json")
    arguments = parser.parse_args()

    device = pick_device("auto")
    dtype = pick_dtype("auto", device)
    with tempfile.TemporaryDirectory() as folder:
        rng, lessons = np.random.default_rng(0), load_state_samplers(folder)
        batches = [each.draw(arguments.states, rng) for each in lessons]

    def config(mode: str) -> PpoConfig:
        model = ModelConfig(arguments.model, str(dtype).removeprefix("torch."))
        sampled = SampledConfig(samples_per_state=1)
        return PpoConfig(
            model=model,
            mode=mode,
            batch_size=arguments.states,
            mix={},
            sampled=sampled,
            teacher_weight=float(mode == "all_moves"),
        )

    job = peer_job(config("sampled"), batches)
    peak = matrix_peak(device, dtype)
    timings = {
        "outplay all_moves": time_outplay(config("all_moves"), batches),
        "outplay sampled": time_outplay(config("sampled"), batches),
        "trl PPOTrainer": time_peer(arguments.old_trl_python, "peer_ppo.py", job),
        "trl GRPOTrainer": time_peer(sys.executable, "peer_grpo.py", job),
    }
    for name, timing in timings.items():
        seconds = sum(timing["seconds"])
        timing["states_per_second"] = len(batches) * arguments.states / seconds
        if "flops" in timing:
            timing["share_of_peak"] = timing.pop("flops") / seconds / peak
        print(name, timing)
    setup = {
        "model": arguments.model,
        "dtype": job["dtype"],
        "games": GAMES,
        "states": arguments.states,
    }
    write_json(
        arguments.output, describe_machine() | setup | {"peak_flops": peak, "timings": timings}
    )


if __name__ == "__main__":
    main()
