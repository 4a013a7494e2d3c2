"""Attention within a prefix tree on a CPU, a block of queries at a time.

A block is multiplied only with the keys that it can see, where one masked product would cover every pair of
tokens. As in FlashAttention (Dao et al. 2022), the backward pass computes the probabilities again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_MOST_QUERIES = 128
_FEWEST_QUERIES = 40


@dataclass(frozen=True)
class Block:
    queries: slice
    keys: Tensor
    mask: Tensor
    """Additive, as [queries, keys]."""


def blocks_of(ends: Sequence[int], earlier: int = 0) -> list[Block]:
    """Node j's descendants are those from j up to ends[j]. A block that is not tiny ends with its branch.

    The nodes' keys come after `earlier` ones that all of them see.
    """
    starts = [0]
    for node in range(1, len(ends)):
        size = node - starts[-1]
        if size == _MOST_QUERIES or (size >= _FEWEST_QUERIES and ends[node - 1] == node):
            starts.append(node)
    blocks, ends_K = [], torch.tensor([len(ends)] * earlier + list(ends))
    for start, end in zip(starts, [*starts[1:], len(ends)], strict=True):
        queries, keys = torch.arange(start, end)[:, None], (ends_K[: earlier + end] > start).nonzero()[:, 0]
        hidden = (keys > earlier + queries) | (queries >= ends_K[keys])
        blocks.append(
            Block(slice(start, end), keys, torch.zeros(hidden.shape).masked_fill_(hidden, -torch.inf))
        )
    return blocks


def attend(blocks: Sequence[Block], q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Each is [tokens, heads, head size]."""
    return _Attention.apply(q, k, v, blocks)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, q: Tensor, k: Tensor, v: Tensor, blocks: Sequence[Block]) -> Tensor:
        output = q.new_empty(q.shape)
        for block in blocks:
            _, _, values, weights = _weigh(block, q, k, v)
            _write(output, block, weights @ values)
        context.save_for_backward(q, k, v, output)
        context.blocks = blocks
        return output

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, output = context.saved_tensors
        of_q, (of_k, of_v) = q.new_empty(q.shape), torch.zeros(2, *k.transpose(0, 1).shape)
        means = (grad * output).sum(-1, keepdim=True)
        for block in context.blocks:
            queries, keys, values, weights = _weigh(block, q, k, v)
            of_output, mean = (_grouped(part[block.queries], k.shape[1]) for part in (grad, means))
            of_scores = (of_output @ values.mT).sub_(mean).mul_(weights)
            _write(of_q, block, of_scores @ keys)
            of_k.index_add_(1, block.keys, (of_scores.mT @ queries).float())
            of_v.index_add_(1, block.keys, (weights.mT @ of_output).float())
        scale = q.shape[-1] ** -0.5
        of_k, of_v = (part.transpose(0, 1).to(k.dtype) for part in (of_k * scale, of_v))
        return of_q.mul_(scale), of_k, of_v, None


def _weigh(block: Block, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """By key head: the block's queries, its keys and values, and the attention weights.

    The scores are in float32, since some models' are too large for bf16 to tell apart.
    """
    queries = _grouped(q[block.queries], k.shape[1])
    keys, values = (part.index_select(0, block.keys).transpose(0, 1).contiguous() for part in (k, v))
    scores = queries.float().mul(q.shape[-1] ** -0.5) @ keys.float().mT
    scores.view(-1, *block.mask.shape).add_(block.mask)
    return queries, keys, values, scores.softmax(-1).to(q.dtype)


def _grouped(heads: Tensor, key_heads: int) -> Tensor:
    """The query heads that share a key head become that head's rows, so that no key is copied."""
    return heads.transpose(0, 1).contiguous().view(key_heads, -1, heads.shape[-1])


def _write(heads: Tensor, block: Block, grouped: Tensor) -> None:
    heads[block.queries] = grouped.view(heads.shape[1], -1, heads.shape[2]).transpose(0, 1)
