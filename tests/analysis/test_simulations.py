"""Seeded simulations of the verdict's statistics. With `pytest -s`, each prints what it measured."""

import choix
import numpy as np
import pytest
from scipy.special import expit

from lab.analysis.verdicts import intervals
from lab.analysis.verdicts.leaderboard import PRIOR, strengths
from lab.analysis.verdicts.length import length_controlled
from lab.analysis.verdicts.matchup import matchup
from lab.store.comparisons import Outcome, PromptAnswers
from lab.types import Answer, Prompt, user_turn

RATERS = 3


def votes_on(rng, prompts, truth, ties=0.1):
    """[prompts, raters]. Prompts differ widely, so that raters of one prompt mostly agree."""
    leaning = (truth - ties / 2) / (1 - ties)
    chance = rng.beta(leaning, 1 - leaning, (prompts, 1))
    won = rng.random((prompts, RATERS)) < chance
    return np.where(rng.random(won.shape) < ties, 0.5, won)


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


def measured(what, events):
    print(f"\n{what}: {np.mean(events):.1%} of {len(events)}", end=" ")
    return np.mean(events)


def arrivals(rng, votes, order):
    """Each prompt's mean so far, after every vote."""
    prompts = len(votes)
    queue = {
        "a rater at a time": np.tile(np.arange(prompts), RATERS),
        "a prompt at a time": np.repeat(np.arange(prompts), RATERS),
        "at random": rng.permutation(np.tile(np.arange(prompts), RATERS)),
    }[order]
    totals, counts = np.zeros(prompts), np.zeros(prompts, int)
    for prompt in queue:
        totals[prompt] += votes[prompt, counts[prompt]]
        counts[prompt] += 1
        seen = counts > 0
        yield seen, totals[seen] / counts[seen]


@pytest.mark.parametrize("prompts", [12, 48, 200])
@pytest.mark.parametrize("truth", [0.5, 0.65, 0.9])
def test_a_fixed_interval_covers_the_truth(prompts, truth):
    rng = np.random.default_rng(prompts)
    found = [intervals.fixed(votes_on(rng, prompts, truth).mean(1)) for _ in range(2000)]
    assert measured(f"covers {truth} with {prompts} prompts", [covers(e, truth) for e in found]) >= 0.94


def test_taking_the_vote_as_the_unit_would_not_cover_it():
    rng = np.random.default_rng(0)
    found = [intervals.fixed(votes_on(rng, 48, 0.5).ravel()) for _ in range(2000)]
    assert measured("covers, by vote", [covers(estimate, 0.5) for estimate in found]) < 0.9


@pytest.mark.parametrize("truth", [0.5, 0.65, 0.9])
def test_the_arenas_interval_covers_the_truth(truth):
    rng = np.random.default_rng(1)
    found = [intervals.sequential(votes_on(rng, 48, truth).mean(1)) for _ in range(300)]
    assert measured(f"sequential covers {truth}", [covers(e, truth) for e in found]) >= 0.93


def test_a_scorers_comparison_that_is_carried_on_rarely_parts_equal_models():
    rng, parted = np.random.default_rng(3), []
    for values in (rng.random((2000, 300)) < 0.5).astype(float):
        at_first = intervals.verdict_of(intervals.fixed(values[:30])) != "undecided"
        later = (intervals.evidence_against(values[:size])(0.5) > 0 for size in range(60, 301, 30))
        parted.append(at_first or any(later))
    assert measured("parted when carried on", parted) <= 0.05


@pytest.mark.parametrize("order", ["a rater at a time", "a prompt at a time", "at random"])
def test_equal_models_rarely_get_a_verdict_though_checked_after_every_vote(order):
    rng = np.random.default_rng(2)
    # The interval leaves out a half exactly when the evidence against a half is above zero.
    ever = [
        any(
            intervals.evidence_against(values)(0.5) > 0
            for _, values in arrivals(rng, votes_on(rng, 80, 0.5), order)
        )
        for _ in range(300)
    ]
    assert measured(f"false verdicts, votes coming {order}", ever) <= 0.06


def test_the_arenas_verdict_is_the_evidence_against_a_half():
    rng = np.random.default_rng(3)
    histories = [values for _, values in arrivals(rng, votes_on(rng, 60, 0.75), "at random")]
    decided = [intervals.verdict_of(intervals.sequential(values)) != "undecided" for values in histories]
    assert decided == [intervals.evidence_against(values)(0.5) > 0 for values in histories]
    assert not decided[0] and decided[-1]


def test_watching_a_fixed_interval_would_inflate_false_verdicts():
    rng = np.random.default_rng(2)
    ever = [
        any(
            not covers(intervals.fixed(values), 0.5)
            for _, values in arrivals(rng, votes_on(rng, 80, 0.5), "a prompt at a time")
        )
        for _ in range(100)
    ]
    assert measured("false verdicts, fixed interval watched", ever) > 0.15


