"""How two models' answers fare on a team's criteria, for verdicts and for rounds' reports."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lab.analysis.verdicts.intervals import clustered
from lab.openings import conversation_numbers
from lab.scoring.criteria import describe
from lab.store.comparisons import PromptAnswers
from lab.store.criteria import Measured
from lab.types import Answer, Conversation, Criterion, as_question

COLUMNS = ("Criterion", "Before", "After", "95% interval", "Must", "Result")
SHOWN = 20
"""How many of a criterion's failing answers a page lists."""
_MOST_WITHOUT_OPINION = 0.25
_UNCOUNTED = (
    "Its question was not asked, since the helper had not been shown to agree with people on it. "
    "Once it has, compare again."
)


@dataclass(frozen=True)
class Failure:
    prompt: str
    answer: str


@dataclass(frozen=True)
class PassRate:
    """Of the `answers` on which a criterion has an opinion. With none, the figures are None."""

    rate: float | None = None
    low: float | None = None
    high: float | None = None
    answers: int = 0

    @classmethod
    def of(cls, passes: np.ndarray, units: Sequence[int]) -> "PassRate":
        """`units` are the prompts' `conversation_numbers`."""
        if not (judged := np.flatnonzero(~np.isnan(passes)).tolist()):
            return cls()
        estimate = clustered(passes[judged], [units[at] for at in judged])
        return cls(float(passes[judged].mean()), estimate.low, estimate.high, len(judged))


@dataclass(frozen=True)
class CriterionResult:
    name: str
    rule: str
    must: float | None
    before: float | None = None
    after: float | None = None
    low: float | None = None
    """With `high`, the 95% interval of `after`."""
    high: float | None = None
    answers: int = 0
    """How many `after` is a share of."""
    passed: bool | None = None
    """False if it is below its `must`. None if that is not known, and `note` then says why."""
    note: str = ""
    failing: Sequence[Failure] = ()

    @property
    def count(self) -> str:
        return f"{self.answers - len(self.failing)} of {self.answers}"

    @property
    def figures(self) -> tuple[str, ...]:
        """Its cells under `COLUMNS`."""
        outcome = {True: "met" if self.must else "", False: "NOT MET", None: "not known"}[self.passed]
        rates = percent(self.before), percent(self.after), interval(self.low, self.high)
        return self.name, *rates, least(self.must), outcome


def results(
    records: Sequence[Criterion],
    prompts: Sequence[Conversation],
    answers_after: Sequence[Answer],
    passes_before: np.ndarray,
    passes_after: np.ndarray,
) -> list[CriterionResult]:
    """The passes are [answers, criteria], as `Criteria.passes` gives them."""
    in_text, found = sum(not answer.only_calls for answer in answers_after), []
    units = conversation_numbers(prompts)
    for criterion, before, after in zip(records, passes_before.T, passes_after.T, strict=True):
        measured = PassRate.of(after, units)
        silent = in_text - measured.answers
        found.append(
            CriterionResult(
                name=criterion.name,
                rule=describe(criterion),
                must=criterion.must,
                before=PassRate.of(before, units).rate,
                after=measured.rate,
                low=measured.low,
                high=measured.high,
                answers=measured.answers,
                passed=_passed(criterion, measured, in_text),
                note=f"It has no opinion on {silent} of {in_text} answers." if silent else "",
                failing=failures(prompts, answers_after, after),
            )
        )
    return found


def of_comparison(
    measured: Measured, answered: Sequence[PromptAnswers], after: int, before: int
) -> list[CriterionResult]:
    """For the entrants with these indices."""
    found = [
        CriterionResult(one.name, describe(one), one.must, note=_UNCOUNTED) for one in measured.uncounted
    ]
    if not (answered := [shown for shown in answered if shown.prompt.id in measured.passes]):
        return found
    passes = np.array([measured.passes[shown.prompt.id] for shown in answered])
    prompts, answers = [s.prompt.messages for s in answered], [s.answers[after] for s in answered]
    return results(measured.counted, prompts, answers, passes[:, before], passes[:, after]) + found


def footnote(models: Sequence[str]) -> str:
    return (
        f"Each rate is the share of test answers that pass. Before is {models[1]}, and after is {models[0]}."
    )


def failures(prompts: Sequence[Conversation], answers: Sequence[Answer], passes: np.ndarray) -> list[Failure]:
    return [
        Failure(as_question(prompts[row]), answers[row].spelled)
        for row in np.flatnonzero(passes == 0).tolist()
    ]


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.0%}"


def least(must: float | None) -> str:
    return f"{100 * must:g}%" if must else ""


def interval(low: float | None, high: float | None) -> str:
    return "–" if low is None else f"{percent(low)} to {percent(high)}"


def _passed(criterion: Criterion, measured: PassRate, answers: int) -> bool | None:
    if measured.rate is None:
        return None
    if not criterion.must:
        return True
    if measured.rate < criterion.must:
        return False
    return None if answers - measured.answers > _MOST_WITHOUT_OPINION * answers else True
