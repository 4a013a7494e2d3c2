"""Decoding with a preallocated KV cache, for the Llama layout."""

from collections.abc import Sequence
from typing import Any

import psutil
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from lab.models import llama, packing
from lab.models.packing import Read
from lab.models.render import Ids


def supports(model: Any) -> bool:
    head = model.get_output_embeddings()
    return llama.supports(model.base_model) and llama.is_plain(head)


def token_bytes(model: Any) -> int:
    """The size of the KV cache per token."""
    widths = sum(2 * layer.self_attn.k_proj.out_features for layer in model.base_model.layers)
    return widths * llama.compute_dtype(model).itemsize


def free_bytes() -> int:
    return psutil.virtual_memory().available


class StaticDecoder:
    """Up to `rows` sequences of up to `length` tokens. Those in use are the cache's first rows."""

    def __init__(self, model: Any, rows: int, length: int, *, fuse: bool) -> None:
        config = model.config
        self._device = model.device
        self._llama = llama.Llama(model.base_model, fuse=fuse)
        head = llama.Linear.of(model.get_output_embeddings(), self._llama.dtype)
        self._head = llama.Linear.fused([head]) if fuse else head
        shape = rows, config.num_key_value_heads, length, self._llama.head_size
        self._cache = torch.zeros(
            config.num_hidden_layers, 2, *shape, dtype=self._llama.dtype, device=self._device
        )
        self._lengths: list[int] = []

    def prefill(self, prompts: Sequence[Ids]) -> Tensor:
        """Add a row for each prompt, and give its logits. What the prompts share is computed once."""
        budget = packing.pass_tokens(self._device)
        reads = [Read(prompt, tuple(range(len(prompt)))) for prompt in prompts]
        states: dict[int, Tensor] = {}
        for tree in packing.grow_trees(reads, budget, max(map(len, prompts)) + 4 * budget):
            states.update(zip(tree.picks, self._prefill_tree(tree), strict=True))
        self._lengths += map(len, prompts)
        return self._logits(torch.stack([states[index] for index in range(len(prompts))]))

    def step(self, tokens: Sequence[int]) -> Tensor:
        """Add a token to each row, and give the logits for the next."""
        inputs = torch.tensor([list(tokens), self._lengths], device=self._device)
        self._lengths = [own + 1 for own in self._lengths]
        return self._step(inputs[0], inputs[1], length=max(self._lengths))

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
        rows, positions, nodes = torch.tensor(slots, device=self._device).T
        tokens, depths = torch.tensor([tree.tokens, tree.depths], device=self._device)
        attend = tree.attention(self._device, self._llama.dtype)

        def attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys, values = self._cache[layer]
            keys[rows, :, positions], values[rows, :, positions] = k[nodes], v[nodes]
            return attend(layer, q, k, v)

        return self._llama(tokens, depths, attention)[[path[-1] for path in tree.picks.values()]]

    def _step(self, tokens: Tensor, positions: Tensor, *, length: int) -> Tensor:
        rows = torch.arange(len(tokens), device=self._device)
        future = torch.arange(length, device=self._device) > positions[:, None, None, None]
        mask = torch.zeros_like(future, dtype=self._llama.dtype).masked_fill_(future, -torch.inf)

        def attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys, values = self._cache[layer, :, : len(tokens), :, :length]
            keys[rows, :, positions], values[rows, :, positions] = k, v
            # The query heads that share a key head go in as that head's queries, so no key is copied.
            return scaled_dot_product_attention(q.unflatten(1, (k.shape[1], -1)), keys, values, mask)

        return self._logits(self._llama(tokens, positions, attention))

    def _logits(self, states: Tensor) -> Tensor:
        return self._head(states.to(self._llama.dtype))
