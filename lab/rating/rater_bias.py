"""Each rater's pace, position bias and length bias."""

from bisect import bisect_left, insort
from collections import Counter
from dataclasses import dataclass
from statistics import fmean

from scipy.stats import binomtest

from lab.rating.pair_labels import Rater, compared
from lab.types import Estimate, RaterKind, Thread, Vote


@dataclass(frozen=True)
class RaterBias:
    rater: str
    kind: RaterKind
    votes: int
    left: Estimate | None
    """How often the response shown first won, ties apart. Sides are shuffled, so 0.5 is no bias."""
    longer: Estimate | None
    """How often the response with more characters won, ties apart."""
    ties: float | None
    """The share of their pairs that were tied."""
    seconds: float | None
    """The median time from seeing an item to voting."""


def shares_of(thread: Thread, vote: Vote) -> dict[str, float]:
    """Among a vote's pairs, the share that the left won, that the longer won, and that were ties.

    Each vote counts once, since the pairs of a ranking are not independent.
    """
    left, longer, ties = [], [], []
    for first, second, side in compared(vote):
        ties.append(side == "tie")
        extra = len(thread.responses[first].text) - len(thread.responses[second].text)
        if side != "tie" and vote.shown and not vote.edited:
            left.append(side == "first")
        if side != "tie" and extra:
            longer.append((side == "first") == (extra > 0))
    return {
        name: fmean(pairs) for name, pairs in {"left": left, "longer": longer, "ties": ties}.items() if pairs
    }


class RaterTotals:
    """One rater's votes, summed so that any of them can be taken out again."""

    def __init__(self) -> None:
        self.votes = 0
        self._shares: dict[str, Counter[float]] = {name: Counter() for name in ("left", "longer", "ties")}
        self._seconds: list[float] = []

    def add(self, shares: dict[str, float], seconds: float | None, sign: int) -> None:
        self.votes += sign
        for name, share in shares.items():
            self._shares[name][share] += sign
        if seconds is not None and sign > 0:
            insort(self._seconds, seconds)
        elif seconds is not None:
            del self._seconds[bisect_left(self._seconds, seconds)]

    def summary(self, rater: Rater) -> RaterBias:
        left, longer, ties = map(_share, self._shares.values())
        middle = len(self._seconds) // 2
        pace = (self._seconds[middle] + self._seconds[~middle]) / 2 if self._seconds else None
        return RaterBias(rater.name, rater.kind, self.votes, left, longer, ties.value if ties else None, pace)


def _share(by_vote: Counter[float]) -> Estimate | None:
    """With the score interval of Wilson (1927), counting each vote as one trial."""
    if not (trials := by_vote.total()):
        return None
    wins = sum(share * times for share, times in by_vote.items())
    interval = binomtest(round(wins), trials).proportion_ci(method="wilson")
    return Estimate(wins / trials, float(interval.low), float(interval.high))