@pytest.mark.parametrize("interval", [intervals.fixed, intervals.sequential])
def test_a_better_model_is_found(interval):
    rng = np.random.default_rng(4)
    found = [intervals.verdict_of(interval(votes_on(rng, 48, 0.75).mean(1))) for _ in range(300)]
    assert measured(f"{interval.__name__} finds a 75% winner", [v == "better" for v in found]) >= 0.8


TASTES_FOR_LENGTH = {
    "always the longer": lambda first, second: (np.sign(first - second) + 1) / 2,
    "by the ratio": lambda first, second: expit(3 * np.log(first / second)),
    "by the difference": lambda first, second: expit((first - second) / 40),
}


def wordier(rng, prompts):
    return (np.exp(rng.normal(mean, 0.4, prompts)).round() for mean in (5.0, 4.6))


@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize("taste", TASTES_FOR_LENGTH)
def test_a_model_that_is_only_longer_wins_raw_and_is_undecided_at_equal_length(taste, watched):
    rng, results = np.random.default_rng(5), []
    for _ in range(100):
        first, second = wordier(rng, 120)
        answered = [
            PromptAnswers(Prompt(id, user_turn(""), "test"), [Answer("x" * int(a)), Answer("x" * int(b))])
            for id, (a, b) in enumerate(zip(first, second, strict=True))
        ]
        won = rng.random((RATERS, 120)) < TASTES_FOR_LENGTH[taste](first, second)
        votes = [Outcome(id, 0, 1, float(value)) for row in won for id, value in enumerate(row)]
        results.append(matchup(["long", "short"], (0, 1), answered, votes, watched=watched))
    raw = measured(f"{taste}, {watched=}: wins raw", [r.verdict == "better" for r in results])
    even = measured(
        "undecided at equal length", [r.length_controlled_verdict == "undecided" for r in results]
    )
    assert raw >= 0.95 and even >= 0.94


def test_a_model_that_is_better_as_well_as_longer_still_wins_at_equal_length():
    rng, found = np.random.default_rng(6), []
    for _ in range(300):
        first, second = wordier(rng, 120)
        values = (rng.random((RATERS, 120)) < expit(1.5 + np.log(first / second))).mean(0)
        found.append(length_controlled(values, first, second, watched=False))
    assert measured("better at equal length", [estimate.low > 0.5 for estimate in found]) >= 0.95
    assert measured("covers", [covers(estimate, expit(1.5)) for estimate in found]) >= 0.93


def test_watching_does_not_inflate_false_verdicts_at_equal_length():
    rng, ever = np.random.default_rng(7), []
    for _ in range(150):
        first, second = wordier(rng, 50)
        votes = rng.random((50, RATERS)) < TASTES_FOR_LENGTH["by the ratio"](first, second)[:, None]
        looks = (
            length_controlled(values, first[seen], second[seen], watched=True)
            for seen, values in arrivals(rng, votes, "a rater at a time")
        )
        ever.append(any(intervals.verdict_of(look) != "undecided" for look in looks))
    assert measured("false verdicts at equal length, watched", ever) <= 0.06


TRUE_STRENGTHS = np.array([0.9, 0.2, -0.3, -0.8])


def tournament(rng, prompts):
    """Each answer's quality is drawn once and meets every other model, so a prompt's games are correlated."""
    quality = TRUE_STRENGTHS + rng.gumbel(size=(prompts, 4))
    return [
        Outcome(id, a, b, float(row[a] > row[b]))
        for id, row in enumerate(quality)
        for a in range(4)
        for b in range(a + 1, 4)
    ]


def test_bradley_terry_strengths_agree_with_choix():
    games = tournament(np.random.default_rng(8), 60)[:-7]
    wins = [(game.first, game.second) if game.value else (game.second, game.first) for game in games]
    ours = np.array([estimate.value for estimate in strengths(games, 4, watched=False)])
    same_prior = np.abs(ours - choix.opt_pairwise(4, wins, alpha=PRIOR, tol=1e-9)).max()
    no_prior = np.abs(ours - choix.ilsr_pairwise(4, wins)).max()
    print(f"\nlargest gap to choix: {same_prior:.1e} with the same prior, {no_prior:.1e} with none", end=" ")
    assert same_prior < 1e-5 and no_prior < 2e-3


def test_bradley_terry_intervals_cover_the_truth():
    rng = np.random.default_rng(9)
    boards = [strengths(tournament(rng, 48), 4, watched=False) for _ in range(400)]
    hits = [covers(*pair) for board in boards for pair in zip(board, TRUE_STRENGTHS, strict=True)]
    assert measured("Bradley-Terry covers", hits) >= 0.93
