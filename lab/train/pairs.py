"""What DPO and reward training share: batches of groups, with each distinct answer computed once.

The model is run on the answers. TRL's own loss code is then called on the pairs among them, with a
stand-in for the model that hands back those results.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor

from lab.models import packing
from lab.models.render import Tokens
from lab.train import strategy
from lab.train.base import LabTrainer
from lab.train.job import Job
from lab.train.tokenize import TokenGroup

_NOT_MEANS = {"num_tokens", "min_reward", "max_reward"}


@dataclass(frozen=True)
class Slice:
    """Groups that go through the model together, and what each counts for in the batch's loss."""

    groups: Sequence[TokenGroup]
    share: float


class _ThisRank:
    """Stands in for the accelerator. Ranks hold different numbers of pairs, so TRL must not gather."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def gather(self, value: Any) -> Any:
        return value

    gather_for_metrics = gather


class PairsTrainer(LabTrainer):
    splits_batches = True
    """Whether the loss is a plain mean over pairs, so that a batch can be taken a slice at a time."""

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
        """Whatever `pair_loss` needs to know about each answer."""
        raise NotImplementedError

    def pair_loss(self, view: Any, results: Any, order: Tensor) -> Tensor:
        """TRL's mean loss, computed on `view`, a throwaway copy of the trainer.

        `order` picks from the results: the chosen answers, then the rejected.
        """
        raise NotImplementedError

    def training_step(
        self, model: Any, inputs: dict[str, list[int]], num_items_in_batch: Any = None
    ) -> Tensor:
        groups = [self.groups[index] for index in inputs["groups"]]
        self._total_train_tokens += sum(strategy.gather(sum(group.size for group in groups)))
        *first, last = self._slices(groups, 1 / len(groups))
        loss = torch.zeros((), device=self.args.device)
        # Each slice's graph is freed before the next is built, which is what bounds the memory.
        with self.accelerator.no_sync(model) if first else nullcontext():
            for part in first:
                loss += super().training_step(model, {"slice": part}, num_items_in_batch)
        return loss + super().training_step(model, {"slice": last}, num_items_in_batch)

    def compute_loss(self, model: Any, inputs: dict[str, Slice], *args: Any, **kwargs: Any) -> Tensor:
        part = inputs["slice"]
        results = self.run_model(model, [answer for group in part.groups for answer in group.answers])
        # TRL averages over pairs, so it is called once for each weight that pairs have.
        by_weight: dict[float, list[tuple[int, int]]] = defaultdict(list)
        start = 0
        for group in part.groups:
            for pair in group.pairs:
                by_weight[pair.weight].append((start + pair.chosen, start + pair.rejected))
            start += len(group.answers)
        loss = torch.zeros((), device=self.args.device)
        for weight, pairs in by_weight.items():
            view = copy(self)
            view.accelerator, view._metrics = (
                _ThisRank(self.args.device),
                defaultdict(lambda: defaultdict(list)),
            )
            mean = self.pair_loss(view, results, torch.tensor(pairs, device=self.args.device).T.flatten())
            loss = loss + mean * weight * len(pairs) * part.share
            (logged,) = view._metrics.values()
            metrics = {name: values[0] for name, values in logged.items() if name not in _NOT_MEANS}
            if not self.model.training:
                metrics["loss"] = mean.item()
            self.tally.add(metrics, weight * len(pairs) * (part.share > 0))
        return loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if self.model.training:
            logs["num_tokens"] = self._total_train_tokens
        super().log(logs, start_time)

    @torch.no_grad()
    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        """Each validation prompt counts once, however the batches and ranks divide them."""
        self.model.eval()
        for part in self.shared_out(self.validation):
            with self.accelerator.autocast():
                self.compute_loss(self.model, {"slice": part})
        return self.report_validation({"eval_learning_rate": self._get_learning_rate()})

    def shared_out(self, groups: Sequence[TokenGroup]) -> Iterator[Slice]:
        """This rank's part of the groups. One that has run out repeats a group at no weight, to keep step."""
        ranks, size = self.job.ranks, self.args.per_device_eval_batch_size
        mine = groups[ranks.rank :: ranks.count]
        for start in range(0, math.ceil(len(groups) / ranks.count), size):
            batch = mine[start : start + size]
            yield from self._slices(batch, 1.0) if batch else [Slice(groups[:1], 0.0)]

    def _slices(self, groups: Sequence[TokenGroup], share: float) -> list[Slice]:
        if not self.splits_batches or not self.job.config.fast or self.job.ranks.sharded:
            return [Slice(groups, share)]
        budget = packing.pass_tokens(self.args.device)
        parts: list[list[TokenGroup]] = []
        for group in sorted(groups, key=lambda group: -group.size):
            roomy = (part for part in parts if sum(other.size for other in part) + group.size <= budget)
            if part := next(roomy, None):
                part.append(group)
            else:
                parts.append([group])
        return [Slice(part, share) for part in parts]
