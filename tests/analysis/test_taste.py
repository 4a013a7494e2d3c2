"""What `lab taste` finds in votes with a planted taste, and in votes with none."""

import random
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from lab.analysis.checks.relevance import WordOverlap
from lab.analysis.taste import evidence, posterior
from lab.analysis.taste.attributes import ATTRIBUTES, measure
from lab.analysis.taste.explain import explain
from lab.types import Answer, user_turn
from planted_votes import STYLES, judge_of, threads, vote


def taste_of(voted):
    return explain(judge_of(voted))


def claims(weights):
    return {weight.name: weight.weight > 0 for weight in weights if weight.clear}


@pytest.mark.parametrize(
    ("name", "more", "less"),
    [
        ("length", "One, two and three.", "One."),
        ("tone", "What a lovely day.", "It isn’t a lovely day."),
        ("tone", "It is not bad.", "It is bad."),
        ("lists", "Take:\n1. Tea\n  - Milk", "Take 1. Tea - Milk\n**Sugar**\n2.5 spoons"),
        ("on_topic", "Brew the tea.", "Mow a lawn."),
        ("repetition", "so it is so it is", "so it is as we say"),
        ("long_words", "Utilise equipment.", "Use a tool."),
        ("you", "You’ll see.", "Youth will see."),
        ("hedging", "Perhaps it is.", "It is."),
        ("apologies", "Sorry, no.", "No."),
        ("numbers", "42", "1. Boil\n2. Pour"),
        ("questions", "好吗？", "好。"),
        ("exclamations", "Go!", "Go."),
        ("markdown", "# Tea", "#1 tea * 2"),
        ("sentences", "Boil it. Pour it.", "Boil 2.5 cups and pour."),
        ("sentence_length", "Boil it and pour it.", "Boil it. And pour it."),
        ("opening_length", "Boil it for long. Pour.", "Boil. Pour it for long."),
        ("closing_length", "Boil. Pour it for long.", "Boil it for long. Pour."),
        ("closing_question", "Boil it. More?", "More? Boil it."),
        ("paragraphs", "Boil.\n\nPour.", "Boil.\nPour.\n\n"),
        ("punctuation", "Boil; then (slowly) pour.", "Boil then slowly pour."),
        ("capitals", "Try it in Assam.", "Try it. In pots."),
        ("emoji", "Tea 🍵", "Tea"),
        ("contractions", "It’s hot.", "It is hot."),
        ("self", "I brew it.", "It brews."),
        ("negations", "Do not boil.", "Do boil."),
        ("rhythm", "Go. Boil it for a while.", "Boil it now. Pour it out."),
        ("variety", "Boil the tea now.", "Tea and more tea."),
        ("class:we", "Let’s boil our tea.", "Wet the hourglass."),
        ("class:ly", "Pour slowly.", "Pour only."),
        ("count:,", "Boil, wait, pour, sip.", "Boil, pour."),
        ("rate:tea", "Tea it is.", "Tea it is, as it was and will be."),
        ("opens:sure", "Sure, boil it.", "Boil it, sure."),
    ],
)
def test_an_attribute_measures_what_it_is_named_for(name, more, less):
    prompts = [user_turn("How do I brew tea?")] * 2
    (first,), (second,) = measure([name], prompts, [Answer(more), Answer(less)], WordOverlap())
    assert first > second


def test_every_attribute_of_an_empty_or_cut_off_answer_is_finite():
    values = measure(list(ATTRIBUTES), [user_turn("")] * 2, [Answer(""), Answer("", False)], WordOverlap())
    assert np.isfinite(values).all()
    assert dict(zip(ATTRIBUTES, values[0] - values[1], strict=True))["finished"] == 1


def test_the_intervals_cover_the_true_weights():
    rng, truth, covered = np.random.default_rng(0), np.array([0.5, -0.3, 0]), []
    prior = posterior.Prior(np.zeros(3), np.full(3, 1e-4), np.full(3, 1 / 3), [])
    for _ in range(100):
        leads = rng.choice([-1.0, 1.0], (300, 3))
        leads *= np.where(2 * rng.random(300) - 1 < leads @ truth, 1, -1)[:, None]
        found = posterior.fit(prior, *posterior.Comparisons(leads, np.ones(300), np.ones(300), None).sums())
        halves = 1.96 * np.sqrt(found.covariance_FF.diagonal())
        covered.append(abs(found.mean_F - truth) < halves)
    assert np.mean(covered, axis=0).min() >= 0.9 and halves.max() < 0.2


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_planted_attribute_is_found_though_a_fifth_of_the_votes_are_wrong(style, sign):
    taste = taste_of(threads(0, 200, {"ann": {style: sign}}, wrong=0.2))
    assert claims(taste.attributes) == {style: sign > 0}
    if style != "on_topic":  # Which explains the votes, and earns nothing from the scorer.
        assert taste.beats_length or style == "length"
        assert taste.summary.beats_chance and taste.low < 0.8 < taste.high + 0.05


