"""trl 0.11.4's PPOTrainer at its fastest: one epoch, and the reference from the same weights."""

import time

import torch
from peer_job import JOB, report, reward
from peft import LoraConfig
from transformers import AutoTokenizer
from trl import AutoModelForCausalLMWithValueHead, PPOConfig, PPOTrainer

tokenizer = AutoTokenizer.from_pretrained(JOB["model"])
model = AutoModelForCausalLMWithValueHead.from_pretrained(
    JOB["model"],
    torch_dtype=getattr(torch, JOB["dtype"]),
    peft_config=LoraConfig(task_type="CAUSAL_LM", **JOB["lora"]),
)
size = len(JOB["batches"][0])
config = PPOConfig(
    batch_size=size, mini_batch_size=size, ppo_epochs=1, learning_rate=JOB["learning_rate"]
)
trainer = PPOTrainer(config, model, tokenizer=tokenizer)


def step(batch: list[dict]) -> tuple[float, float]:
    started = time.perf_counter()
    queries = [
        torch.tensor(tokenizer.apply_chat_template(state["prompt"], add_generation_prompt=True))
        for state in batch
    ]
    sampling = {"do_sample": True, "top_k": 0, "max_new_tokens": JOB["max_new_tokens"]}
    replies = trainer.generate(queries, batch_size=size, return_prompt=False, **sampling)
    scores = [
        torch.tensor(reward(tokenizer.decode(reply), state["moves"], state["rewards"]))
        for reply, state in zip(replies, batch, strict=True)
    ]
    trainer.step(queries, replies, scores)
    return time.perf_counter() - started, sum(map(len, replies)) / size


step(JOB["batches"][-1])
seconds, reply_tokens = zip(*map(step, JOB["batches"]), strict=True)
report(seconds, reply_tokens=reply_tokens)
