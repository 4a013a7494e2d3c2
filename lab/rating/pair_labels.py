"""Votes taken apart into what each rater thinks of each pair, which is the unit of every statistic."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import Literal, NamedTuple

from lab.types import Prompt, RaterKind, Response, Thread, Vote, digest

Side = Literal["first", "second", "tie"]


class Rater(NamedTuple):
    kind: RaterKind
    name: str

    def __str__(self) -> str:
        return self.name if self.kind == "person" else f"{self.name} (scorer)"


@dataclass(frozen=True)
class JudgedPair:
    """Two responses, in the order that their first rater saw, and each rater's label."""

    prompt: Prompt
    first: Response
    second: Response
    sides: dict[Rater, Side] = field(default_factory=dict)
    notes: dict[Rater, str] = field(default_factory=dict)

    @property
    def people(self) -> dict[Rater, Side]:
        return {rater: side for rater, side in self.sides.items() if rater.kind == "person"}


def compared(vote: Vote) -> Iterator[tuple[int, int, Side]]:
    """Each pair that the rater was asked about, in the order shown, and which of the two won."""
    tier = {response: rank for rank, tied in enumerate(vote.ranking) for response in tied}
    shown = [response for response in dict.fromkeys(vote.shown) if response in tier]
    # An imported winner is always stored first. In that order, kappa would see a rater who never varies.
    for first, second in combinations(shown or sorted(tier, key=digest), 2):
        if tier[first] != tier[second]:
            yield first, second, "first" if tier[first] < tier[second] else "second"
        elif not vote.edited:
            yield first, second, "tie"


def judged_pairs(thread: Thread) -> list[JudgedPair]:
    """A file can hold a pair twice, as in both orders. Raters' second votes on it then form a second unit."""
    pairs: dict[tuple[frozenset[int], int], JudgedPair] = {}
    times: Counter[tuple[Rater, frozenset[int]]] = Counter()
    for vote in thread.votes:
        rater = Rater(vote.kind, vote.rater)
        for first, second, side in compared(vote):
            both = frozenset((first, second))
            times[rater, both] += 1
            pair = pairs.setdefault(
                (both, times[rater, both]),
                JudgedPair(thread.prompt, thread.responses[first], thread.responses[second]),
            )
            if side != "tie" and pair.first.id != first:
                side = "second" if side == "first" else "first"
            pair.sides[rater] = side
            if vote.note:
                pair.notes[rater] = vote.note
    return list(pairs.values())
