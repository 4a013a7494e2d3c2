"""A prompt's extra columns: those that no role reads, less those that describe an answer or a vote."""

import math
import re
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from lab.data.layouts import doubts, nested, values
from lab.data.layouts.columns import Columns, Record, listing
from lab.data.rows import Number, column_key

_REFERENCE = "answer"
"""Kept even where it is a demonstration, since reward functions check against it."""
_OF_AN_ANSWER = re.compile(
    r"(?<![a-z])(chosen|rejected|responses?|completions?|models?|generator|scores?|ratings?|annotat\w+|winner"
    r"|preference|feedback|rater)(?![a-z])|_[ab]$"
    r"|^(lead_time|timestamp|created(_at)?|updated(_at)?|usage|latency\w*|finish_reason|status|rank)$"
)
_ROW_NUMBERS = {"unnamed:_0", "column_1", "_index_level_0_"}
_COPIES = {"prompt", "text"}
"""Beside a conversation or an answer, these hold it once more."""
_FIELDS_OF_A_TASK = ("data", "fields", "inputs")


class Extras:
    def __init__(
        self, columns: Columns, sample: Sequence[Record], *, answers: bool, only_fields: bool
    ) -> None:
        """`answers` says whether the rows hold any. With `only_fields`, the rest of a row is a tool's own."""
        self._columns, self._only_fields = columns, only_fields
        self._screened = answers and (columns.has("winner") or not columns.own)
        spare = nested.outermost(columns.spare())
        self._left = set(_ROW_NUMBERS)
        if self._screened:
            self._left.update(_COPIES, doubts.varying(spare, columns.keys(["prompt"]), sample))
            self._left.update(key for key in spare if any(values.is_chat(row.get(key)) for row in sample))
        task = nested.parent(columns.key("prompt"))
        fields = [key for key in spare if task in _FIELDS_OF_A_TASK and nested.parent(key) == task]
        asked = columns.keys(["keep"])
        self._fields = {
            key: _json_value(nested.last(columns.spelled(key)))
            for key in (*asked, *filter(self._suits, fields))
            if "." in key and nested.parent(key) in columns.names
        }
        self._asked = {*asked, *([_REFERENCE] if columns.key("response") == _REFERENCE else [])}
        self._taken = columns.keys(columns.roles)
        self._names: dict[Any, str] = {}
        """For each column met so far, the name that it is kept under, or nothing."""
        self._kept: dict[str, str] = {}

    def of(self, row: Any) -> dict[str, Any]:
        """The row's extra columns, named as the file spells them."""
        if not isinstance(row, dict):
            return {}
        cells = {self._name(name): cell for name, cell in row.items()}
        cells |= {name: nested.lookup(row, key) for key, name in self._fields.items()}
        kept = {n: _json_value(c) for n, c in cells.items() if n and (c == [] or not values.is_blank(c))}
        self._kept.update((column_key(name), name) for name in kept)
        return kept

    def sentences(self) -> list[str]:
        columns, shown = self._columns, {*self._kept, *self._fields}
        unused = {key: columns.spelled(key) for key in nested.outermost(columns.without("ignore").spare())}
        late = {column_key(name): str(name) for name in self._names}
        unused |= {
            key: name for key, name in late.items() if key not in columns.names and self._is_spare(key)
        }
        listed = {
            "Columns kept with each prompt": list(self._kept.values()),
            "Columns not used": [name for key, name in unused.items() if key not in shown],
        }
        return [f"{what}: {listing(names)}." for what, names in listed.items() if names]

    def _name(self, name: Any) -> str:
        if name not in self._names:
            key = column_key(name)
            keep = key in self._asked or (not self._only_fields and self._is_spare(key) and self._suits(key))
            self._names[name] = _json_value(str(name).strip()) if keep else ""
        return self._names[name]

    def _is_spare(self, key: str) -> bool:
        return not any(nested.overlap(key, other) for other in self._taken)

    def _suits(self, key: str) -> bool:
        of_an_answer = self._screened and key != "reward_model" and _OF_AN_ANSWER.search(key)
        return key not in self._left and not of_an_answer


def _json_value(value: Any) -> Any:
    if isinstance(value, Number):
        value = int(value) if value.lstrip("-").isdigit() and len(value) < 100 else float(value)
    if isinstance(value, dict):
        return {_json_value(str(key)): _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, date):
        return value.isoformat()
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()
