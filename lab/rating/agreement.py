"""How far raters agree. The unit is a pair of responses; the categories are first, second and tie."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

from lab.rating.pair_labels import JudgedPair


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


def opposition(pair: JudgedPair) -> tuple[float, float, int]:
    """Highest where people are the most evenly and directly opposed."""
    counts = Counter(pair.people.values())
    total = counts.total()
    return min(counts["first"], counts["second"]) / total, 1 - max(counts.values()) / total, total


def cohen_kappa(answers: Iterable[tuple[Hashable, Hashable]]) -> float | None:
    """Agreement beyond chance, given each rater's marginals. `answers` may be a `Counter`.

    Cohen (1960), "A Coefficient of Agreement for Nominal Scales".
    """
    table = Counter(answers)
    size = table.total()
    by_chance = sum(m * n for (one, _), m in table.items() for (_, other), n in table.items() if one == other)
    observed = size * sum(n for (one, other), n in table.items() if one == other)
    return (observed - by_chance) / (size**2 - by_chance) if by_chance < size**2 else None


def krippendorff_alpha(units: Mapping[tuple[str, ...], int]) -> float | None:
    """Alpha for nominal data: Krippendorff (2011), "Computing Krippendorff's Alpha-Reliability".

    A unit holds the labels of the two or more raters who judged it, and is given with how often it occurs.
    """
    totals: Counter[Hashable] = Counter()
    observed = 0.0
    for unit, times in units.items():
        totals.update({label: times * unit.count(label) for label in unit})
        observed += times * _disagreement(Counter(unit))
    return 1 - observed / _disagreement(totals) if len(totals) > 1 else None


def _disagreement(counts: Counter[Hashable]) -> float:
    size = counts.total()
    return (size**2 - sum(count**2 for count in counts.values())) / (size - 1)
