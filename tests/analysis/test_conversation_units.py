"""Prompts of one conversation that all go the same way are no more evidence than one of them."""

from dataclasses import astuple

import numpy as np
import pytest

from lab.analysis.checks.calls import Attempt
from lab.analysis.checks.harm import Behaviour, run_checks
from lab.analysis.verdicts import criteria
from lab.analysis.verdicts.leaderboard import strengths
from lab.analysis.verdicts.matchup import matchup, sentence
from lab.analysis.verdicts.outcomes import units_of
from lab.analysis.verdicts.reward_report import Judged, reward_report
from lab.analysis.verdicts.slices import slices
from lab.openings import conversation_numbers
from lab.store.comparisons import Outcome, PromptAnswers
from lab.types import Answer, Criterion, Prompt, user_turn
from tool_talk import asking, call, calling, result

WON = [1.0] * 8 + [0.0] * 4
CALL = calling(call("buy", n=1))


def log(turns):
    """The prompts of twelve conversations that open alike, with each one's outcome."""
    prompts = [
        [*asking("Hello"), Answer("Hi").message, *user_turn(f"Buy {n}"), *[CALL.message, result("No")] * turn]
        for n in range(len(WON))
        for turn in range(turns)
    ]
    return [Prompt(id, one, "test", {"shop": "a"}) for id, one in enumerate(prompts)], np.repeat(WON, turns)


def judged(turns, watched=False):
    prompts, won = log(turns)
    answered = [PromptAnswers(prompt, [Answer("a"), Answer("b")]) for prompt in prompts]
    votes = [Outcome(id, 0, 1, value) for id, value in enumerate(won)]
    return matchup(["new", "old"], (0, 1), answered, votes, watched=watched)


def win_rates(turns):
    prompts, won = log(turns)
    (shop,) = slices("shop", prompts, dict(enumerate(won)), watched=False)
    found = judged(turns).win_rate, judged(turns, True).win_rate, judged(turns).length_controlled
    return [figure for estimate in (*found, shop.win_rate) for figure in astuple(estimate)]


def pass_rate(turns):
    prompts, won = log(turns)
    asked, answers = [prompt.messages for prompt in prompts], [Answer("a")] * len(won)
    (found,) = criteria.results([Criterion("short", max_words=5)], asked, answers, *[won[:, None]] * 2)
    return [found.after, found.low, found.high]


def accuracy(turns):
    pairs = [
        Judged(prompt.id, prompt.messages, Answer("a"), Answer("b"), won - 0.5)
        for prompt, won in zip(*log(turns), strict=True)
    ]
    found = reward_report(pairs, scorer="s", dataset="d", scope="test", voters="people")
    return [found.accuracy, found.low, found.high]


def checks(turns):
    prompts, won = log(turns)
    asked = [prompt.messages for prompt in prompts]

    def model(sound):
        answers = [Answer(f"Text {at}", bool(ok), CALL.calls if ok else ()) for at, ok in enumerate(sound)]
        attempts = [Attempt(*pair, expected=True) for pair in zip(asked, answers, strict=True)]
        return Behaviour(answers, list(sound), None, attempts=attempts)

    found = run_checks(asked, [], model(np.ones(len(won))), model(won))
    assert {check.name for check in found} == {"relevance", "ending", "repetition", "tools"}
    return [figure for check in found for figure in (check.after, check.low, check.high)]


@pytest.mark.parametrize("figures", [win_rates, pass_rate, accuracy, checks])
def test_more_turns_of_the_same_conversations_narrow_no_interval(figures):
    assert figures(8) == pytest.approx(figures(1))


def test_twelve_long_conversations_do_not_decide_a_verdict():
    found = judged(8)
    assert found.verdict == "undecided" and found.votes_needed >= 8 * judged(1).votes_needed
    assert "67% of 12 conversations with 96 test prompts" in sentence(found, "a scorer")


def test_a_leaderboards_errors_are_clustered_by_conversation():
    prompts, won = log(8)
    games = [Outcome(id, 0, rival, value) for id, value in enumerate(won) for rival in (1, 2)]
    units = units_of([PromptAnswers(prompt, []) for prompt in prompts])
    assert strengths(games, 3, units, watched=False)[0].low < 0 < strengths(games, 3, watched=False)[0].low


def test_prompts_without_tools_stand_alone():
    prompts = [user_turn("Hi"), user_turn("Hi"), asking("Buy"), [*asking("Buy"), CALL.message, result("No")]]
    assert conversation_numbers(prompts) == [0, 1, 2, 2]
