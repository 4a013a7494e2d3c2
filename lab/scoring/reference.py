"""The scorer that checks a final answer against a prompt's reference column: 1 if right, 0 if not."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any

from lab.errors import LabError
from lab.scoring.final_answer import is_right
from lab.scoring.scorer import missing_column
from lab.types import Answer, Columns, Conversation, Progress, no_progress

USUAL_COLUMNS = (
    *("answer", "final_answer", "correct_answer", "short_answer", "expected_answer", "gold_answer"),
    *("reference", "reference_answer", "ground_truth", "expected", "target"),
    "solution",  # Last, since it often holds the working too.
)


class ReferenceScorer:
    def __init__(self, name: str, column: str = "") -> None:
        self.name, self._column = name, column
        self._expected: Collection[str] = ()

    def expect_columns(self, names: Collection[str]) -> list[str]:
        self._column_among(names)
        self._expected = names
        return []

    def score(
        self,
        prompts: Sequence[Conversation],
        answers: Sequence[Answer],
        progress: Progress = no_progress,
        columns: Sequence[Columns] = (),
    ) -> list[float]:
        if not answers:
            return []
        column = self._column_among({*self._expected}.union(*columns))
        accepted = [_accepted(column, _cell(own, column)) for own in columns or [{}] * len(answers)]
        return [
            float(answer.ended and any(is_right(answer.text, one) for one in some)) if some else math.nan
            for answer, some in zip(answers, accepted, strict=True)
        ]

    def _column_among(self, names: Collection[str]) -> str:
        if self._column and not {self._column, self._column.partition(".")[0]}.intersection(names):
            raise missing_column(self.name, f'the column "{self._column}"', names)
        if column := self._column or reference_column(names):
            return column
        wanted = 'a column with the right answer, called "answer" or named as in reference:COLUMN'
        raise missing_column(self.name, wanted, names)


def reference_column(names: Collection[str]) -> str | None:
    """The column that holds the right answer, going by its name."""
    spelled = {re.sub(r"[\W_]", "", name.lower()): name for name in sorted(names, reverse=True)}
    return next(filter(None, (spelled.get(usual.replace("_", "")) for usual in USUAL_COLUMNS)), None)


def _cell(columns: Any, path: str) -> Any:
    """A column's value, or with dots, a field inside it."""
    if not isinstance(columns, Mapping):
        return None
    name, dot, rest = path.partition(".")
    return _cell(columns.get(name), rest) if dot and path not in columns else columns.get(path)


def _accepted(column: str, value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if any(isinstance(one, list | dict) for one in values):
        raise LabError(
            f'The column "{column}" has {value!r:.200}. It must hold text, a number or a list of them. '
            f"Name a field inside it, as in reference:{column}.FIELD, or write a reward function."
        )
    texts = (
        f"{Decimal(str(one)):f}" if isinstance(one, float) else str(one) for one in values if one is not None
    )
    return [text for text in texts if text.strip()]
