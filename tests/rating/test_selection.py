"""Which candidates get the votes."""

from collections import Counter

import pytest

from lab.analysis.checks.relevance import WordOverlap
from lab.rating import selection
from lab.types import Answer, user_turn

WORDS = ["apples and pears", "trains by night", "winter mornings", "quiet libraries"]


def candidates(prompts, rewards=(0, 1, 3, 10), ended=lambda prompt, index: True, words=WORDS):
    return [
        pair
        for prompt in range(prompts)
        for pair in selection.pairs_of(
            prompt,
            user_turn(f"p{prompt}"),
            {Answer(text, ended(prompt, at)): rewards[at] for at, text in enumerate(words)},
            WordOverlap(),
        )
    ]


def test_the_widest_gap_is_asked_on_each_prompt_but_for_a_random_quarter():
    chosen = selection.select(candidates(200), 200, selection.widest_gap, seed=0)
    assert len({pair.prompt_id for pair, _ in chosen}) == 200
    assert [abs(pair.gap) for pair, drawn in chosen if not drawn] == [10] * 150
    assert {abs(pair.gap) for pair, drawn in chosen if drawn} == {1, 2, 3, 7, 9, 10}
    assert 5 < sum(drawn for _, drawn in chosen[:50]) < 25


@pytest.mark.parametrize("selector", [selection.at_random, selection.widest_gap])
def test_with_nothing_to_choose_by_every_pair_counts_as_random(selector):
    chosen = selection.select(candidates(9, rewards=[0] * 4), 9, selector, seed=0)
    assert [drawn for _, drawn in chosen] == [True] * 9


def test_cut_off_pairs_come_only_when_whole_ones_run_out_and_no_answer_is_shown_twice():
    pairs = candidates(4, ended=lambda prompt, index: prompt < 2)
    few, many = (selection.select(pairs, wanted, selection.widest_gap, seed=1) for wanted in (4, 100))
    assert Counter(pair.prompt_id for pair, _ in few) == {0: 2, 1: 2}
    shown = [(pair.prompt_id, answer) for pair, _ in many for answer in (pair.first, pair.second)]
    assert len(shown) == len(set(shown)) == 16


def test_answers_that_are_nearly_the_same_are_never_a_pair():
    long = "The ferry leaves the harbour at nine every morning, and comes back before dark"
    pairs = candidates(1, words=[f"{long}.", f"{long}!", "No."])
    assert [pair.second.text for pair in pairs] == ["No.", "No."]
