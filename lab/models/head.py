"""The output head on chosen tokens only, a chunk at a time, so the full logits never exist."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lab.models import kernels

_CHUNK_LOGITS = {"cuda": 2**27, "cpu": 2**23}


class TokenScores(NamedTuple):
    """One entry a token, under the names that TRL's trainers read."""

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
        scores, probabilities = _describe(_logits(head, states, temperature), targets)
        if not states.requires_grad:
            return scores
        # With a frozen head, d log p / d state is the target's row less the expected row. Taking it
        # now, while the probabilities are at hand, saves computing the logits again in the backward pass.
        expected = kernels.linear(probabilities.to(head.weight.dtype), head.weight.T)
        slope = (head.weight[targets] - expected) / temperature
    linear = (states.float() * slope.float()).sum(-1)
    return scores._replace(log_probs=scores.log_probs + (linear - linear.detach()))


def _with_head_gradient(head: nn.Linear, states: Tensor, targets: Tensor, temperature: float) -> TokenScores:
    logits = _logits(head, states, temperature)
    with torch.no_grad():
        scores, _ = _describe(logits.clone(), targets)
    return scores._replace(log_probs=-nn.functional.cross_entropy(logits, targets, reduction="none"))


def _logits(head: nn.Linear, states: Tensor, temperature: float) -> Tensor:
    logits = head(states.to(head.weight.dtype)).float()
    return logits if temperature == 1 else logits / temperature


def _describe(logits_NV: Tensor, targets_N: Tensor) -> tuple[TokenScores, Tensor]:
    """The scores and the probabilities. It works in place, since this is the step's largest tensor."""
    mean = logits_NV.mean(-1)
    shifted = logits_NV.sub_(logits_NV.amax(-1, keepdim=True))
    target = shifted.gather(-1, targets_N[:, None])[:, 0]
    probabilities = shifted.exp()
    total = probabilities.sum(-1)
    probabilities /= total[:, None]
    entropy = total.log() - shifted.mul_(probabilities).sum(-1)
    return TokenScores(target - total.log(), entropy, mean, target == 0), probabilities
