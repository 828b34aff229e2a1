"""Improve: fine-tune the student on a generation's examples, with TRL's SFTTrainer."""

import math
import random
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from safetensors.torch import load_file, save_file
from transformers import PrinterCallback, TrainerCallback, TrainerState
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from outplay import display, ranks
from outplay.errors import Stopped, reading, require
from outplay.llm.memory import MIN_MICROBATCH_TOKENS
from outplay.llm.model import LanguageModel
from outplay.seeds import derive_seed
from outplay.storage import files, stopping
from outplay.storage.run import METRICS, Run
from outplay.training.moments import for_saving, load_moments, moments, shaped_like
from outplay.training.parallel import Parallel, recompute_activations
from outplay.training.rest.config import RestConfig
from outplay.training.rest.examples import IGNORED, tokenised
from outplay.training.rest.packing import pack_examples
from outplay.training.rest.spread import spread_updates

WARMUP_SHARE = 0.1
LOGGED = ("loss", "grad_norm", "learning_rate", "mean_token_accuracy")


class _Trainer(SFTTrainer):
    def _send_telemetry(self) -> None:
        """Outplay calls no service that the user did not name."""

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **options: Any) -> Any:
        """On a CPU, TRL would run the output layer on every token, and few have a label."""
        compute = partial(super().compute_loss, model)
        if "tree_layout" not in inputs:
            return compute(inputs, *args, **options)
        labels = inputs["labels"][:, 1:]
        kept = (labels != IGNORED).any(0).nonzero()[:, 0]

        def keep(_decoder: Any, _inputs: Any, outputs: Any) -> None:
            outputs.last_hidden_state = outputs.last_hidden_state[:, kept]

        with self.accelerator.unwrap_model(model).get_decoder().register_forward_hook(keep):
            return compute({**inputs, "shift_labels": labels[:, kept]}, *args, **options)


