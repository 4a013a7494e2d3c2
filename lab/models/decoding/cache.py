"""A preallocated KV cache, and attention over it. What all rows begin with is kept once.

The two parts are read apart and then joined, as in Hydragen (Juravsky et al. 2024, arXiv:2402.05099).
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from lab.models.forward import flash
from lab.models.forward.backbone import Attention, Backbone, key_heads

_ROWS_TOGETHER = 16
_Reader = Callable[[int, Tensor], tuple[Tensor, Tensor]]
"""From a layer and a query for each row, to the output and the log of its softmax's denominator."""


class KVCache:
    """The rows in use are the first ones."""

    def __init__(self, config: Any, backbone: Backbone, rows: int, length: int, shared: int) -> None:
        """Each row holds `length` tokens after the `shared` ones."""
        start, size = (config.num_hidden_layers, 2, key_heads(config)), backbone.head_size
        self.own = _zeros((*start, rows, length, size), backbone).transpose(2, 3)
        """As [layers, keys and values, rows, heads, length, head size]."""
        self.shared = _zeros((*start, shared, size), backbone)
        self.lengths: list[int] = []
        self.by_flash = flash.supports(backbone.device, backbone.dtype, size)

    def keep(self, rows: Sequence[int]) -> None:
        """Drop the other rows. A row may only move into the place of one that is dropped."""
        for target, source in enumerate(rows):
            if target != source:
                used = self.own[..., : self.lengths[source], :]
                used[:, :, target] = used[:, :, source]
        self.lengths = [self.lengths[row] for row in rows]

    def attention(self, positions: Tensor) -> Attention:
        """For one new token in each row, which it stores at these positions."""
        rows = torch.arange(len(positions), device=positions.device)
        read = self._flash_reader(positions) if self.by_flash else self._masked_reader(positions)

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys, values = self.own[layer]
            keys[rows, :, positions], values[rows, :, positions] = k, v
            output, log_sum = read(layer, q)
            if not self.shared.numel():
                return output
            of_shared, shared_log_sum = self._read_shared(layer, q)
            share = (shared_log_sum - log_sum).sigmoid_().to(q.dtype)
            return output.lerp_(of_shared, share[..., None])

        return attend

    def _flash_reader(self, positions: Tensor) -> _Reader:
        cache, filled = self.own.transpose(3, 4), positions.int() + 1
        starts = torch.arange(len(positions) + 1, dtype=torch.int32, device=positions.device)
        return lambda layer, q: flash.attend_cached(q, cache[layer, 0], cache[layer, 1], starts, filled)

    def _masked_reader(self, positions: Tensor) -> _Reader:
        future = torch.arange(max(self.lengths), device=positions.device) > positions[:, None, None, None]
        mask = torch.zeros_like(future, dtype=self.own.dtype).masked_fill_(future, -torch.inf)
        # Neighbouring rows are of like length, so each few read only the cache that they have filled.
        spans = [
            (slice(start, start + _ROWS_TOGETHER), max(self.lengths[start : start + _ROWS_TOGETHER]))
            for start in range(0, len(positions), _ROWS_TOGETHER)
        ]
        used = self.own[:, :, : len(positions)]
        parts = [(own, used[:, :, own, :, :filled], mask[own, ..., :filled]) for own, filled in spans]

        def read(layer: int, q: Tensor) -> tuple[Tensor, Tensor]:
            # The query heads that share a key head go in as that head's queries, so no key is copied.
            q = q.view(len(q), used.shape[3], -1, q.shape[-1])
            found = [_attend(q[own], kv[layer, 0], kv[layer, 1], seen) for own, kv, seen in parts]
            output, log_sum = map(torch.cat, zip(*found, strict=True)) if len(found) > 1 else found[0]
            return output, log_sum

        return read

    def _read_shared(self, layer: int, q: Tensor) -> tuple[Tensor, Tensor]:
        """All rows' queries go in as one sequence, so the shared keys are read once."""
        keys, values = self.shared[layer]
        if self.by_flash:
            return flash.attend_all(q, keys.transpose(0, 1), values.transpose(0, 1))
        by_head = q.view(len(q), len(keys), -1, q.shape[-1]).transpose(0, 1).flatten(1, 2)
        found = _attend(by_head[None], keys[None], values[None], None)
        output, log_sum = (part[0].unflatten(1, (len(q), -1)).transpose(0, 1) for part in found)
        return output, log_sum


def can_share(device: torch.device, dtype: torch.dtype, head_size: int) -> bool:
    return device.type == "cpu" or flash.supports(device, dtype, head_size)


def _attend(q: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Only the CPU's kernel gives the denominators. Elsewhere no prefix is shared, so none is needed."""
    if q.is_cpu:
        return torch._scaled_dot_product_flash_attention_for_cpu(q, keys, values, attn_mask=mask)
    return scaled_dot_product_attention(q, keys, values, mask), q.new_empty(0)


def _zeros(shape: tuple[int, ...], backbone: Backbone) -> Tensor:
    dtype, count = backbone.dtype, math.prod(shape)
    if backbone.device.type != "cpu" or not count:
        return torch.zeros(shape, dtype=dtype, device=backbone.device)
    # NumPy's zeros take memory only once they are written to, and most answers end early.
    return torch.from_numpy(np.zeros(count * dtype.itemsize, np.uint8)).view(dtype).view(shape)
