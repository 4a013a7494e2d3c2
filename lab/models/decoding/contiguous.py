"""The KV cache for FlashAttention, in which each row has a block of its own.

The shared prefix is read apart and then joined, as in Hydragen (Juravsky et al. 2024, arXiv:2402.05099).
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lab.models.decoding.cache import KVCache
from lab.models.forward import flash
from lab.models.forward.backbone import Attention, Backbone, key_heads
from lab.models.forward.tree import Store


class ContiguousCache(KVCache):
    """No shape in its attention depends on the rows' lengths, so a CUDA graph can hold it."""

    def __init__(self, config: Any, backbone: Backbone, rows: int, length: int, shared: int) -> None:
        start, size = (config.num_hidden_layers, 2, key_heads(config)), backbone.head_size
        zeros = partial(torch.zeros, dtype=backbone.dtype, device=backbone.device)
        super().__init__(*zeros(*start, shared, size).transpose(2, 3).unbind(1))
        self._own = zeros(*start, rows, length, size).movedim(2, 4)
        """As [layers, keys and values, rows, length, heads, head size]."""

    def fill(self, paths: Mapping[int, list[int]]) -> Store:
        places = [(row, position, node) for row, path in paths.items() for position, node in enumerate(path)]
        rows, positions, nodes = torch.from_numpy(np.array(places)).to(self._own.device).T

        def store(layer: int, k: Tensor, v: Tensor) -> None:
            keys, values = self._own[layer]
            keys[rows, positions], values[rows, positions] = k[nodes], v[nodes]

        return store

    def keep(self, rows: Sequence[int]) -> None:
        for target, source in enumerate(rows):
            if target != source:
                used = self._own[:, :, :, : self.lengths[source]]
                used[:, :, target] = used[:, :, source]
        self.lengths = [self.lengths[row] for row in rows]

    def attention(self, positions: Tensor) -> Attention:
        rows, filled = torch.arange(len(positions), device=positions.device), positions.int() + 1
        starts = torch.arange(len(positions) + 1, dtype=torch.int32, device=positions.device)

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys, values = self._own[layer]
            keys[rows, positions], values[rows, positions] = k, v
            output, log_sum = flash.attend_cached(q, keys, values, starts, filled)
            if not self.shared[0].numel():
                return output
            of_shared, shared_log_sum = flash.attend_all(q, *(part[layer] for part in self.shared))
            share = (shared_log_sum - log_sum).sigmoid_().to(q.dtype)
            return output.lerp_(of_shared, share[..., None])

        return attend
