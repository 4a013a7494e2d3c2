"""How far raters agree. The unit is a pair of responses; the categories are first, second and tie."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from lab.rating.pair_labels import JudgedPair, Rater, Side, judged_pairs
from lab.store import datasets, votes
from lab.store.database import Database


@dataclass(frozen=True)
class RaterPair:
    raters: tuple[str, str]
    """Their names. A scorer's ends in " (scorer)"."""
    kappa: float | None
    """Cohen's kappa. None when both only ever gave one and the same answer."""
    shared: int
    """The pairs of responses that both judged."""
    agreed: int


@dataclass(frozen=True)
class Agreement:
    alpha: float | None
    """Krippendorff's alpha among people. None until two have judged the same pairs in varied ways."""
    pairs: list[RaterPair]
    shared: int
    """The pairs of responses that two or more people judged."""

    @property
    def sentence(self) -> str:
        if not self.shared:
            return (
                "No pair has been judged by two people yet. Raise the dataset's overlap to measure agreement."
            )
        if self.alpha is None:
            return (
                f"Every vote on the {self.shared:,} shared pairs is the same, so chance cannot be ruled out."
            )
        # For reliable and for tentative conclusions, from Krippendorff (2004), "Content Analysis".
        level = "well" if self.alpha >= 0.8 else "fairly well" if self.alpha >= 0.667 else "poorly"
        advice = " Read the disputed pairs and sharpen the guidelines." if level == "poorly" else ""
        return f"People agree {level}: alpha is {self.alpha:.2f} on {self.shared:,} shared pairs.{advice}"


def agreement(db: Database, dataset: str) -> Agreement:
    units: list[list[Side]] = []
    shared: dict[tuple[Rater, Rater], list[tuple[Side, Side]]] = defaultdict(list)
    for pair in _judged(db, dataset):
        if len(people := pair.people) > 1:
            units.append(list(people.values()))
        for one, other in combinations(sorted(pair.sides), 2):
            shared[one, other].append((pair.sides[one], pair.sides[other]))
    pairs = [
        RaterPair((str(one), str(other)), cohen_kappa(both), len(both), sum(a == b for a, b in both))
        for (one, other), both in sorted(shared.items())
    ]
    return Agreement(krippendorff_alpha(units), pairs, len(units))


def disputed(db: Database, dataset: str, limit: int = 20) -> list[JudgedPair]:
    """The pairs on which people differ, the most evenly and directly opposed first."""

    def opposition(pair: JudgedPair) -> tuple[float, float, int]:
        counts = Counter(pair.people.values())
        total = counts.total()
        return min(counts["first"], counts["second"]) / total, 1 - max(counts.values()) / total, total

    differing = (pair for pair in _judged(db, dataset) if len(set(pair.people.values())) > 1)
    return heapq.nlargest(limit, differing, key=opposition)


def cohen_kappa(answers: Sequence[tuple[Hashable, Hashable]]) -> float | None:
    """Agreement beyond chance, given each rater's marginals.

    Cohen (1960), "A Coefficient of Agreement for Nominal Scales".
    """
    ones, others = Counter(one for one, _ in answers), Counter(other for _, other in answers)
    by_chance = sum(count * others[answer] for answer, count in ones.items())
    observed = len(answers) * sum(one == other for one, other in answers)
    possible = len(answers) ** 2
    return (observed - by_chance) / (possible - by_chance) if by_chance < possible else None


def krippendorff_alpha(units: Iterable[Collection[Hashable]]) -> float | None:
    """Alpha for nominal data: Krippendorff (2011), "Computing Krippendorff's Alpha-Reliability".

    A unit holds the labels of whichever raters judged it.
    """
    totals: Counter[Hashable] = Counter()
    observed = 0.0
    for unit in units:
        if len(unit) > 1:
            totals.update(unit)
            observed += _disagreement(Counter(unit))
    return 1 - observed / _disagreement(totals) if len(totals) > 1 else None


def _disagreement(counts: Counter[Hashable]) -> float:
    size = counts.total()
    return (size**2 - sum(count**2 for count in counts.values())) / (size - 1)


def _judged(db: Database, dataset: str) -> Iterator[JudgedPair]:
    for thread in votes.threads(db, datasets.get(db, dataset).id):
        yield from judged_pairs(thread)
