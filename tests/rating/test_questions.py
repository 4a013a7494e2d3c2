"""The bar that a helper has to clear, on simulated helpers and people."""

import numpy as np
import pytest

from lab.rating.questions import Trial


def share_that_count(passing, finds_passes, finds_fails):
    """For a helper with these chances of being right about an answer that passes, and one that fails."""
    rng, counts = np.random.default_rng(0), []
    for _ in range(300):
        truth = rng.random(100) < passing
        said = np.where(truth, rng.random(100) < finds_passes, rng.random(100) >= finds_fails)
        opinions = dict(enumerate(said.astype(float)))
        labels = {id: float(truth[id]) for id in Trial(opinions, {}).to_label()}
        counts.append(Trial(opinions, labels).agreement().counts)
    print(f"{passing=}, {finds_passes=:.2f}, {finds_fails=:.2f}: {np.mean(counts):.1%} count")
    return np.mean(counts)


@pytest.mark.parametrize(("passing", "says_yes"), [(0.5, 0.5), (0.9, 0.9), (0.8, 0.95), (0.2, 0.3), (0.9, 1)])
def test_a_helper_that_guesses_hardly_ever_counts(passing, says_yes):
    assert share_that_count(passing, says_yes, 1 - says_yes) <= 0.02


def test_a_helper_that_misses_most_failures_seldom_counts():
    assert share_that_count(0.6, 1, 0.2) <= 0.1


@pytest.mark.parametrize("passing", [0.3, 0.5, 0.7, 0.9])
def test_a_good_helper_nearly_always_counts(passing):
    assert share_that_count(passing, 0.95, 0.95) >= 0.9


def test_a_middling_helper_counts_about_as_often_as_it_deserves_to():
    assert share_that_count(0.5, 0.7, 0.7) < 0.25 < share_that_count(0.5, 0.8, 0.8) < 0.75


def test_an_answer_on_which_people_are_split_is_replaced_by_another():
    opinions = {id: float(id % 2) for id in range(30)}
    labels = {id: opinions[id] for id in Trial(opinions, {}).to_label()}
    assert Trial(opinions, labels).agreement().counts
    split = Trial(opinions, labels | {0: 0.5})
    assert (split.agreement().counts, split.to_label()) == (False, [20])
