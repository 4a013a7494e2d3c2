"""The memory plan: the fastest way to take a run's steps that fits in the memory that it has.

No plan changes what a step learns from. It only decides how much of a batch is in memory at once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from lab.errors import LabError
from lab.models.forward import packing
from lab.models.forward.packing import Budget
from lab.runs.failures import LESS_MEMORY
from lab.train.footprint import Footprint

USABLE_SHARE = 0.92
"""Of the free memory. The allocator wastes some."""
_SHRINK = 0.75


@dataclass(frozen=True)
class Workload:
    """A run's largest batch."""

    device: torch.device
    footprint: Footprint
    rows: int
    answers: int
    """In a row."""
    length: int
    """Of a prompt with one answer, in tokens."""
    head_bytes: float
    packed: bool
    row_by_row: bool
    """Whether the stage takes a gradient after each pass, and not after the whole batch."""
    fewest_rows: int
    checkpointing: bool | None
    """The user's choice, if any."""


@dataclass(frozen=True)
class Plan:
    work: Workload
    budget: Budget
    checkpointing: bool
    parts: int = 1
    """The batch is divided into this many, whose gradients are accumulated."""

    @property
    def peak_bytes(self) -> float:
        work, own = self.work, self.work.footprint
        at_once = min(self._kept, max(self.budget.longest_pass, work.length)) if work.packed else self._kept
        working = max(at_once * own.working, work.head_bytes)
        return own.fixed + self._kept_bytes + self._batch * own.outputs + working

    def leaner(self) -> "Plan | None":
        """What to try after this one has run out of memory."""
        most = _SHRINK * self._kept_bytes
        return next((plan for plan in _fastest_first(self.work) if plan._kept_bytes <= most), None)

    @property
    def _batch(self) -> int:
        """The tokens of one backward pass."""
        work, row = self.work, self.work.answers * self.work.length
        batch = work.rows // self.parts * row
        return min(batch, max(self.budget.pass_tokens, row)) if work.packed and work.row_by_row else batch

    @property
    def _kept(self) -> int:
        """The tokens whose activations wait for it."""
        most = max(self.budget.kept_tokens, self.work.length)
        return min(self._batch, most) if self.work.packed else self._batch

    @property
    def _kept_bytes(self) -> float:
        own = self.work.footprint
        return self._kept * (own.kept_if_checkpointed if self.checkpointing else own.kept)


def choose_plan(work: Workload, free: float) -> Plan:
    plans = list(_fastest_first(work))
    if fitting := next((plan for plan in plans if plan.peak_bytes <= USABLE_SHARE * free), None):
        return fitting
    least = min(plan.peak_bytes for plan in plans) / USABLE_SHARE
    raise LabError(
        f"There is not enough memory: this run needs {least / 1e9:.1f} GB, and {work.device.type} has "
        f"{free / 1e9:.1f} GB free. {LESS_MEMORY}"
    )


def _fastest_first(work: Workload) -> Iterator[Plan]:
    budget = packing.default_budget(work.device)
    for choice in (False, True) if work.checkpointing is None else (work.checkpointing,):
        yield (plan := Plan(work, budget, choice))
        kept = budget.kept_tokens
        while work.packed and kept > work.length:
            kept = max(kept // 2, work.length)
            yield (plan := Plan(work, Budget(min(budget.pass_tokens, kept), kept), choice))
    if not work.packed:
        for parts in range(2, work.rows // work.fewest_rows + 1):
            if work.rows % parts == 0:
                yield replace(plan, parts=parts)
