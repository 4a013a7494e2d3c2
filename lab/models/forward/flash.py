"""Attention on a GPU, by torch's variable-length FlashAttention (Dao 2023, arXiv:2307.08691).

It calls torch's operators, since in torch 2.11 the public `varlen_attn` takes no `seqused_k`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Self

import torch
from torch import Tensor

_LARGEST_HEAD = 256


def supports(device: torch.device, dtype: torch.dtype, head_size: int) -> bool:
    """Any GPU with native bf16 can run it."""
    fits = head_size % 8 == 0 and head_size <= _LARGEST_HEAD
    if not (fits and device.type == "cuda" and dtype == torch.bfloat16):
        return False
    return torch.backends.cuda.is_flash_attention_available() and torch.cuda.is_bf16_supported(False)


@dataclass(frozen=True)
class Branches:
    """A prefix tree as separate sequences. A branch's keys are its ancestors, then its own nodes."""

    keys: Tensor
    query_starts: Tensor
    key_starts: Tensor
    most_queries: int
    most_keys: int

    @classmethod
    def of(cls, depths: Sequence[int], device: torch.device, earlier: int = 0) -> Self:
        """For nodes in depth-first order, whose keys come after `earlier` ones that all of them see."""
        forks = [node for node in range(1, len(depths)) if depths[node] != depths[node - 1] + 1]
        starts = [0, *forks, len(depths)]
        path, paths = list(range(earlier)), []
        for start, end in pairwise(starts):
            path = [*path[: earlier + depths[start]], *range(earlier + start, earlier + end)]
            paths.append(path)
        return cls(
            torch.tensor([node for path in paths for node in path], device=device),
            torch.tensor(starts, dtype=torch.int32, device=device),
            torch.tensor([0, *accumulate(map(len, paths))], dtype=torch.int32, device=device),
            max(end - start for start, end in pairwise(starts)),
            max(map(len, paths)),
        )

    @property
    def arguments(self) -> tuple[Any, ...]:
        """With no dropout, and causal. Flash lines a sequence's last query up with its last key."""
        return self.query_starts, self.key_starts, self.most_queries, self.most_keys, 0.0, True


def attend(branches: Branches, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Each is [tokens, heads, head size]."""
    return _Attention.apply(q, k, v, branches)


def attend_cached(
    q: Tensor, keys: Tensor, values: Tensor, starts: Tensor, filled: Tensor
) -> tuple[Tensor, Tensor]:
    """One query for each row of a KV cache, which is [rows, length, heads, head size].

    It also gives the log of each softmax's denominator, as [rows, heads]. `starts` counts from 0 to the
    number of rows. No shape depends on `filled`, so a CUDA graph can hold the call.
    """
    length = keys.shape[1]
    sequences = starts, starts * length, 1, length
    output, log_sums, *_ = torch.ops.aten._flash_attention_forward(
        q, keys.flatten(0, 1), values.flatten(0, 1), *sequences, 0.0, False, False, seqused_k=filled
    )
    return output, log_sums.T


def attend_all(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """The same, where every query sees the same keys."""
    output, log_sums, *_ = torch.ops.aten._flash_attention_forward(
        q[None], k[None], v[None], None, None, len(q), len(k), 0.0, False, False
    )
    return output[0], log_sums[0].T


class _Attention(torch.autograd.Function):
    """It gathers the keys again for the backward pass, so that a shared prefix is kept only once."""

    @staticmethod
    def forward(context: Any, q: Tensor, k: Tensor, v: Tensor, branches: Branches) -> Tensor:
        keys, values = k[branches.keys], v[branches.keys]
        output, *state, _ = torch.ops.aten._flash_attention_forward(
            q, keys, values, *branches.arguments, False
        )
        context.save_for_backward(q, k, v, output, *state)
        context.branches = branches
        return output

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (q, k, v, output, log_sums, *rng), branches = context.saved_tensors, context.branches
        keys, values = k[branches.keys], v[branches.keys]
        of_q, *of_copies = torch.ops.aten._flash_attention_backward(
            grad.contiguous(), q, keys, values, output, log_sums, *branches.arguments, *rng
        )
        of_k, of_v = (
            k.new_zeros(k.shape, dtype=torch.float32).index_add_(0, branches.keys, own.float()).to(k.dtype)
            for own in of_copies
        )
        return of_q, of_k, of_v, None
