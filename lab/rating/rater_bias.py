"""Each rater's pace, position bias and length bias."""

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


@dataclass(frozen=True)
class _VoteShares:
    """One vote's share of pairs that went each way. The pairs of a ranking are not independent."""

    left: float | None
    longer: float | None
    ties: float | None
    seconds: float | None


def rater_bias(db: Database, dataset: str) -> list[RaterBias]:
    """People first, by name, then scorers."""
    by_vote: dict[Rater, list[_VoteShares]] = defaultdict(list)
    for thread in votes.threads(db, datasets.get(db, dataset).id):
        for vote in thread.votes:
            by_vote[Rater(vote.kind, vote.rater)].append(_shares(thread, vote))
    return [_summary(rater, by_vote[rater]) for rater in sorted(by_vote)]


def _shares(thread: Thread, vote: Vote) -> _VoteShares:
    left, longer, ties = [], [], []
    for first, second, side in compared(vote):
        ties.append(side == "tie")
        extra = len(thread.responses[first].text) - len(thread.responses[second].text)
        if side != "tie" and vote.shown:
            left.append(side == "first")
        if side != "tie" and extra:
            longer.append((side == "first") == (extra > 0))
    return _VoteShares(_mean(left), _mean(longer), _mean(ties), vote.seconds)


def _summary(rater: Rater, by_vote: Sequence[_VoteShares]) -> RaterBias:
    seconds = [shares.seconds for shares in by_vote if shares.seconds is not None]
    return RaterBias(
        rater.name,
        rater.kind,
        len(by_vote),
        left=_share([shares.left for shares in by_vote if shares.left is not None]),
        longer=_share([shares.longer for shares in by_vote if shares.longer is not None]),
        ties=_mean([shares.ties for shares in by_vote if shares.ties is not None]),
        seconds=median(seconds) if seconds else None,
    )


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _share(by_vote: Sequence[float]) -> Estimate | None:
    """With the score interval of Wilson (1927), counting each vote as one trial."""
    if not by_vote:
        return None
    interval = binomtest(round(sum(by_vote)), len(by_vote)).proportion_ci(method="wilson")
    return Estimate(fmean(by_vote), float(interval.low), float(interval.high))
