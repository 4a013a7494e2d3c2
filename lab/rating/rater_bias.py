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

_Outcomes = tuple[list[bool], list[bool], list[bool]]
"""Among a vote's pairs: whether the left won, whether the longer won, and whether it was a tie."""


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


def rater_bias(db: Database, dataset: str) -> list[RaterBias]:
    """People first, by name, then scorers."""
    cast: dict[Rater, list[tuple[_Outcomes, float | None]]] = defaultdict(list)
    for thread in votes.threads(db, datasets.get(db, dataset).id):
        for vote in thread.votes:
            cast[Rater(vote.kind, vote.rater)].append((_outcomes(thread, vote), vote.seconds))
    return [_summary(rater, cast[rater]) for rater in sorted(cast)]


def _outcomes(thread: Thread, vote: Vote) -> _Outcomes:
    left, longer, ties = [], [], []
    for first, second, side in compared(vote):
        ties.append(side == "tie")
        extra = len(thread.responses[first].text) - len(thread.responses[second].text)
        if side != "tie" and vote.shown:
            left.append(side == "first")
        if side != "tie" and extra:
            longer.append((side == "first") == (extra > 0))
    return left, longer, ties


def _summary(rater: Rater, cast: Sequence[tuple[_Outcomes, float | None]]) -> RaterBias:
    """Each vote counts once, since the pairs of a ranking are not independent."""
    by_vote = zip(*(outcomes for outcomes, _ in cast), strict=True)
    left, longer, ties = ([fmean(pairs) for pairs in column if pairs] for column in by_vote)
    seconds = [taken for _, taken in cast if taken is not None]
    tied, pace = fmean(ties) if ties else None, median(seconds) if seconds else None
    return RaterBias(rater.name, rater.kind, len(cast), _share(left), _share(longer), tied, pace)


def _share(by_vote: Sequence[float]) -> Estimate | None:
    """With the score interval of Wilson (1927), counting each vote as one trial."""
    if not by_vote:
        return None
    interval = binomtest(round(sum(by_vote)), len(by_vote)).proportion_ci(method="wilson")
    return Estimate(fmean(by_vote), float(interval.low), float(interval.high))
