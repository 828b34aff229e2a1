"""Fine-tuning on several ranks, with the loss and the clipping that SFTTrainer has in one process.

Trainer would give each rank a batch of its own, and shards weights only on GPUs. Here the ranks
split one batch, so a run computes the same on any number of them. One process uses this loop too
when its device is not the first GPU.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler

from outplay import ranks
from outplay.llm.scoring import reply_passes, score_replies
from outplay.llm.types import Completion
from outplay.training.parallel import Parallel, sum_and_clip
from outplay.training.rest.examples import IGNORED

MAX_GRAD_NORM = 1.0


def spread_updates(
    parallel: Parallel, schedule: LRScheduler, batches: Iterable[dict[str, Any]]
) -> Iterator[dict[str, float]]:
    """One update for each batch of tokenised examples. Yields its figures."""
    model, optimizer = parallel.model, schedule.optimizer
    for batch in batches:
        examples = list(map(_completion, batch["input_ids"], batch["labels"]))
        tokens, own = sum(len(each.tokens) for each in examples), ranks.share(examples)
        total, rate = 0.0, float(schedule.get_last_lr()[0])
        with parallel.sharded():
            for rows in parallel.in_step(reply_passes(model, own)):
                scores = score_replies(model, [own[row] for row in rows], temperature=1.0)
                loss = -scores.logprobs.sum() / tokens
                torch.autograd.backward(loss)
                total += loss.item()
            norm = sum_and_clip(parallel.weights.values(), MAX_GRAD_NORM)
            optimizer.step()
            optimizer.zero_grad()
        schedule.step()
        yield {"loss": sum(ranks.gather(total)), "grad_norm": norm, "learning_rate": rate}


def _completion(ids: list[int], labels: list[int]) -> Completion:
    start = labels.count(IGNORED)
    return Completion(tuple(ids[:start]), tuple(ids[start:]), (), "", True, ())
