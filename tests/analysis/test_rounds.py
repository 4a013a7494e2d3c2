"""Which round is best, and when more votes have stopped helping."""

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


def test_it_says_when_two_rounds_have_gained_nothing():
    assert history.plateau(rounds(16)) is None
    assert history.plateau(rounds(20, 24, 24)) is None
    assert history.plateau(rounds(25, 16)) is None
    assert history.plateau(rounds(None, None, None)) is None
    assert "stopped helping: the last 80 moved the win rate by +0 points" in history.plateau(
        rounds(20, 24, 23, 24)
    )
    assert "not helped yet: 80 of them" in history.plateau(rounds(15, 16))


def test_gain_and_harm_are_plotted_against_votes_from_the_starting_model():
    (gain,), (harm,) = (draw(rounds(20, 24), "blue").data for draw in (gain_figure, harm_figure))
    assert (list(gain.x), list(gain.y)) == ([0, 40, 80], [0.5, 0.625, 0.75])
    assert (list(harm.x), list(harm.y)) == ([0, 40, 80], [0, 0.5, 0.5])
