import krippendorff
import numpy as np
import pytest

from lab.rating.agreement import cohen_kappa
from lab.rating.search import matching
from lab.rating.statistics import StatisticsFollower
from lab.store import datasets, votes
from lab.types import Answer, Vote, user_turn


def agreement(db, dataset):
    return StatisticsFollower(db, dataset).read().agreement


def judge(db, prompt_id, rater, side, *, flipped=False, kind="person", **fields):
    """Side 1 or 2 is the prompt's first or second response, wherever it was shown; 0 is a tie."""
    one, two = list(datasets.responses(db, prompt_id))[:2]
    ranking = (((one, two),), ((one,), (two,)), ((two,), (one,)))[side]
    vote = Vote(prompt_id, rater, kind, ranking, (two, one) if flipped else (one, two), **fields)
    return votes.add(db, vote, f"{rater} {kind} {side}")[0]


def test_kappa_matches_a_worked_example():
    # They agree on 35 of 50, and would on 0.5 * 0.6 + 0.5 * 0.4 by chance: (0.7 - 0.5) / 0.5.
    assert cohen_kappa([(1, 1)] * 20 + [(1, 0)] * 5 + [(0, 1)] * 10 + [(0, 0)] * 15) == pytest.approx(0.4)


@pytest.mark.parametrize("seed", range(3))
def test_alpha_agrees_with_the_krippendorff_package_when_votes_are_missing(db, fill, seed):
    fill(60, 2)
    rng = np.random.default_rng(seed)
    table = np.where(rng.random((4, 60)) < 0.7, rng.integers(3, size=60), rng.integers(3, size=(4, 60)))
    table = np.where(rng.random((4, 60)) < 0.3, np.nan, table)
    with db.transaction():
        for item in range(60):
            for order, rater in enumerate(np.flatnonzero(~np.isnan(table[:, item]))):
                judge(db, item + 1, f"r{rater}", int(table[rater, item]), flipped=order % 2)
    found = agreement(db, "d")
    assert found.alpha == pytest.approx(krippendorff.alpha(table, level_of_measurement="nominal"))
    both = table[:2, ~np.isnan(table[:2]).any(axis=0)].T
    assert (found.pairs[0].raters, found.pairs[0].shared) == (("r0", "r1"), len(both))
    assert found.pairs[0].kappa == pytest.approx(cohen_kappa([tuple(row) for row in both]))


def test_agreement_is_undefined_without_shared_and_varied_votes(db, fill):
    fill(1, 2)
    judge(db, 1, "ann", 1)
    assert (agreement(db, "d").alpha, agreement(db, "d").pairs) == (None, [])
    judge(db, 1, "bob", 1)
    assert (agreement(db, "d").alpha, agreement(db, "d").pairs[0].kappa) == (None, None)


def test_scorers_get_a_kappa_but_are_not_in_alpha_and_retracted_votes_are_in_neither(db, fill):
    fill(2, 2)
    for prompt, side in ((1, 1), (2, 2)):
        judge(db, prompt, "ann", side)
        judge(db, prompt, "bob", side)
        judge(db, prompt, "ann", 3 - side, kind="scorer")
    votes.retract(db, judge(db, 1, "bob", 0))
    found = agreement(db, "d")
    assert found.alpha == 1
    assert {pair.raters: pair.kappa for pair in found.pairs} == {
        ("ann", "bob"): 1,
        ("ann", "ann (scorer)"): -1,
        ("bob", "ann (scorer)"): -1,
    }


def test_a_pair_that_everyone_judged_twice_counts_twice(db, fill):
    fill(1, 2)
    for rater, again in (("ann", 2), ("bob", 0)):
        judge(db, 1, rater, 1)
        judge(db, 1, rater, again, flipped=True)
    assert [(pair.shared, pair.agreed) for pair in agreement(db, "d").pairs] == [(2, 1)]


def test_an_edit_is_no_opinion_on_the_originals(db, fill):
    fill(1, 2)
    judge(db, 1, "ann", 1)
    edit, _ = datasets.add_response(db, 1, Answer("mine"), "edit")
    votes.add(db, Vote(1, "bob", "person", ((edit,), (1, 2)), (1, 2)), "edit")
    assert agreement(db, "d").shared == 0


def test_opposite_votes_are_more_disputed_than_a_tie_against_a_win(db, fill):
    fill(3, 2)
    for prompt, side in ((1, 1), (2, 0), (3, 2)):
        judge(db, prompt, "ann", 1)
        judge(db, prompt, "bob", side, flipped=True, note="mine")
    follower = StatisticsFollower(db, "d")
    found = follower.disputed(0, follower.read().disputes)
    assert [pair.prompt.id for pair in found] == [3, 2]
    assert {str(rater): side for rater, side in found[0].sides.items()} == {"ann": "first", "bob": "second"}


def test_position_bias_is_told_from_length_bias(db, fill):
    fill(20, 1)
    for prompt in range(1, 21):
        datasets.add_response(db, prompt, Answer("a much longer response"), "model")
        flipped = prompt % 2
        judge(db, prompt, "lefty", 2 if flipped else 1, flipped=flipped, seconds=prompt)
        judge(db, prompt, "wordy", 2, flipped=flipped)
    lefty, wordy = StatisticsFollower(db, "d").read().raters
    assert (lefty.left.value, lefty.longer.value, lefty.seconds, lefty.votes) == (1, 0.5, 10.5, 20)
    assert (wordy.left.value, wordy.longer.value, wordy.seconds, wordy.ties) == (0.5, 1, None, 0)
    assert lefty.longer.low < 0.5 < lefty.left.low < 1


def test_search_takes_words_literally_in_any_case(db, fill):
    def found(words):
        return [prompt.id for prompt in matching(db, "d", words, {})]

    info = fill(3, 2)
    datasets.add_prompt(db, info.id, user_turn("Über 100% sicher"))
    assert found("SICHER über") == [4]
    assert found("%") == [4]
    assert found("role") == []
    assert len(found("")) > 2


def test_raters_of_imported_pairs_who_mostly_agree_are_said_to(ws):
    rows = [
        {"prompt": f"Q{n}", "chosen": a, "rejected": b, "rater": rater}
        for n in range(100)
        for rater, (a, b) in {"one": "xy", "two": "xy" if n >= 5 else "yx"}.items()
    ]
    found = ws.import_file(rows, "d").agreement()
    assert [found.alpha, found.pairs[0].kappa] == pytest.approx([0.9, 0.9], abs=0.02)
