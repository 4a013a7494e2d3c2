"""PPO's formulas, as pure functions. B is the batch and T the answer's tokens; masks mark real tokens.

Losses are given a token, and left to the caller to average, since a minibatch may span several
batches and ranks.
"""

import torch
from torch import Tensor


def shaped_rewards(scores_B: Tensor, kl_BT: Tensor, mask_BT: Tensor, beta: float) -> Tensor:
    """A KL penalty at every token, and the score at the last."""
    rewards_BT = -beta * kl_BT * mask_BT
    return rewards_BT.scatter_add(1, mask_BT.sum(1, keepdim=True) - 1, scores_B[:, None])


def gae(
    rewards_BT: Tensor, values_BT: Tensor, mask_BT: Tensor, gamma: float, lam: float
) -> tuple[Tensor, Tensor]:
    """Advantages and returns (Schulman et al. 2015). The value after an answer's last token is zero."""
    values_BT = values_BT * mask_BT
    next_values_BT = torch.nn.functional.pad(values_BT[:, 1:], (0, 1))
    errors_BT = (rewards_BT + gamma * next_values_BT - values_BT) * mask_BT
    advantages_BT = errors_BT.clone()
    for t in reversed(range(errors_BT.shape[1] - 1)):
        advantages_BT[:, t] += gamma * lam * advantages_BT[:, t + 1]
    return advantages_BT, advantages_BT + values_BT


def whiten(values_BT: Tensor, mask_BT: Tensor, population: Tensor) -> Tensor:
    """Shift and scale by the mean and spread of `population`, which holds every rank's values."""
    return (values_BT - population.mean()) * torch.rsqrt(population.var(correction=0) + 1e-8) * mask_BT


def policy_loss(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    """The clipped surrogate, and where the clip took effect."""
    ratio = (log_probs - old_log_probs).exp()
    free, clipped = -advantages * ratio, -advantages * ratio.clamp(1 - epsilon, 1 + epsilon)
    return torch.maximum(free, clipped), clipped > free


def value_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip: float) -> Tensor:
    held = old_values + (values - old_values).clamp(-clip, clip)
    return 0.5 * torch.maximum((values - returns).square(), (held - returns).square())


def explained_variance(values: Tensor, returns: Tensor) -> float:
    """1 for a perfect critic, 0 for one no better than a constant."""
    spread = returns.var(correction=0)
    return (1 - (returns - values).var(correction=0) / spread).item() if spread > 0 else 0.0


def adapted_beta(beta: float, kl: float, target: float) -> float:
    """A proportional controller (Ziegler et al. 2019), moving beta by at most 10% an episode."""
    return beta * (1 + 0.5 * min(max(kl / target - 1, -0.2), 0.2))
