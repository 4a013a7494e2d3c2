"""Sequences laid out as a prefix tree, so that what they share is encoded once.

A tree is one row of tokens with no padding. Each token keeps the position that it has in its own
sequence, and attends to its ancestors alone, so the result is that of separate sequences.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from lab.models.forward import flash, tree_attention
from lab.models.forward.backbone import Attention, Backbone
from lab.models.forward.linear import compute_dtype
from lab.models.render import Ids

Store = Callable[[int, Tensor, Tensor], object]
"""Given a layer, and its keys and values as [tokens, heads, head size]."""
Earlier = Sequence[tuple[Tensor, Tensor]]
"""Each layer's keys and values, of tokens that come before a tree."""
_WORTH_SHARING = 48


@dataclass(frozen=True)
class Read:
    """A sequence, and the positions whose hidden states are wanted."""

    ids: Ids
    positions: tuple[int, ...]

    def after(self, start: int) -> "Read":
        return Read(self.ids[start:], tuple(position - start for position in self.positions))


@dataclass
class Tree:
    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    """Nodes are in depth-first order, so node j's descendants are those from j up to ends[j]."""
    picks: dict[int, list[int]] = field(default_factory=dict)
    """For each read, by its index in the batch, the nodes that it wants."""

    def mask(self, device: torch.device, dtype: torch.dtype, earlier: int = 0) -> Tensor:
        """An additive attention mask, as [1, 1, nodes, earlier tokens and nodes]."""
        nodes, ends = torch.arange(len(self.ends), device=device), torch.tensor(self.ends, device=device)
        hidden = (nodes[None] > nodes[:, None]) | (nodes[:, None] >= ends[None])
        hidden = pad(hidden, (earlier, 0))
        return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, torch.finfo(dtype).min)[None, None]

    def inputs(self, model: Any, earlier: int = 0) -> dict[str, Tensor]:
        """For a transformers model, whose cache holds `earlier` tokens."""
        tokens, depths = torch.tensor([[self.tokens], [self.depths]], device=model.device)
        mask = self.mask(model.device, compute_dtype(model), earlier)
        return {"input_ids": tokens, "position_ids": depths + earlier, "attention_mask": mask}

    def states(self, backbone: Backbone, earlier: Earlier = (), store: Store = lambda *_: None) -> Tensor:
        """Each node's last hidden state, by the lab's own forward pass."""
        start = len(earlier[0][0]) if earlier else 0
        attend = self.attention(backbone, start)

        def attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            store(layer, k, v)
            if start:
                keys, values = earlier[layer]
                k, v = torch.cat([keys.to(k.dtype), k]), torch.cat([values, v])
            return attend(layer, q, k, v)

        tokens, depths = torch.tensor([self.tokens, self.depths], device=backbone.device)
        return backbone(tokens, depths + start, attention)

    def attention(self, backbone: Backbone, earlier: int = 0) -> Attention:
        """Its keys and values may start with those of `earlier` tokens, which every node sees."""
        device, dtype = backbone.device, backbone.dtype
        if flash.supports(device, dtype, backbone.head_size):
            branches = flash.Branches.of(self.depths, device, earlier)
            return lambda layer, q, k, v: flash.attend(branches, q, k, v)
        if device.type == "cpu":
            blocks = tree_attention.blocks_of(self.ends, earlier)
            return lambda layer, q, k, v: tree_attention.attend(blocks, q, k, v)
        return self.masked_attention(backbone, earlier)

    def masked_attention(self, backbone: Backbone, earlier: int = 0) -> Attention:
        mask = self.mask(backbone.device, backbone.dtype, earlier)

        def masked(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            k, v = (part.repeat_interleave(q.shape[1] // part.shape[1], 1) for part in (k, v))
            q, k, v = (part.transpose(0, 1)[None] for part in (q, k, v))
            return scaled_dot_product_attention(q, k, v, mask)[0].transpose(0, 1)

        return masked


def common_prefix(rows: Iterable[Ids]) -> Ids:
    return tuple(os.path.commonprefix(list(rows)))  # noqa: RUF071


def grow_trees(reads: Sequence[Read], budget: int, most: int) -> Iterator[Tree]:
    tree, path, previous = Tree(), list[int](), Ids()
    # In sorted order, each sequence shares the most with the one before it.
    for index in sorted(range(len(reads)), key=lambda index: reads[index].ids):
        ids = reads[index].ids
        shared = len(common_prefix([previous, ids]))
        size = len(tree.tokens) + len(ids) - shared
        if (
            tree.tokens
            and shared < len(ids)
            and size > (most if shared >= _WORTH_SHARING else min(budget, most))
        ):
            yield tree
            tree, shared, size = Tree(), 0, len(ids)
        path = [*path[:shared], *range(len(tree.tokens), size)]
        tree.tokens += ids[shared:]
        tree.depths += range(shared, len(ids))
        tree.ends += [size] * (len(ids) - shared)
        for node in path[:shared]:
            tree.ends[node] = size
        tree.picks[index] = [path[position] for position in reads[index].positions]
        previous = ids
    yield tree
