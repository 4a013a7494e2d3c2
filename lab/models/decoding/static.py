"""Decoding with a preallocated KV cache, for the architectures that the lab has a forward pass for."""

import math
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from lab.models.decoding.graph import CapturedStep
from lab.models.forward import flash, packing
from lab.models.forward.architectures import architecture_of
from lab.models.forward.backbone import Backbone, key_heads
from lab.models.forward.linear import Linear, Weights, for_decoding, is_plain
from lab.models.forward.packing import Read
from lab.models.render import Ids

_ROWS_TOGETHER = 16
_Layers = tuple[Backbone, Callable[[Tensor], Tensor]]
_CacheReader = Callable[[int, Tensor], Tensor]
"""From a layer's index and one query for each row, to the attention's output."""
_INT8: WeakKeyDictionary[Any, _Layers] = WeakKeyDictionary()


def supports(model: Any) -> bool:
    return bool(architecture_of(model.base_model)) and is_plain(model.get_output_embeddings())


class StaticDecoder:
    """Up to `rows` sequences of up to `length` tokens. Those in use are the cache's first rows."""

    def __init__(self, model: Any, rows: int, length: int, weights: Weights) -> None:
        config, self._device, self._rows = model.config, model.device, rows
        self._backbone, self._head = _int8_layers(model) if weights == "int8" else _layers(model, weights)
        self._budget = packing.budget_of(model.base_model)
        dtype, head_size = self._backbone.dtype, self._backbone.head_size
        shape = config.num_hidden_layers, 2, key_heads(config), rows, length, head_size
        self._cache = _zeros(shape, dtype, self._device).transpose(2, 3)
        """As [layers, keys and values, rows, heads, length, head size]."""
        self._lengths: list[int] = []
        self._flash = flash.supports(self._device, dtype, head_size)
        self._captured: CapturedStep | None = None

    def prefill(self, prompts: Sequence[Ids]) -> Tensor:
        """Add a row for each prompt, and give its logits. What the prompts share is computed once."""
        budget = self._budget.pass_tokens
        reads = [Read(prompt, tuple(range(len(prompt)))) for prompt in prompts]
        states: dict[int, Tensor] = {}
        for tree in packing.grow_trees(reads, budget, max(map(len, prompts)) + self._budget.longest_pass):
            states.update(zip(tree.picks, self._prefill_tree(tree), strict=True))
        self._lengths += map(len, prompts)
        return self._logits(torch.stack([states[index] for index in range(len(prompts))]))

    def step(self, tokens: Sequence[int]) -> Tensor:
        """Add a token to each row, and give the logits for the next."""
        inputs = torch.tensor([list(tokens), self._lengths])
        self._lengths = [own + 1 for own in self._lengths]
        if not self._flash:
            return self._step(inputs.to(self._device))
        # A graph always has every row. An unused one writes to its first position, and reads that alone.
        inputs = torch.nn.functional.pad(inputs, (0, self._rows - len(tokens)))
        self._captured = self._captured or CapturedStep(self._step, inputs.to(self._device))
        return self._captured(inputs)[: len(tokens)]

    def keep(self, rows: Sequence[int]) -> None:
        """Drop the other rows. A row may only move into the place of one that is dropped."""
        for target, source in enumerate(rows):
            if target != source:
                used = self._cache[..., : self._lengths[source], :]
                used[:, :, target] = used[:, :, source]
        self._lengths = [self._lengths[row] for row in rows]

    def _prefill_tree(self, tree: packing.Tree) -> Tensor:
        """The last hidden state of each prompt in the tree."""
        first = len(self._lengths)
        slots = [
            (first + index, position, node)
            for index, path in tree.picks.items()
            for position, node in enumerate(path)
        ]
        rows, positions, nodes = torch.from_numpy(np.array(slots)).to(self._device).T
        tokens, depths = torch.tensor([tree.tokens, tree.depths], device=self._device)
        attend = tree.attention(self._backbone)

        def attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys, values = self._cache[layer]
            keys[rows, :, positions], values[rows, :, positions] = k[nodes], v[nodes]
            return attend(layer, q, k, v)

        return self._backbone(tokens, depths, attention)[[path[-1] for path in tree.picks.values()]]

    def _step(self, inputs: Tensor) -> Tensor:
        tokens, positions = inputs
        rows = torch.arange(len(tokens), device=self._device)
        read = self._flash_reader(positions) if self._flash else self._masked_reader(positions)

        def attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys, values = self._cache[layer]
            keys[rows, :, positions], values[rows, :, positions] = k, v
            return read(layer, q)

        return self._logits(self._backbone(tokens, positions, attention))

    def _flash_reader(self, positions: Tensor) -> _CacheReader:
        cache, filled = self._cache.transpose(3, 4), positions.int() + 1
        starts = torch.arange(self._rows + 1, dtype=torch.int32, device=self._device)
        return lambda layer, q: flash.attend_cached(q, cache[layer, 0], cache[layer, 1], starts, filled)

    def _masked_reader(self, positions: Tensor) -> _CacheReader:
        future = torch.arange(max(self._lengths), device=self._device) > positions[:, None, None, None]
        mask = torch.zeros_like(future, dtype=self._backbone.dtype).masked_fill_(future, -torch.inf)
        # Neighbouring rows are of like length, so each few read only the cache that they have filled.
        spans = [
            (slice(start, start + _ROWS_TOGETHER), max(self._lengths[start : start + _ROWS_TOGETHER]))
            for start in range(0, len(positions), _ROWS_TOGETHER)
        ]
        used = self._cache[:, :, : len(positions)]
        parts = [(own, used[:, :, own, :, :filled], mask[own, ..., :filled]) for own, filled in spans]

        def read(layer: int, q: Tensor) -> Tensor:
            # The query heads that share a key head go in as that head's queries, so no key is copied.
            q = q.unflatten(1, (used.shape[3], -1))
            outputs = [
                scaled_dot_product_attention(q[own], kv[layer, 0], kv[layer, 1], seen)
                for own, kv, seen in parts
            ]
            return torch.cat(outputs) if len(outputs) > 1 else outputs[0]

        return read

    def _logits(self, states: Tensor) -> Tensor:
        return self._head(states.to(self._backbone.dtype))


def _zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    if device.type != "cpu":
        return torch.zeros(shape, dtype=dtype, device=device)
    # NumPy's zeros take memory only once they are written to, and most answers end early.
    return torch.from_numpy(np.zeros(math.prod(shape) * dtype.itemsize, np.uint8)).view(dtype).view(shape)


def _layers(model: Any, weights: Weights) -> _Layers:
    architecture = architecture_of(model.base_model)
    assert architecture
    backbone = architecture(model.base_model, weights)
    head = Linear.of(model.get_output_embeddings(), backbone.dtype)
    return backbone, head if weights == "own" else for_decoding([head], weights)


def _int8_layers(model: Any) -> _Layers:
    """Kept for the next turn of a chat. No run samples in int8, so the weights do not change."""
    if model not in _INT8:
        _INT8[model] = _layers(model, "int8")
    return _INT8[model]
