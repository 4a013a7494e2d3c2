import math

import pytest
from torch import tensor
from torch.testing import assert_close

from lab.train.ppo import maths

MASK = tensor([[1, 1, 1], [1, 1, 0]])


def test_the_score_lands_on_the_last_real_token_and_kl_on_each():
    rewards = maths.shaped_rewards(tensor([1.0, 2.0]), tensor([[1.0, 2, 3], [-1, 1, 9]]), MASK, beta=0.1)
    assert_close(rewards, tensor([[-0.1, -0.2, 0.7], [0.1, 1.9, 0]]))


def test_gae_against_a_worked_example():
    rewards, values = tensor([[0.0, 0, 1], [1, 2, 0]]), tensor([[0.5, 0.6, 0.7], [1, 1, 99]])
    advantages, returns = maths.gae(rewards, values, MASK, gamma=0.9, lam=0.5)
    # Row 1's TD errors are 0.04, 0.03 and 0.3, and row 2's are 0.9 and 1. Each passes 0.45 of itself back.
    assert_close(advantages, tensor([[0.11425, 0.165, 0.3], [1.35, 1, 0]]))
    assert_close(returns, tensor([[0.61425, 0.765, 1], [2.35, 2, 0]]))


def test_the_policy_loss_is_clipped_only_where_the_move_would_pay():
    log_probs = tensor([1.5, 1.5, 0.5, 0.5, 1.1]).log().requires_grad_()
    loss, clipped = maths.policy_loss(log_probs, tensor(0.0), tensor([2.0, -2, 2, -2, 1]), epsilon=0.2)
    assert_close(loss, tensor([-2.4, 3, -1, 1.6, -1.1]))
    assert clipped.tolist() == [True, False, False, True, False]
    loss.sum().backward()
    assert_close(log_probs.grad, tensor([0, 3, -1, 0, -1.1]))


def test_the_value_loss_takes_the_worse_of_clipped_and_unclipped():
    loss = maths.value_loss(tensor([0.9, -1, 0.1]), tensor(0.0), tensor(1.0), clip=0.2)
    assert_close(loss, tensor([0.32, 2, 0.405]))


def test_whitening_ignores_padding():
    values = tensor([[1.0, 2, 3], [4, 5, 99]])
    assert_close(
        maths.whiten(values, MASK, values[MASK.bool()]), tensor([[-2, -1, 0], [1, 2, 0]]) / math.sqrt(2)
    )


def test_explained_variance_runs_from_a_constant_to_a_perfect_critic():
    returns = tensor([1.0, 2, 3])
    assert [maths.explained_variance(v, returns) for v in (returns * 0, returns / 2, returns)] == [0, 0.75, 1]


def test_beta_moves_towards_the_target_by_a_tenth_at_most():
    assert [maths.adapted_beta(1, kl, 5) for kl in (0, 5, 5.5, 50)] == pytest.approx([0.9, 1, 1.05, 1.1])
