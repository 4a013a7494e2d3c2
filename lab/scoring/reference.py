"""The scorer that checks a final answer against a prompt's reference column: 1 if right, 0 if not."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any

from lab.errors import LabError
from lab.scoring.final_answer import is_right
from lab.scoring.scorer import Sample, Scorer, missing_column
from lab.types import Progress

USUAL_COLUMNS = (
    *("answer", "final_answer", "correct_answer", "short_answer", "expected_answer", "gold_answer"),
    *("reference", "reference_answer", "ground_truth", "expected", "target"),
    "solution",  # Last, since it often holds the working too.
)


class ReferenceScorer(Scorer):
    def __init__(self, name: str, column: str = "") -> None:
        super().__init__(name)
        self._column = column

    def _score(self, samples: Sequence[Sample], progress: Progress) -> list[float]:
        column = self._column or reference_column(self._expected) or ""
        accepted = [_accepted(column, _cell(sample.columns, column)) for sample in samples]
        return [
            float(answer.ended and any(is_right(answer.text, one) for one in some)) if some else math.nan
            for (_, answer, _), some in zip(samples, accepted, strict=True)
        ]

    def _require(self, columns: Collection[str]) -> None:
        if self._column and not {self._column, self._column.partition(".")[0]}.intersection(columns):
            raise missing_column(self.name, f'the column "{self._column}"', columns)
        if not (self._column or reference_column(columns)):
            wanted = 'a column with the right answer, called "answer" or named as in reference:COLUMN'
            raise missing_column(self.name, wanted, columns)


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
