"""Which round is best, and when more votes have stopped helping."""

from dataclasses import replace

import pytest

from lab.analysis.curves.figures import gain_figure, harm_figure
from lab.analysis.rounds import history
from lab.analysis.rounds.history import TrainedRound
from lab.store.rounds import RoundReport
from lab.types import Check


def rounds(*wins, harmed=()):
    """Each round has 40 more votes, and wins the first so many of 32 prompts."""

    def one(number, won):
        check = Check(
            "relevance", number not in harmed, 0.6, 0.5 if number in harmed else 0.585, 0, 0, 32, []
        )
        outcomes = {prompt: float(prompt < won) for prompt in range(32 * (won is not None))}
        return TrainedRound(number, f"r{number}", RoundReport(40 * number, 1, [check], "", "judge", outcomes))

    return [one(number, won) for number, won in enumerate(wins, 1)]


def test_the_latest_round_is_best_unless_it_does_harm_or_clearly_loses():
    assert history.best(rounds(24, 22)).number == 2
    assert history.best(rounds(None, None)).number == 2
    assert history.best(rounds(28, 14)).number == 1
    assert history.best(rounds(20, 30, harmed=[2])).number == 1
    assert history.best(rounds(30, harmed=[1])) is None


@pytest.mark.parametrize(
    ("wins", "best"),
    [((16, 15, 14), None), ((4,), None), ((17,), 1), ((18, 15), 1), ((10, 20), 2), ((10, None), 2)],
)
def test_the_starting_model_is_best_until_a_round_beats_it(wins, best):
    found = history.best(rounds(*wins))
    assert (found and found.number) == best


def test_small_losses_do_not_add_up_unseen():
    assert history.best(rounds(27, 24)).number == 2 == history.best(rounds(30, 27)).number
    assert history.best(rounds(30, 27, 24, 21, 18)).number < 4


def test_an_unchecked_or_deleted_round_is_not_best():
    first, second = rounds(20, 28)
    unchecked = replace(second, report=replace(second.report, checks=[]))
    deleted = replace(second, deleted=True)
    assert history.best([first, unchecked]) == history.best([first, deleted]) == first
    assert history.best([unchecked]) is None and "not checked" in unchecked.sentence
    assert list(gain_figure([first, deleted], "blue").data[0].x) == [0, 40]


def test_it_says_when_two_rounds_have_gained_nothing():
    assert history.plateau(rounds(16)) is None
    assert history.plateau(rounds(20, 24, 24)) is None
    assert history.plateau(rounds(25, 16)) is None
    assert history.plateau(rounds(None, None, None)) is None
    assert "stopped helping: the last 80 moved the win rate by +0 points" in history.plateau(
        rounds(20, 24, 23, 24)
    )
    assert "not helped yet: 80 of them" in history.plateau(rounds(15, 16))
    assert "not helped yet: 120 of them" in history.plateau(rounds(16, 15, 14))


def test_gain_and_harm_are_plotted_against_votes_from_the_starting_model():
    (gain,), (harm,) = (draw(rounds(20, 24), "blue").data for draw in (gain_figure, harm_figure))
    assert (list(gain.x), list(gain.y)) == ([0, 40, 80], [0.5, 0.625, 0.75])
    assert (list(harm.x), list(harm.y)) == ([0, 40, 80], [0, 0.5, 0.5])
