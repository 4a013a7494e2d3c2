"""Drawing one token from each row of logits, in as few passes over the vocabulary as can be."""

import math
import random
from collections.abc import Sequence

import torch
from torch import Tensor

_BLOCK = 256
_CPU_LOGITS = 2**19
"""As many as stay in a CPU's cache from one pass to the next."""


def pick(logits_BV: Tensor, streams: Sequence[random.Random], temperature: float, top_p: float) -> list[int]:
    size = max(1, _CPU_LOGITS // logits_BV.shape[1]) if logits_BV.is_cpu else len(streams)
    parts = [slice(start, start + size) for start in range(0, len(streams), size)]
    return [token for part in parts for token in _pick(logits_BV[part], streams[part], temperature, top_p)]


def _pick(logits_BV: Tensor, streams: Sequence[random.Random], temperature: float, top_p: float) -> list[int]:
    """Nucleus sampling (Holtzman et al., 2020) is done by rejection, which is exact and needs no sort.

    A token is in the nucleus if the likelier ones hold less than `top_p`.
    """
    if temperature == 0:
        return logits_BV.max(-1).indices.tolist()  # On a CPU, argmax is five times as slow.
    weights, last = _weights(logits_BV, temperature), logits_BV.shape[1] - 1
    tokens, rows, nucleus = [0] * len(streams), list(range(len(streams))), None
    while True:
        drawn, total = _draw(weights, [1 - streams[row].random() for row in rows])
        drawn.clamp_(max=last)  # Where the logits are NaN.
        if top_p == 1:
            return drawn[:, 0].tolist()
        nucleus = top_p * total if nucleus is None else nucleus
        # Written into floats, the comparison is ten times as fast on a CPU as by way of booleans.
        likelier = torch.gt(weights, weights.gather(1, drawn), out=torch.empty_like(weights)).mul_(weights)
        accepted = drawn[:, 0].masked_fill(likelier.sum(1) >= nucleus, -1).tolist()
        for row, token in zip(rows, accepted, strict=True):
            tokens[row] = token
        again = [index for index, token in enumerate(accepted) if token < 0]
        if not again:
            return tokens
        rows, weights, nucleus = [rows[index] for index in again], likelier[again], nucleus[again]


def _weights(logits_BV: Tensor, temperature: float) -> Tensor:
    """The softmax's numerators in float32, padded with zeros to whole blocks."""
    rows, size = logits_BV.shape
    weights = logits_BV.new_empty(rows, size + -size % _BLOCK, dtype=torch.float32)
    weights[:, :size], weights[:, size:] = logits_BV, -torch.inf
    return weights.sub_(weights.amax(-1, keepdim=True)).mul_(1 / (math.log(2) * temperature)).exp2_()


def _draw(weights_BV: Tensor, uniforms: Sequence[float]) -> tuple[Tensor, Tensor]:
    """The inverse CDF, as a block and then a token within it, and each row's total."""
    blocks = weights_BV.unflatten(1, (-1, _BLOCK))
    sums = blocks.sum(-1)
    ends = sums.cumsum(-1)
    point = ends.new_tensor(uniforms)[:, None] * ends[:, -1:]
    block = torch.searchsorted(ends, point).clamp_(max=ends.shape[1] - 1)
    within = blocks[torch.arange(len(blocks), device=blocks.device), block[:, 0]].cumsum(-1)
    # Rounding must not move the point out of the block, or onto a token of no weight.
    rest = (point - (ends - sums).gather(1, block)).clamp_(min=torch.finfo(torch.float32).tiny)
    token = torch.searchsorted(within, rest.minimum(within[:, -1:])).clamp_(max=_BLOCK - 1)
    return block * _BLOCK + token, ends[:, -1]
