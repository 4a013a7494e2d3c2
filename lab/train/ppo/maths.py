"""PPO's formulas, as pure functions. B is the batch and T the answer's tokens; masks mark real tokens.

Losses are per token, and left to the caller to average, since a minibatch may span several
micro-batches and ranks.
"""

import torch
from torch import Tensor


def scored_tokens(scores_B: Tensor, mask_BT: Tensor) -> Tensor:
    """The mask without the rollouts that have no score, from which neither policy nor critic learns."""
    return mask_BT * ~scores_B.isnan()[:, None]


def shaped_rewards(scores_B: Tensor, kl_BT: Tensor, mask_BT: Tensor, beta: float) -> Tensor:
    """A KL penalty at every token, and the score at the last."""
    rewards_BT = -beta * kl_BT * mask_BT
    return rewards_BT.scatter_add(1, mask_BT.sum(1, keepdim=True) - 1, scores_B[:, None])


def gae(
    rewards_BT: Tensor, values_BT: Tensor, mask_BT: Tensor, gamma: float, lam: float
) -> tuple[Tensor, Tensor]:
    """GAE (Schulman et al. 2015, arXiv:1506.02438): advantages and returns. The terminal value is zero."""
    values_BT = values_BT * mask_BT
    next_values_BT = torch.nn.functional.pad(values_BT[:, 1:], (0, 1))
    deltas_BT = (rewards_BT + gamma * next_values_BT - values_BT) * mask_BT
    advantages_BT = deltas_BT.clone()
    for t in reversed(range(deltas_BT.shape[1] - 1)):
        advantages_BT[:, t] += gamma * lam * advantages_BT[:, t + 1]
    return advantages_BT, advantages_BT + values_BT


def whiten(values_BT: Tensor, mask_BT: Tensor, population: Tensor) -> Tensor:
    """Shift and scale by the mean and standard deviation of `population`: every rank's values."""
    return (values_BT - population.mean()) * torch.rsqrt(population.var(correction=0) + 1e-8) * mask_BT


def policy_loss(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    """PPO's clipped surrogate objective, as a loss, and where the clip took effect."""
    ratio = (log_probs - old_log_probs).exp()
    unclipped, clipped = -advantages * ratio, -advantages * ratio.clamp(1 - epsilon, 1 + epsilon)
    return torch.maximum(unclipped, clipped), clipped > unclipped


def value_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip: float) -> Tensor:
    clipped = old_values + (values - old_values).clamp(-clip, clip)
    return 0.5 * torch.maximum((values - returns).square(), (clipped - returns).square())


def explained_variance(values: Tensor, returns: Tensor) -> float:
    """1 for a perfect critic, 0 for one no better than a constant."""
    variance = returns.var(correction=0) if len(returns) else 0
    return (1 - (returns - values).var(correction=0) / variance).item() if variance > 0 else 0.0


def adapted_beta(beta: float, kl: float, target: float) -> float:
    """The adaptive KL controller (Ziegler et al. 2019, arXiv:1909.08593): at most 10% per episode."""
    return beta * (1 + 0.5 * min(max(kl / target - 1, -0.2), 0.2))
