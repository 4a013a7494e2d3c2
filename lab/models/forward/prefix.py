"""A long prefix, such as a system prompt with examples, is encoded once for all the passes that follow it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from lab.models.forward.backbone import Backbone
from lab.models.forward.tree import Earlier, Read, common_prefix, grow_trees
from lab.models.render import Ids

_KEPT: WeakKeyDictionary[Any, "KeptPrefix | None"] = WeakKeyDictionary()


def keys_and_values(own: Backbone, ids: Ids) -> Earlier:
    (tree,) = grow_trees([Read(ids, ())], len(ids), len(ids))
    found: dict[int, tuple[Tensor, Tensor]] = {}
    tree.states(own, store=lambda layer, k, v: found.setdefault(layer, (k, v)))
    return list(found.values())


def shared_by(reads: Sequence[Read]) -> Ids:
    """It ends before any wanted position."""
    return common_prefix(read.ids[: min(read.positions, default=len(read.ids) - 1)] for read in reads)


def earlier_than(reads: Sequence[Read], backbone: Any, architecture: type[Backbone], fewest: int) -> Earlier:
    """For what all the reads begin with, if that is at least `fewest` tokens."""
    ids, kept = shared_by(reads), _KEPT.get(backbone)
    if kept and kept.trains == torch.is_grad_enabled() and len(kept.ids) >= fewest:
        if ids[: len(kept.ids)] == kept.ids:
            return kept.encoded(backbone, architecture)
        kept.finish()
    return keys_and_values(architecture(backbone), ids) if len(reads) > 1 and len(ids) >= fewest else ()


class KeptPrefix:
    """One that outlasts a call. The weights must not change while it is kept.

    If it `trains`, it serves only passes that take a gradient. Each of those has a backward pass of its own,
    which stops at the prefix. `finish` then takes the sum of their gradients through it.
    """

    def __init__(self, ids: Ids, *, trains: bool) -> None:
        self.ids, self.trains = ids, trains
        self._computed: list[Tensor] = []
        self._cut: list[Tensor] = []

    @contextmanager
    def serving(self, backbone: Any) -> Iterator[None]:
        before, _KEPT[backbone] = _KEPT.get(backbone), self
        try:
            yield
        finally:
            _KEPT[backbone] = before

    def encoded(self, backbone: Any, architecture: type[Backbone]) -> Earlier:
        if not self._cut:
            self._computed = [
                part for pair in keys_and_values(architecture(backbone), self.ids) for part in pair
            ]
            self._cut = [part.detach().requires_grad_(part.requires_grad) for part in self._computed]
        return list(zip(self._cut[::2], self._cut[1::2], strict=True))

    def finish(self) -> None:
        pairs = zip(self._computed, self._cut, strict=True)
        if grads := {part: cut.grad for part, cut in pairs if cut.grad is not None}:
            torch.autograd.backward(list(grads), list(grads.values()))
        self._computed, self._cut = [], []
