"""Does the helper answer a criterion's question as people do? Until it does, the question does not count.

The helper is asked about a random sample of train answers, and people label as many of its passes as of
its fails. So a helper that always gives one verdict never gets as far as being labelled.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lab.inference.references import ModelRef
from lab.progress import counted
from lab.store import criteria
from lab.store.database import Database
from lab.types import digest

SAMPLE = 20
_FEWEST_OF_A_VERDICT = 5
_LEAST_KAPPA = 0.6  # Where "substantial" begins (Landis and Koch 1977).


@dataclass(frozen=True)
class HelperAgreement:
    counts: bool
    sentence: str
    labelled: int = 0
    agreed: int = 0
    needed: int = 0
    """How many more answers are waiting for a label."""
    kappa: float | None = None


@dataclass(frozen=True)
class Trial:
    """One question, as the helper and people have answered it. Both are by response id."""

    opinions: Mapping[int, float]
    labels: Mapping[int, float]
    """The share of its raters who say yes. An answer on which they are evenly split is left out."""
    has_helper: bool = True

    @classmethod
    def read(cls, db: Database, dataset_id: int, question: str, helper: ModelRef | None) -> "Trial":
        opinions = criteria.opinions(db, dataset_id, question, helper.identity) if helper else {}
        return cls(opinions, criteria.labels(db, dataset_id, question), bool(helper))

    @property
    def is_balanced(self) -> bool:
        """Whether the helper has given enough of each verdict to fill half of the sample."""
        return self._is_labelled or all(len(self._given(verdict)) >= SAMPLE // 2 for verdict in (0, 1))

    def to_label(self, rater: str = "") -> list[int]:
        """In an order that hides the helper's verdicts, and keeps two raters off the same answer."""
        rarer, commoner = sorted(map(self._given, (0, 1)), key=len)
        if self._is_labelled or len(rarer) < _FEWEST_OF_A_VERDICT or len(rarer) + len(commoner) < SAMPLE:
            return []
        from_rarer = min(len(rarer), SAMPLE // 2)
        sample = rarer[:from_rarer] + commoner[: SAMPLE - from_rarer]
        return sorted((id for id in sample if id not in self.labels), key=lambda id: digest(rater, id))

    def agreement(self) -> HelperAgreement:
        table = self._table
        labelled, agreed = int(table.sum()), int(table.trace())
        if not self._is_labelled:
            needed = len(self.to_label())
            return HelperAgreement(
                False, f"It does not count yet: {self._lacking(needed)}.", labelled, agreed, needed
            )
        kappa = self._kappa()
        figures = f"The helper agrees with people on {agreed} of {labelled} answers (kappa {kappa:z.2f})"
        if kappa >= _LEAST_KAPPA:
            return HelperAgreement(True, f"{figures}, so it counts.", labelled, agreed, 0, kappa)
        advice = f"It takes {_LEAST_KAPPA} to count. Reword the question, or choose a stronger helper."
        return HelperAgreement(False, f"{figures}. {advice}", labelled, agreed, 0, kappa)

    def _given(self, verdict: int) -> list[int]:
        """The answers that the helper gave this verdict, with the labelled ones first."""
        ids = (id for id, said in self.opinions.items() if said == verdict and self.labels.get(id) != 0.5)
        return sorted(ids, key=lambda id: id not in self.labels)

    @property
    def _table(self) -> np.ndarray:
        """Counts of labelled answers: [the helper's verdict, people's]."""
        people = [[self.labels[id] > 0.5 for id in self._given(v) if id in self.labels] for v in (0, 1)]
        return np.array([[said.count(False), said.count(True)] for said in people])

    @property
    def _is_labelled(self) -> bool:
        by_verdict = self._table.sum(axis=1)
        return bool(by_verdict.sum() >= SAMPLE and by_verdict.min() >= _FEWEST_OF_A_VERDICT)

    def _kappa(self) -> float:
        """Cohen's, with each verdict weighted back to its share of all that the helper was asked about.

        Unweighted, a helper that seldom says no could miss most of the failures and still agree.
        """
        table, shares = self._table, np.array([len(self._given(verdict)) for verdict in (0, 1)])
        joint = table / table.sum(axis=1, keepdims=True) * (shares / shares.sum())[:, None]
        chance = joint.sum(axis=0) @ joint.sum(axis=1)
        return round(float((joint.trace() - chance) / (1 - chance)), 2)

    def _lacking(self, needed: int) -> str:
        if not self.has_helper:
            return "the dataset has no helper model to ask"
        if needed:
            return f"people have {counted(needed, 'more answer')} to label"
        if not self.opinions:
            return "the helper has not been tried on any train answers"
        return (
            f"the helper said yes to {len(self._given(1))} train answers and no to {len(self._given(0))}. "
            f"Testing it takes {SAMPLE}, with {_FEWEST_OF_A_VERDICT} of each. Add answers, or choose a "
            "stronger helper"
        )
