"""TRL's GRPOTrainer at its fastest without vLLM: no reference model and no recomputation."""

import time

import torch
from datasets import Dataset
from peer_job import JOB, report, reward
from peft import LoraConfig
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

SAMPLES = 8
ROWS_PER_PASS = JOB.get("rows_per_pass", 8)
now = time.process_time if "marks" in JOB else time.perf_counter


class Clock(TrainerCallback):
    """Saves the adapter as each of the job's `marks` of CPU time passes, and stops at the last."""

    def __init__(self, marks: list[float]) -> None:
        self.seconds: list[float] = []
        self.marks = list(marks)

    def on_step_begin(self, *_, **__) -> None:
        self.started = now()

    def on_step_end(self, _settings, _state, control, model, **_) -> None:
        self.seconds.append(now() - self.started)
        while self.marks and sum(self.seconds) >= self.marks[0]:
            model.save_pretrained(f"{JOB['saves']}/{self.marks.pop(0)}")
            control.should_training_stop = not self.marks


def teacher_reward(completions: list, moves: list, rewards: list, **_) -> list[float]:
    return list(map(reward, [reply[0]["content"] for reply in completions], moves, rewards))


def train(batches: list[list[dict]], marks: list[float]) -> list[float]:
    config = GRPOConfig(
        output_dir="grpo",
        use_cpu=not torch.cuda.is_available(),
        bf16=False,
        model_init_kwargs={"dtype": getattr(torch, JOB["dtype"])},
        num_generations=SAMPLES,
        per_device_train_batch_size=ROWS_PER_PASS,
        gradient_accumulation_steps=len(batches[0]) * SAMPLES // ROWS_PER_PASS,
        max_completion_length=JOB["max_new_tokens"],
        max_steps=len(batches),
        learning_rate=JOB["learning_rate"],
        lr_scheduler_type="constant",
        seed=JOB.get("seed", 0),
        beta=0.0,
        activation_checkpointing=False,
        shuffle_dataset=False,
        save_strategy="no",
        report_to="none",
        **JOB.get("grpo_options", {}),
    )
    clock = Clock(marks)
    GRPOTrainer(
        JOB["model"],
        teacher_reward,
        config,
        Dataset.from_list([state for batch in batches for state in batch]),
        peft_config=LoraConfig(task_type="CAUSAL_LM", **JOB["lora"]),
        callbacks=[clock],
    ).train()
    return clock.seconds


if JOB.get("warm_up", True):
    train([JOB["batches"][0][:1]], [])
report(train(JOB["batches"], JOB.get("marks", [])))
