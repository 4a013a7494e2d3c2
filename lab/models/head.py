"""The output head on chosen tokens only, a chunk at a time, so the full logits never exist."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lab.models import kernels

_CHUNK_LOGITS = {"cuda": 2**27, "cpu": 2**23}


class TokenScores(NamedTuple):
    """One entry per token, under the names that TRL's trainers read."""

    log_probs: Tensor
    entropy: Tensor
    mean_logits: Tensor
    is_top1: Tensor


def score_tokens(head: nn.Linear, states_NH: Tensor, targets_N: Tensor, temperature: float) -> TokenScores:
    """Only `log_probs` carries a gradient."""
    size = max(16, _CHUNK_LOGITS.get(states_NH.device.type, 2**23) // head.weight.shape[0])
    chunks = [
        _score_chunk(head, states, targets, temperature)
        for states, targets in zip(states_NH.split(size), targets_N.split(size), strict=True)
    ]
    return TokenScores(*map(torch.cat, zip(*chunks, strict=True)))


def _score_chunk(head: nn.Linear, states: Tensor, targets: Tensor, temperature: float) -> TokenScores:
    if torch.is_grad_enabled() and head.weight.requires_grad:
        return checkpoint(_with_head_gradient, head, states, targets, temperature, use_reentrant=False)
    with torch.no_grad():
        scores, weights, total = _describe(head(states.to(head.weight.dtype)), targets, temperature)
        if not states.requires_grad:
            return scores
        # With a frozen head, d log p / d state is the target's row less the expected row. Taking it
        # now, while the probabilities are at hand, saves computing the logits again in the backward pass.
        expected = kernels.linear(weights.to(head.weight.dtype), head.weight.T) / total[:, None]
        grad = (head.weight[targets] - expected) / temperature
    linear = (states * grad).sum(-1)
    return scores._replace(log_probs=scores.log_probs + (linear - linear.detach()))


def _with_head_gradient(head: nn.Linear, states: Tensor, targets: Tensor, temperature: float) -> TokenScores:
    logits = head(states.to(head.weight.dtype))
    with torch.no_grad():
        scores, *_ = _describe(logits.clone(), targets, temperature)
    scaled = logits.float() if temperature == 1 else logits.float() / temperature
    return scores._replace(log_probs=-nn.functional.cross_entropy(scaled, targets, reduction="none"))


def _describe(logits_NV: Tensor, targets_N: Tensor, temperature: float) -> tuple[TokenScores, Tensor, Tensor]:
    """The scores, and the softmax's numerators and denominator.

    The logits are the step's largest tensor, so they are used up in place, and only sums are in float32.
    """
    with torch.autocast(logits_NV.device.type, enabled=False):
        mean = logits_NV.mean(-1, dtype=torch.float32) / temperature
        top = logits_NV.amax(-1, keepdim=True)
        target = (logits_NV.gather(-1, targets_N[:, None]).float() - top)[:, 0] / temperature
        shifted = logits_NV.sub_(top) if temperature == 1 else logits_NV.sub_(top).div_(temperature)
        weights = shifted.exp()
        total = weights.sum(-1, dtype=torch.float32)
        entropy = total.log() - shifted.mul_(weights).sum(-1, dtype=torch.float32) / total
    return TokenScores(target - total.log(), entropy, mean, target == 0), weights, total
