"""A prompt's extra columns: those that no role reads, less those that describe an answer or a vote."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from lab.data.layouts import values
from lab.data.layouts.columns import Columns, Record
from lab.data.rows import Number, column_key

_REFERENCE = "answer"
"""Kept even where it is a demonstration, since reward functions check against it."""
_OF_AN_ANSWER = re.compile(
    r"(^|_)(chosen|rejected|responses?|completions?|models?|generator|scores?|ratings?|annotat\w+|winner)($|_)"
    r"|_[ab]$|^(lead_time|timestamp|created(_at)?|updated(_at)?|usage|latency\w*|finish_reason)$"
)
_ROW_NUMBERS = ("column_1", "unnamed:_0", "__index_level_0__", "_index_level_0_")


def left_out(columns: Columns, used: Collection[str], sample: Sequence[Record], answers: bool) -> set[str]:
    """The keys of the columns that are not kept. `answers` says whether the rows hold any."""
    left = {*used, *_ROW_NUMBERS} - ({_REFERENCE} if columns.key("response") == _REFERENCE else set())
    if answers:
        spare = [key for key in columns.names if key not in left and key != _REFERENCE]
        left.update(_varying(spare, columns, sample))
        left.update(key for key in spare if key != "reward_model" and _OF_AN_ANSWER.search(key))
        left.update(key for key in spare if any(values.is_chat(row.get(key)) for row in sample))
    return left


def of(row: Any, left: Collection[str]) -> dict[str, Any]:
    """The row's extra columns, named as the file spells them."""
    if not isinstance(row, dict):
        return {}
    return {
        _json_value(name).strip(): _json_value(cell)
        for name, cell in ((str(name), cell) for name, cell in row.items() if column_key(name) not in left)
        if isinstance(cell, list) or not values.is_blank(cell)
    }


def _varying(keys: Sequence[str], columns: Columns, sample: Sequence[Record]) -> list[str]:
    """The columns that mostly differ between the rows of one prompt."""
    by_prompt = defaultdict(list)
    for row in sample if keys and columns.has("prompt") else ():
        by_prompt[repr([row.get(key) for key in columns.roles["prompt"]])].append(row)
    repeated = [rows for rows in by_prompt.values() if len(rows) > 1]
    return [
        key
        for key in keys
        if sum(len({repr(row.get(key)) for row in rows}) > 1 for rows in repeated) * 2 > len(repeated)
    ]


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
