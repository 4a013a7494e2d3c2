"""The scorer that checks a final answer against a prompt's reference column: 1 if right, 0 if not.

An answer gets one guess. A reward for holding the reference anywhere would teach a model to list them all.
"""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal

from lab.errors import LabError
from lab.scoring.scorer import missing_column
from lab.types import Answer, Columns, Conversation, Progress, no_progress

USUAL_COLUMNS = ("answer", "reference", "reference_answer", "ground_truth", "solution", "expected", "target")

_Place = Literal["whole", "start", "end"]
_MARKS: list[tuple[re.Pattern[str], _Place]] = [
    (re.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}"), "whole"),
    (re.compile(r"<answer>(.*?)</answer>", re.DOTALL), "whole"),
    (re.compile(r"####(.+)\s*\Z"), "whole"),  # GSM8K's last line. Higher up, it is a Markdown heading.
    (re.compile(r"\banswer(?: is\b|\**:)[\s:*]*(.+)"), "start"),
]
_LATEX = [
    (re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}"), r"\1/\2"),
    (re.compile(r"\\text(?:bf)?\{([^{}]*)\}"), r"\1"),
    (re.compile(r"\\(?:left|right|[$%,! ()\[\]])"), ""),
]
_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+|/\d+)?|(?<![\w.])\.\d+)")
_TOKEN = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+|[^\s*$`\"“”]")
"""A word or a symbol. Chinese and Japanese have no spaces, so each of their characters is a word."""
_AROUND = " \t\n.,;:!?。'()*$`\"“”"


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
    return next((name for usual in USUAL_COLUMNS for name in sorted(names) if name.lower() == usual), None)


def is_right(text: str, reference: str) -> bool:
    """Numbers are compared by value, and text by its words, whatever their case."""
    (given, place), wanted = _final(text), _final(reference)[0].strip(_AROUND.replace(".", "")).rstrip(".")
    if _NUMBER.fullmatch(wanted):
        numbers = _NUMBER.findall(given)
        if not numbers or (place == "whole" and (len(numbers) > 1 or "\\" in given)):
            return False
        return _value(numbers[-1 if place == "end" else 0]) == _value(wanted)
    words, right = (_TOKEN.findall(part.strip(_AROUND) or part) for part in (given, wanted or reference))
    return right == {"whole": words, "start": words[: len(right)], "end": words[-len(right) :]}[place]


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


def _final(text: str) -> tuple[str, _Place]:
    """What is marked as the final answer, or else all of the text; and where in that to look."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\N{MINUS SIGN}", "-")
    text = text.rpartition("</think>")[2]
    for pattern, plain in _LATEX:
        text = pattern.sub(plain, text)
    return next(
        ((found[-1], place) for mark, place in _MARKS if (found := mark.findall(text))), (text, "end")
    )


def _value(number: str) -> Decimal:
    above, _, below = number.replace(",", "").partition("/")
    return Decimal(above) / (Decimal(below) or Decimal("nan")) if below else Decimal(above)
