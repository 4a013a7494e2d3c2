"""The rows that a layout is worked out from: the first ones, and each later one that shows something new."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from lab.data.rows import MAX_ROW_CHARACTERS, SAMPLE_ROWS, BadRow, Row, measure

_MOST_CHARACTERS = 4 * MAX_ROW_CHARACTERS
_MOST_VALUES = 16
"""A column with more different values than this holds no codes."""


class Sample:
    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._characters = 0
        self._seen: dict[str, set[Any]] = defaultdict(set)

    @property
    def has_first_rows(self) -> bool:
        return len(self.rows) >= SAMPLE_ROWS or self._characters > _MOST_CHARACTERS

    def offer(self, row: Row) -> None:
        """Feedback is sparse, so its column, or its first bad mark, may come far down."""
        if (
            isinstance(row.value, BadRow)
            or len(self.rows) >= 4 * SAMPLE_ROWS
            or self._characters > 2 * _MOST_CHARACTERS
        ):
            return
        new = [
            (path, mark)
            for path, mark in _marks(row.value)
            if mark not in self._seen[path] and len(self._seen[path]) < _MOST_VALUES
        ]
        for path, mark in new:
            self._seen[path].add(mark)
        if new or not self.has_first_rows:
            self.rows.append(row)
            self._characters += measure(row.value)


def _marks(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each column and field, with its value if that is short, and otherwise its type."""
    if isinstance(value, dict) and path.count(".") < 3:
        for name, cell in value.items():
            yield from _marks(cell, f"{path}.{name}")
    elif isinstance(value, list):
        yield path, min(len(value), 2)
    else:
        yield path, text if len(text := str(value)) <= 16 else type(value)
