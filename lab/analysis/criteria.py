"""Where a dataset's criteria stand on its train answers, and which others are proposed."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from lab.analysis.verdicts.criteria import Failure, interval, least, percent
from lab.rating.questions import HelperAgreement
from lab.scoring.criteria import describe
from lab.types import Criterion

COLUMNS = ("Criterion", "Rule", "Pass rate", "95% interval", "Answers", "Must")
WHOSE = "the stored answers to its train prompts, not counting edits"


@dataclass(frozen=True)
class Standing:
    name: str
    rule: str
    must: float | None
    rate: float | None = None
    """None where it was not measured, or has no opinion."""
    low: float | None = None
    high: float | None = None
    answers: int = 0
    failing: Sequence[Failure] = ()
    """A few of them."""
    agreement: HelperAgreement | None = None
    """For a question."""

    @property
    def counts(self) -> bool:
        return not self.agreement or self.agreement.counts

    @property
    def figures(self) -> tuple[str, ...]:
        """Its cells under `COLUMNS`."""
        spread = interval(self.low, self.high)
        return self.name, self.rule, percent(self.rate), spread, f"{self.answers:,}", least(self.must)


@dataclass(frozen=True)
class Proposal:
    criterion: Criterion
    reason: str

    @property
    def rule(self) -> str:
        return describe(self.criterion)


@dataclass(frozen=True)
class CriteriaReport:
    dataset: str
    criteria: list[Standing]
    proposed: list[Proposal]
    notes: list[str]

    @property
    def sentence(self) -> str:
        if not self.criteria:
            return f"{self.dataset} has no criteria yet."
        return f"The criteria of {self.dataset}, on {WHOSE}."

    def to_dict(self) -> dict[str, Any]:
        """As `lab criteria --json` prints it. A proposal's `criterion` is as `configure` takes one."""
        return {
            "dataset": self.dataset,
            "criteria": [{**asdict(one), "counts": one.counts} for one in self.criteria],
            "proposed": [
                {
                    "name": p.criterion.name,
                    "criterion": p.criterion.as_dict(),
                    "rule": p.rule,
                    "reason": p.reason,
                }
                for p in self.proposed
            ],
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        rates = (f"{one.name}: {percent(one.rate)} pass. {one.rule}" for one in self.criteria)
        questions = (f"{one.name}: {one.agreement.sentence}" for one in self.criteria if one.agreement)
        proposed = (f'Proposed, "{p.criterion.name}": {p.rule} {p.reason}' for p in self.proposed)
        return "\n".join([self.sentence, *rates, *questions, *proposed, *self.notes])
