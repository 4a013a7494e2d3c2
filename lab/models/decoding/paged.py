"""A KV cache in which a row is a list of slots, as in PagedAttention (Kwon et al. 2023, arXiv:2309.06180).

A prompt's samples share its slots, nothing is copied when a row leaves, and no padding is read. Attention is
two sparse products, which on a CPU take half the time of torch's attention with one query per row.
"""

import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from lab.models.decoding.cache import KVCache
from lab.models.forward.backbone import Attention, Backbone, key_heads
from lab.models.forward.tree import Store

KEY_DTYPE = torch.float32
"""It is the dtype of the scores too, and some models' are too large for bf16 to tell apart."""
_PAGE = 16
"""A row takes this many slots at a time, so that most of its tokens lie side by side in memory."""
_FEWEST_DENSE = 512
"""From this many tokens over all rows, the shared prefix is read faster by dense products."""


@cache
def _skip_beta_warning() -> None:
    """torch warns at a process's first sparse matrix. A filter for it would not survive a reset."""
    with warnings.catch_warnings(action="ignore"):
        torch.zeros(1, 1).to_sparse_csr()


class PagedCache(KVCache):
    """The shared prefix has the first slots. On a CPU, a slot takes no memory until it is first used."""

    def __init__(self, config: Any, backbone: Backbone, rows: int, length: int, shared: int) -> None:
        _skip_beta_warning()
        self._heads, self._shared = key_heads(config), shared
        self._capacity = shared + rows * (length + _PAGE)
        self._group = config.num_attention_heads // self._heads
        shape = config.num_hidden_layers, self._heads, self._capacity, backbone.head_size
        self._keys = torch.empty(shape, dtype=KEY_DTYPE, device=backbone.device)
        self._values = torch.empty(shape, dtype=backbone.dtype, device=backbone.device)
        super().__init__(*(part[:, :, :shared].transpose(1, 2) for part in (self._keys, self._values)))
        self._slots: dict[int, np.ndarray] = {}
        """For each row, the slot of each of its tokens, and then those that it has taken for later ones."""

    def fill(self, paths: Mapping[int, list[int]]) -> Store:
        slots = self._free(max(map(max, paths.values())) + 1)
        self._slots |= {row: slots[path] for row, path in paths.items()}
        return self._store_in(slots)

    def keep(self, rows: Sequence[int]) -> None:
        self._slots = {target: self._slots[source] for target, source in enumerate(rows)}
        self.lengths = [self.lengths[row] for row in rows]

    def attention(self, positions: Tensor) -> Attention:
        heads, size, rows = self._heads, self._keys.shape[-1], len(positions)
        newest, end = self._extend(), self._shared + self.lengths[0]
        if rows == 1 and np.array_equal(self._slots[0][: self.lengths[0]], np.arange(self._shared, end)):
            return self._of_one_row(end)
        dense = self._shared if self._shared * rows >= _FEWEST_DENSE else 0
        store = self._store_in(newest)
        pattern, places = self._pattern(dense)
        starts, columns = pattern.crow_indices(), pattern.col_indices()
        scores = self._keys.new_full(
            (heads, rows * self._group, self._shared + max(self.lengths)), -torch.inf
        )

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            store(layer, k, v)
            keys, values = self._keys[layer], self._values[layer]
            queries = q.view(rows, heads, -1).transpose(0, 1).reshape(-1, size).to(KEY_DTYPE) * size**-0.5
            torch.sparse.sampled_addmm(pattern, queries, keys.view(-1, size).T, beta=0, out=pattern)
            scores.view(-1).scatter_(0, places, pattern.values())
            if dense:
                scores[..., :dense] = queries.view(heads, -1, size) @ keys[:, :dense].mT
            weights = scores.softmax(-1).to(v.dtype)
            own = weights.view(-1).index_select(0, places)
            output = embedding_bag(
                columns,
                values.view(-1, size),
                starts,
                mode="sum",
                per_sample_weights=own,
                include_last_offset=True,
            )
            if dense:
                output.view(heads, -1, size).baddbmm_(weights[..., :dense], values[:, :dense])
            return output.view(heads, rows, -1).transpose(0, 1)

        return attend

    def _of_one_row(self, end: int) -> Attention:
        """Whose slots are the first ones, as in a chat. Its time goes on the number of operations."""
        heads, size = self._heads, self._keys.shape[-1]
        keys, values = self._keys[:, :, :end].mT.unbind(), self._values[:, :, :end].unbind()
        new_keys, new_values = (part[:, None, :, end - 1].unbind() for part in (self._keys, self._values))
        scores = self._keys.new_empty(heads, self._group, end)

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            new_keys[layer].copy_(k)
            new_values[layer].copy_(v)
            scores.baddbmm_(q.view(heads, -1, size).to(KEY_DTYPE), keys[layer], beta=0, alpha=size**-0.5)
            return scores.softmax(-1).to(v.dtype).bmm(values[layer]).view(1, -1, size)

        return attend

    def _extend(self) -> np.ndarray:
        """The slot of each row's new token. A row that has run out takes another page."""
        if full := [row for row, slots in self._slots.items() if len(slots) < self.lengths[row]]:
            for row, page in zip(full, self._free(_PAGE * len(full)).reshape(-1, _PAGE), strict=True):
                self._slots[row] = np.concatenate([self._slots[row], page])
        return np.array([self._slots[row][length - 1] for row, length in enumerate(self.lengths)])

    def _pattern(self, first: int) -> tuple[Tensor, Tensor]:
        """The keys that each query sees from position `first` on, as a sparse matrix of queries by slots.

        It also gives each entry's place in a padded matrix of queries by positions. Queries are in the order
        of their key head, their row, and their place in that head's group.
        """
        table = np.full((len(self.lengths), self._shared + max(self.lengths)), -1)
        table[:, first : self._shared] = range(first, self._shared)
        for row, length in enumerate(self.lengths):
            table[row, self._shared :][:length] = self._slots[row][:length]
        slots = torch.from_numpy(table).to(self._keys.device).repeat_interleave(self._group, 0)
        seen, head = slots >= 0, torch.arange(self._heads, device=slots.device)[:, None]
        places = seen.flatten().nonzero()[:, 0]
        columns = (head * self._capacity + slots.take(places)).flatten()
        starts = pad(seen.sum(1).repeat(self._heads).cumsum(0), (1, 0))
        entries, shape = self._keys.new_zeros(len(columns)), (len(starts) - 1, self._heads * self._capacity)
        pattern = torch.sparse_csr_tensor(starts, columns, entries, shape, check_invariants=False)
        return pattern, (head * slots.numel() + places).flatten()

    def _free(self, count: int) -> np.ndarray:
        free = np.arange(self._capacity) >= self._shared
        for slots in self._slots.values():
            free[slots] = False
        return free.nonzero()[0][:count]

    def _store_in(self, slots: np.ndarray) -> Store:
        index = torch.from_numpy(slots).to(self._keys.device)

        def store(layer: int, k: Tensor, v: Tensor) -> None:
            self._keys[layer].index_copy_(1, index, k.transpose(0, 1).to(KEY_DTYPE))
            self._values[layer].index_copy_(1, index, v.transpose(0, 1))

        return store
