"""The output head on chosen tokens only, a tile at a time, so the full logits never exist."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

_CHUNK_LOGITS = {"cuda": 2**27, "cpu": 2**23}
_CPU_TILE = 512, 2048
"""Tokens by vocabulary entries: enough for a fast product, and small enough to stay in the cache."""


class TokenScores(NamedTuple):
    """One entry per token, under the names that TRL's trainers read."""

    log_probs: Tensor
    entropy: Tensor
    mean_logits: Tensor
    is_top1: Tensor


def score_tokens(head: nn.Linear, states_NH: Tensor, targets_N: Tensor, temperature: float) -> TokenScores:
    """Only `log_probs` carries a gradient."""
    vocabulary, trained = head.weight.shape[0], torch.is_grad_enabled() and head.weight.requires_grad
    rows, width = max(16, _CHUNK_LOGITS.get(states_NH.device.type, 2**23) // vocabulary), vocabulary
    if states_NH.is_cpu and not trained:
        rows, width = _CPU_TILE
    count = math.ceil(len(states_NH) / rows)
    chunks = [
        checkpoint(_with_head_gradient, head, states, targets, temperature, use_reentrant=False)
        if trained
        else _with_frozen_head(head, states, targets, temperature, width)
        for states, targets in zip(states_NH.tensor_split(count), targets_N.tensor_split(count), strict=True)
    ]
    return TokenScores(*map(torch.cat, zip(*chunks, strict=True)))


def working_bytes(device: torch.device, dtype: torch.dtype, *, trained: bool) -> int:
    """The most that `score_tokens` takes for logits. A trained head also needs them in float32."""
    if device.type == "cpu" and not trained:
        return 2 * dtype.itemsize * math.prod(_CPU_TILE)
    return _CHUNK_LOGITS.get(device.type, 2**23) * (2 * dtype.itemsize + (12 if trained else 0))


def _with_frozen_head(
    head: nn.Linear, states: Tensor, targets: Tensor, temperature: float, width: int
) -> TokenScores:
    """d log p / d state is the target's row of the head less the expected row.

    Taking it now, while the probabilities are at hand, saves computing the logits again in the backward pass.
    """
    with torch.no_grad():
        softmax, inputs = _Softmax(targets, temperature), states.to(head.weight.dtype)
        expected = torch.zeros_like(states, dtype=torch.float32)
        for start in range(0, len(head.weight), width):
            weight = head.weight[start : start + width]
            bias = None if head.bias is None else head.bias[start : start + width]
            weights, decay = softmax.add(nn.functional.linear(inputs, weight, bias))
            if states.requires_grad:
                expected.mul_(decay[:, None]).add_(weights.to(weight.dtype) @ weight)
        scores = softmax.scores()
        if not states.requires_grad:
            return scores
        grad = (head.weight[targets] - expected / softmax.total[:, None]) / temperature
    linear = (states * grad).sum(-1)
    return scores._replace(log_probs=scores.log_probs + (linear - linear.detach()))


def _with_head_gradient(head: nn.Linear, states: Tensor, targets: Tensor, temperature: float) -> TokenScores:
    logits, softmax = head(states.to(head.weight.dtype)), _Softmax(targets, temperature)
    softmax.add(logits.detach().clone())
    scaled = logits.float() if temperature == 1 else logits.float() / temperature
    return softmax.scores()._replace(
        log_probs=-nn.functional.cross_entropy(scaled, targets, reduction="none")
    )


class _Softmax:
    """Online softmax (Milakov and Gimelshein 2018, arXiv:1805.02867), a slice of the vocabulary at a time."""

    def __init__(self, targets_N: Tensor, temperature: float) -> None:
        self._targets, self._temperature, self._seen = targets_N, temperature, 0
        self.total, self._surprise, self._target, self._sum = targets_N.new_zeros(4, len(targets_N)).float()
        self._top = self.total

    def add(self, logits_NV: Tensor) -> tuple[Tensor, Tensor]:
        """The slice's numerators, and the factor by which the earlier ones have shrunk.

        The logits are used up in place. Sums over slices, and the log-probability, are in float32.
        """
        with torch.autocast(logits_NV.device.type, enabled=False):
            index, top = self._targets - self._seen, logits_NV.amax(-1).float()
            target = logits_NV.gather(-1, index.clamp(0, logits_NV.shape[1] - 1)[:, None])[:, 0].float()
            self._target = target.where(index >= 0, self._target)
            self._sum = self._sum + logits_NV.sum(-1)
            before, self._top = (self._top, top.maximum(self._top)) if self._seen else (top, top)
            self._seen += logits_NV.shape[1]
            # In base 2, since exp is three times as slow on some CPUs.
            shifted = logits_NV.sub_(self._top.to(logits_NV.dtype)[:, None])
            shifted.mul_(1 / (math.log(2) * self._temperature))
            weights, fall = shifted.exp2(), (before - self._top) / self._temperature
            decay, surprise = fall.exp(), -shifted.mul_(weights).sum(-1).float() * math.log(2)
            self._surprise = decay * (self._surprise - fall * self.total) + surprise
            self.total = decay * self.total + weights.sum(-1, dtype=torch.float32)
        return weights, decay

    def scores(self) -> TokenScores:
        log_total = self.total.log()
        return TokenScores(
            (self._target - self._top) / self._temperature - log_total,
            log_total + self._surprise / self.total,
            self._sum / self._seen / self._temperature,
            self._target == self._top,
        )
