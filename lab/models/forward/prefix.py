"""A long prefix, such as a system prompt with examples, is encoded once for all the passes that follow it."""

from collections.abc import Callable, Iterator, Sequence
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
    found: list[tuple[Tensor, Tensor]] = []
    tree.states(own, store=lambda layer, k, v: found.append((k, v)))
    return found


def earlier_than(reads: Sequence[Read], backbone: Any, own: Backbone, fewest: int) -> Earlier:
    """For what all the reads begin with, before any wanted position, if that is at least `fewest` tokens."""
    if torch.is_grad_enabled() and backbone.is_activation_checkpointing:
        return ()  # Every layer's keys and values would take more memory than all that it keeps.
    ids = common_prefix(read.ids[: min(read.positions, default=len(read.ids) - 1)] for read in reads)
    kept = _KEPT.get(backbone)
    if kept and kept.serves(ids) and len(kept.ids) >= fewest:
        # A pass of its own, since a backward pass frees what the caller's has computed from the weights.
        return kept.encoded(lambda: keys_and_values(type(own)(backbone), kept.ids))
    return keys_and_values(own, ids) if len(reads) > 1 and len(ids) >= fewest else ()


class KeptPrefix:
    """One that outlasts a call. The weights must not change while it is kept.

    If it `trains`, it serves only passes that take a gradient. Their backward passes stop at the prefix,
    and after the last of them, `finish` takes the sum of their gradients through it.
    """

    def __init__(self, ids: Ids, *, trains: bool) -> None:
        self.ids, self._trains = ids, trains
        self._computed: list[Tensor] = []
        self._cut: list[Tensor] = []

    @contextmanager
    def serving(self, backbone: Any) -> Iterator[None]:
        before, _KEPT[backbone] = _KEPT.get(backbone), self
        try:
            yield
        finally:
            _KEPT[backbone] = before

    def serves(self, ids: Ids) -> bool:
        return self._trains == torch.is_grad_enabled() and ids[: len(self.ids)] == self.ids

    def encoded(self, compute: Callable[[], Earlier]) -> Earlier:
        if not self._cut:
            self._computed = [part for pair in compute() for part in pair]
            self._cut = [part.detach().requires_grad_(part.requires_grad) for part in self._computed]
        return list(zip(self._cut[::2], self._cut[1::2], strict=True))

    def finish(self) -> None:
        pairs = zip(self._computed, self._cut, strict=True)
        if grads := {part: cut.grad for part, cut in pairs if cut.grad is not None}:
            torch.autograd.backward(list(grads), list(grads.values()))
