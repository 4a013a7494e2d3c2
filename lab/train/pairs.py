"""The base of DPO and reward training: one forward pass per distinct answer, then a loss over pairs."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor

from lab.models.forward import packing
from lab.models.forward.tree import common_prefix
from lab.models.render import Tokens
from lab.progress import counting
from lab.train import strategy
from lab.train.base import VALIDATING, LabTrainer
from lab.train.fast_forward import unwrap_peft
from lab.train.job import Job
from lab.train.stand_ins import LossAndMetrics
from lab.train.tokenize import TokenGroup


@dataclass(frozen=True)
class MicroBatch:
    """Groups that go through the model together, and the weight of each in the batch's loss."""

    groups: Sequence[TokenGroup]
    weight: float

    @property
    def answers(self) -> list[Tokens]:
        return [answer for group in self.groups for answer in group.answers]


class PairsTrainer(LabTrainer):
    splits_batches = True
    """Whether the loss is a plain mean over pairs, so that a batch can be split into micro-batches."""
    packs = False
    """Whether the model reads a batch as prefix trees."""

    def __init__(
        self, job: Job[Any], train: list[TokenGroup], validation: list[TokenGroup], **kwargs: Any
    ) -> None:
        self.groups, self.validation = train, validation
        super().__init__(
            job,
            train_dataset=Dataset.from_dict({"group": range(len(train))}),
            eval_dataset=Dataset.from_dict({"group": range(len(validation))}) if validation else None,
            data_collator=lambda rows: {"groups": [row["group"] for row in rows]},
            **kwargs,
        )

    def run_model(self, model: Any, answers: Sequence[Tokens]) -> Any:
        """The forward pass: the per-answer outputs that `pair_loss` needs."""
        raise NotImplementedError

    def pair_loss(self, outputs: Any, order: Tensor) -> LossAndMetrics:
        """The mean over pairs. `order` indexes the outputs: the chosen answers, then the rejected."""
        raise NotImplementedError

    def take_gradients(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any) -> Tensor:
        groups = [self.groups[index] for index in inputs["groups"]]
        self._total_train_tokens += sum(strategy.gather(_size(groups)))
        *first, last = self._micro_batches(groups, 1 / len(groups))
        loss = torch.zeros((), device=self.args.device)
        # Each micro-batch's graph is freed before the next is built, which bounds activation memory.
        with self.accelerator.no_sync(model) if first else nullcontext():
            for part in first:
                loss += super().take_gradients(model, {"micro_batch": part}, num_items_in_batch)
        return loss + super().take_gradients(model, {"micro_batch": last}, num_items_in_batch)

    def compute_loss(self, model: Any, inputs: dict[str, MicroBatch], *args: Any, **kwargs: Any) -> Tensor:
        part = inputs["micro_batch"]
        outputs = self.run_model(model, part.answers)
        # TRL averages over pairs, so it is called once per distinct pair weight.
        by_weight: dict[float, list[tuple[int, int]]] = defaultdict(list)
        start = 0
        for group in part.groups:
            for pair in group.pairs:
                by_weight[pair.weight].append((start + pair.chosen, start + pair.rejected))
            start += len(group.answers)
        loss = torch.zeros((), device=self.args.device)
        for weight, pairs in by_weight.items():
            mean, metrics = self.pair_loss(outputs, torch.tensor(pairs, device=self.args.device).T.flatten())
            loss = loss + mean * weight * len(pairs) * part.weight
            if not self.model.training:
                metrics["loss"] = mean.item()
            self.metric_means.add(metrics, weight * len(pairs) * (part.weight > 0))
        return loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if self.model.training:
            logs["num_tokens"] = self._total_train_tokens
        super().log(logs, start_time)

    @torch.no_grad()
    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        """Each validation prompt counts once, however the batches and ranks divide them."""
        self.model.eval()
        for part in counting(VALIDATING, list(self.shard_for_rank(self.validation))):
            with self.accelerator.autocast():
                self.compute_loss(self.model, {"micro_batch": part})
        return self.report_validation({"eval_learning_rate": self._get_learning_rate()})

    def shard_for_rank(self, groups: Sequence[TokenGroup]) -> Iterator[MicroBatch]:
        """This rank's shard. A rank that runs out repeats a group at zero weight, to stay in lockstep."""
        ranks, size = self.job.ranks, self.args.per_device_eval_batch_size
        shard = groups[ranks.rank :: ranks.world_size]
        for start in range(0, math.ceil(len(groups) / ranks.world_size), size):
            batch = shard[start : start + size]
            yield from self._micro_batches(batch, 1.0) if batch else [MicroBatch(groups[:1], 0.0)]

    def _micro_batches(self, groups: Sequence[TokenGroup], weight: float) -> list[MicroBatch]:
        if not self.splits_batches or not self.job.config.fast or self.job.ranks.sharded:
            return [MicroBatch(groups, weight)]
        budget = packing.budget_of(unwrap_peft(self.model).base_model).pass_tokens
        # What all the prompts begin with counts once in a part, and may double the part's size.
        shared = len(common_prefix(group.answers[0].prompt for group in groups)) if self.packs else 0
        room, size = max(budget - shared, shared), partial(_size, shared=shared)
        # As few parts as that allows, of like size, since the largest sets the memory.
        parts: list[list[TokenGroup]] = [[] for _ in range(math.ceil(size(groups) / room))]
        for group in sorted(groups, key=lambda group: -group.size):
            smallest = min(parts, key=size)
            if smallest and size([*smallest, group]) > room:
                parts.append(smallest := [])
            smallest.append(group)
        return [MicroBatch(part, weight) for part in parts if part]


def _size(groups: Sequence[TokenGroup], shared: int = 0) -> int:
    return sum(group.size - shared for group in groups)