def test_random_votes_seldom_show_a_taste_for_anyone():
    found = [taste_of(threads(seed, 24, {"ann": {}, "bo": {}, "cy": {}})) for seed in range(40)]
    claimed = [any(claims(one.attributes) for one in [taste, *taste.raters]) for taste in found]
    assert np.mean(claimed) <= 0.05
    assert np.mean([taste.beats_length for taste in found]) <= 0.05
    assert np.mean([taste.accuracy for taste in found]) == pytest.approx(0.5, abs=0.05)


def test_many_pairs_of_one_prompt_are_not_taken_for_independent_votes():
    claimed = 0
    for seed in range(20):
        rng, voted = random.Random(seed), []
        for thread in threads(seed, 12, {}, answers=8):
            sign = rng.choice([-1, 1])
            ranked = sorted(thread.responses.values(), key=lambda answer: sign * len(answer.text))
            voted.append(replace(thread, votes=[vote("ann", pair) for pair in combinations(ranked, 2)]))
        claimed += bool(claims(taste_of(voted).attributes))
    assert claimed <= 1


def test_raters_who_differ_are_told_apart_and_one_with_few_votes_gets_no_weights():
    voted = threads(0, 80, {"ann": {"tone": 1}, "bo": {"lists": -1}})
    voted[0].votes.append(vote("cy", list(voted[0].responses.values())))
    assert {rater.rater: rater.summary for rater in taste_of(voted).raters} == {
        "ann": "a positive tone",
        "bo": "prose over lists",
        "cy": "too few votes",
    }


def test_a_taste_for_short_answers_is_length_and_no_more():
    taste = taste_of(threads(0, 60, {"ann": {"length": -1}}))
    assert taste.length_rule == "shorter" and taste.accuracy < taste.length_baseline + 0.1
    assert taste.length_baseline > 0.9 and taste.sentence == "People's votes reward shorter answers."


def test_the_votes_that_were_turned_round_are_the_ones_at_odds():
    voted = threads(0, 100, {"ann": {"tone": 1}})

    def tone_gap(thread):
        return abs(
            np.subtract(*(r.text.count("lovely") - r.text.count("awful") for r in thread.responses.values()))
        )

    slips = sorted(voted, key=tone_gap)[-3:]
    for thread in slips:
        thread.votes[0] = replace(thread.votes[0], ranking=thread.votes[0].ranking[::-1], id=thread.prompt.id)
    odd = taste_of(voted).odd_votes[:3]
    assert {one.vote_ids[0] for one in odd} == {thread.prompt.id for thread in slips}
    assert {(one.reason, *one.raters) for one in odd} == {("a positive tone", "ann")}
    assert taste_of(threads(0, 100, {"ann": {}})).odd_votes == []


def test_people_come_before_scorers_once_their_votes_are_enough():
    def with_people_on(count):
        voted = threads(0, 200, {"ann": {"tone": 1}, "judge": {"tone": -1}})
        for index, thread in enumerate(voted):
            thread.votes[1] = replace(thread.votes[1], kind="scorer")
            del thread.votes[: index >= count]
        return taste_of(voted)

    few, many = with_people_on(5), with_people_on(50)
    assert (few.voters, claims(few.attributes)) == ("scorers", {"tone": False})
    assert "People's votes are too few" in few.notes[0]
    assert (many.voters, many.pairs, claims(many.attributes)) == ("people", 50, {"tone": True})
    assert [rater.summary for rater in many.raters] == ["a positive tone", "a negative tone"]


def test_english_only_attributes_are_left_out_of_other_languages():
    voted = threads(0, 60, {"ann": {"length": 1}})
    for thread in voted:
        for id, response in thread.responses.items():
            thread.responses[id] = replace(response, text="茶很好 " * len(response.text) + "bad " * (id % 2))
    taste = taste_of(voted)
    assert not any(weight.english_only for weight in taste.attributes)
    assert "do not look like English" in taste.notes[0] and "positive tone" in taste.notes[0]


def test_a_large_dataset_is_sampled_and_says_so(monkeypatch):
    monkeypatch.setattr(evidence, "MOST_PROMPTS", 25)
    taste = taste_of(threads(0, 40, {"ann": {}}))
    assert (taste.prompts, taste.notes[0]) == (
        25,
        "This is a sample of 25 of the 40 prompts that have votes.",
    )


def test_answers_that_differ_in_no_attribute_show_no_taste():
    voted = threads(0, 30, {"ann": {}})
    for thread in voted:
        thread.responses.update(
            {id: replace(r, text=["x ", " x"][id % 2]) for id, r in thread.responses.items()}
        )
    taste = taste_of(voted)
    assert (taste.attributes, taste.accuracy, taste.beats_length) == ([], 0.5, False)
    assert "no clear taste" in taste._repr_html_()