def improve(
    run: Run, config: RestConfig, generation: int, model: LanguageModel, data: Dataset, saves: Path
) -> Parallel:
    """Trains `model` in place. A step depends on the seed and its number, so a resume is exact."""
    settings, seed = config.improve, derive_seed(config.seed, "improve", generation)
    encoded = tokenised(data, model.chat)
    lengths = [len(row["input_ids"]) for row in encoded]
    window = model.context_window or math.inf
    model.require_fits(min(lengths))
    if too_long := sum(length > window for length in lengths):
        display.say(f"{too_long} examples do not fit the student's context, and are left out.")
    order = [
        row for row in _order(data["trajectory"], settings.epochs, seed) if lengths[row] <= window
    ]
    recomputes = settings.activation_checkpointing
    if recomputes is None:
        # A pass holds `batch_size` examples, so a GPU's larger default budget does not apply.
        recomputes = max(lengths) > (config.model.tokens_per_pass or MIN_MICROBATCH_TOKENS)
    per_step = settings.batch_size * settings.accumulation
    steps = math.ceil(len(order) / per_step)

    parallel = Parallel(model)
    weights = parallel.weights
    optimizer = torch.optim.Adam(weights.values(), config.learning_rate, (0.9, 0.99), fused=True)
    save = Save(saves, weights, optimizer)
    with parallel.sharded():
        done, task = save.restore(), f"generation {generation}"
    run.rewind(
        METRICS, lambda m: (m["phase"], m["task"]) != ("improve", task) or m["update"] <= done
    )
    earlier = sum(line["phase"] == "improve" for line in run.metrics()) - done

    def rate(step: int) -> float:
        """Warm up, hold until half-way, then fall to zero."""
        step += done
        return min(1.0, (step + 1) / math.ceil(WARMUP_SHARE * steps), 2 * (1 - step / steps))

    for group in optimizer.param_groups:
        group["lr"] = config.learning_rate
    with (
        display.progress(f"improve-{generation}", steps, done) as advance,
        tempfile.TemporaryDirectory() as unused,
    ):

        def after(update: int, logs: dict[str, float]) -> None:
            figures = {key: logs[key] for key in LOGGED if key in logs}
            require(
                all(map(math.isfinite, figures.values())),
                f"the loss of {task} is NaN or infinite; lower improve.learning_rate",
            )
            keys = {"phase": "improve", "task": task, "step": earlier + update, "update": update}
            run.log(keys | figures)
            advance(note=f"loss {figures['loss']:.3f}")
            is_stopping = stopping.requested()
            if update < steps and (is_stopping or update % config.save_every == 0):
                save.write(update)
                if is_stopping:
                    raise Stopped(f"at step {update} of fine-tuning {task}")

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
        remaining = encoded.select(order[done * per_step :], keep_in_memory=True)
        # SFTTrainer would move the model to cuda:0.
        if ranks.count() > 1 or model.device.index:
            if recomputes:
                recompute_activations(model)
            updates = spread_updates(parallel, schedule, remaining.iter(per_step))
            for update, logs in enumerate(updates, done + 1):
                after(update, logs)
            return parallel

        trainer = _Trainer(
            model.network,
            _arguments(config, model, unused, recomputes),
            partial(pack_examples, device=model.device) if model.uses_tree else None,
            remaining,
            processing_class=model.chat.tokenizer,
            callbacks=[_Steps(seed, done, after)],
            optimizers=(optimizer, schedule),
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return parallel


def _order(trajectories: list[int], epochs: int, seed: int) -> Iterator[int]:
    """Trajectories are shuffled whole, so that the steps in a batch share their text."""
    numbered = groupby(enumerate(trajectories), lambda pair: pair[1])
    groups = [[row for row, _ in rows] for _, rows in numbered]
    for epoch in range(epochs):
        for group in random.Random(derive_seed(seed, epoch)).sample(groups, len(groups)):
            yield from group


def _arguments(
    config: RestConfig, model: LanguageModel, folder: str, recomputes: bool
) -> SFTConfig:
    # Trainer has this setting under another name before transformers 5.23.
    has_new_name = "activation_checkpointing" in SFTConfig.__dataclass_fields__
    name = "activation_checkpointing" if has_new_name else "gradient_checkpointing"
    recompute: dict[str, Any] = {name: recomputes}
    arguments = SFTConfig(
        folder,
        per_device_train_batch_size=config.improve.batch_size,
        gradient_accumulation_steps=config.improve.accumulation,
        num_train_epochs=1,
        train_sampling_strategy="sequential",
        dataset_kwargs={"skip_prepare_dataset": True},
        max_length=None,
        pad_to_multiple_of=None,
        use_cpu=model.device.type == "cpu",
        bf16=False,  # the weights already have the dtype that suits the machine
        dataloader_pin_memory=False,
        save_strategy="no",
        logging_steps=1,
        logging_nan_inf_filter=False,
        report_to="none",
        disable_tqdm=True,
        **recompute,
    )
    # With several GPUs in sight, Trainer would copy the model to all of them.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


@dataclass
class _Steps(TrainerCallback):
    seed: int
    done: int  # before this trainer's first
    after: Callable[[int, dict[str, float]], None]

    def on_step_begin(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        torch.manual_seed(derive_seed(self.seed, "dropout", self.done + state.global_step))

    def on_log(self, args: Any, state: TrainerState, control: Any, **given: Any) -> None:
        if "loss" in given["logs"]:
            self.after(self.done + state.global_step, given["logs"])


@dataclass
class Save:
    """Fine-tuning under way, in one file that is whole or absent."""

    path: Path
    weights: dict[str, torch.nn.Parameter]
    optimizer: torch.optim.Optimizer

    def write(self, update: int) -> None:
        tensors = {f"weight/{name}": weight.detach() for name, weight in self.weights.items()}
        tensors |= {f"moment/{name}": each for name, each in moments(self.optimizer).items()}
        tensors = for_saving(tensors) | {"update": torch.tensor(update)}

        def write() -> None:
            with files.atomic(self.path) as draft:
                save_file(tensors, draft, {"format_version": "1"})

        ranks.on_first(write)

    def restore(self) -> int:
        """The number of updates that were made."""
        if not ranks.on_first(self.path.exists):
            return 0
        with reading(str(self.path)):
            tensors = load_file(self.path)
            for name, weight in self.weights.items():
                weight.detach().copy_(shaped_like(weight, tensors.pop(f"weight/{name}")))
            update = int(tensors.pop("update"))
            load_moments(self.optimizer, {k.removeprefix("moment/"): t for k, t in tensors.items()})
        return update
