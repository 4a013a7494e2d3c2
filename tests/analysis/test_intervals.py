import numpy as np
import pytest
from scipy.stats import binomtest

from lab.analysis.verdicts import intervals
from lab.analysis.verdicts.leaderboard import strengths
from lab.analysis.verdicts.length import length_controlled
from lab.store.comparisons import Outcome

BOTH = pytest.mark.parametrize("interval", [intervals.fixed, intervals.sequential])


def outcomes(wins=0, ties=0, losses=0):
    return np.array([1.0] * wins + [0.5] * ties + [0.0] * losses)


@pytest.mark.parametrize(("wins", "losses"), [(36, 12), (5, 0), (0, 9), (1, 1)])
def test_wins_and_losses_alone_give_the_exact_binomial_interval(wins, losses):
    found = intervals.fixed(outcomes(wins, 0, losses))
    assert (found.low, found.high) == pytest.approx(binomtest(wins, wins + losses).proportion_ci())


@BOTH
def test_a_tie_counts_half(interval):
    assert interval(outcomes(6, 3, 1)).value == 0.75


@BOTH
@pytest.mark.parametrize("values", [outcomes(), outcomes(1), outcomes(3), outcomes(0, 5), outcomes(1, 40)])
def test_too_little_evidence_decides_nothing(interval, values):
    found = interval(values)
    assert intervals.verdict_of(found) == "undecided"
    assert found.low < 0.5 < found.high


@BOTH
def test_swapping_the_models_mirrors_the_interval(interval):
    ours, theirs = interval(outcomes(30, 4, 5)), interval(outcomes(5, 4, 30))
    assert (ours.low, ours.high) == pytest.approx((1 - theirs.high, 1 - theirs.low), abs=1e-6)
    assert [intervals.verdict_of(ours), intervals.verdict_of(theirs)] == ["better", "worse"]


@BOTH
def test_the_prompts_said_to_be_needed_are_enough_and_not_far_more(interval):
    values = outcomes(6, 1, 3)
    rounds = -(-intervals.prompts_needed(values, interval) // len(values))
    assert intervals.verdict_of(interval(np.tile(values, 1 + rounds))) == "better"
    assert intervals.verdict_of(interval(np.tile(values, rounds))) == "undecided"
    assert intervals.prompts_needed(outcomes(30), interval) == 0
    assert intervals.prompts_needed(outcomes(5, 0, 5), interval) is None


def test_length_cannot_be_controlled_when_one_model_is_always_longer():
    assert length_controlled(outcomes(20), np.arange(50, 70), np.full(20, 10), watched=False) is None


def test_with_equal_lengths_the_controlled_rate_is_the_raw_one():
    assert length_controlled(outcomes(15, 0, 5), *np.zeros((2, 20)), watched=False).value == pytest.approx(
        0.75
    )


def test_a_model_that_wins_every_game_has_a_finite_strength():
    games = [Outcome(id, a, b, 1.0) for id in range(10) for a, b in [(0, 1), (0, 2), (1, 2)]]
    best, middle, worst = strengths(games, 3, watched=False)
    assert 10 > best.value > middle.value > worst.value
    assert best.low < best.value < best.high
