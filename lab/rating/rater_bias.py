"""Each rater's pace, and their leaning towards a side or towards length."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from scipy.stats import binomtest

from lab.rating.pair_labels import Rater, compared
from lab.store import datasets, votes
from lab.store.database import Database
from lab.types import Estimate, RaterKind, Thread, Vote


@dataclass(frozen=True)
class Habits:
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


@dataclass(frozen=True)
class _Leaning:
    """One vote's share of pairs that went each way. The pairs of a ranking are not independent."""

    left: float | None
    longer: float | None
    ties: float | None
    seconds: float | None


def habits(db: Database, dataset: str) -> list[Habits]:
    """People first, by name, then scorers."""
    leanings: dict[Rater, list[_Leaning]] = defaultdict(list)
    for thread in votes.threads(db, datasets.get(db, dataset).id):
        for vote in thread.votes:
            leanings[Rater(vote.kind, vote.rater)].append(_leaning(thread, vote))
    return [_habits(rater, leanings[rater]) for rater in sorted(leanings)]


def _leaning(thread: Thread, vote: Vote) -> _Leaning:
    left, longer, ties = [], [], []
    for first, second, side in compared(vote):
        ties.append(side == "tie")
        extra = len(thread.responses[first].text) - len(thread.responses[second].text)
        if side != "tie" and vote.shown:
            left.append(side == "first")
        if side != "tie" and extra:
            longer.append((side == "first") == (extra > 0))
    return _Leaning(_mean(left), _mean(longer), _mean(ties), vote.seconds)


def _habits(rater: Rater, leanings: Sequence[_Leaning]) -> Habits:
    seconds = [leaning.seconds for leaning in leanings if leaning.seconds is not None]
    return Habits(
        rater.name,
        rater.kind,
        len(leanings),
        left=_share([leaning.left for leaning in leanings if leaning.left is not None]),
        longer=_share([leaning.longer for leaning in leanings if leaning.longer is not None]),
        ties=_mean([leaning.ties for leaning in leanings if leaning.ties is not None]),
        seconds=median(seconds) if seconds else None,
    )


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _share(by_vote: Sequence[float]) -> Estimate | None:
    if not by_vote:
        return None
    interval = binomtest(round(sum(by_vote)), len(by_vote)).proportion_ci(method="wilson")
    return Estimate(fmean(by_vote), float(interval.low), float(interval.high))
