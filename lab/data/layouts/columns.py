"""Columns with their roles, and one row's cells by role."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from lab.data.cells import nested, values
from lab.data.cells.codes import Codes
from lab.data.layouts.options import TEXT_ROLES
from lab.data.layouts.survey import Survey
from lab.data.rows import Record, listing
from lab.data.shelf import Shelf


@dataclass
class Columns:
    survey: Survey
    roles: dict[str, list[str]]
    codes: Codes = field(default_factory=Codes)

    def key(self, role: str) -> str:
        return self.roles[role][0] if role in self.roles else ""

    def keys(self, *roles: str) -> list[str]:
        return [key for role in roles for key in self.roles.get(role, ())]

    def spelled(self, keys: Iterable[str]) -> list[str]:
        return [self.survey.names[key] for key in keys]

    def holds(self, role: str, test: Callable[[Any], object]) -> bool:
        return self.survey.mostly(self.key(role), test)

    def is_spare(self, key: str) -> bool:
        """Whether no role reads the column or field, in whole or in part."""
        return not any(nested.overlap(key, taken) for taken in self.keys(*self.roles))

    def spare(self) -> list[str]:
        return list(filter(self.is_spare, self.survey.names))

    def unused(self) -> list[str]:
        """The spare columns and fields that hold anything, with a column's fields in place of it."""
        return [key for key in self.survey.leaves if self.is_spare(key) and self.survey.filled(key)]

    def repeats(self, key: str) -> bool:
        """Whether the column's text is mostly in the row's prompt or answers already."""
        rows = [row for row in self.survey.rows if not values.is_blank(row.get(key))]
        read = (json.dumps([row.get(one) for one in self.keys(*TEXT_ROLES)], default=str) for row in rows)
        held = (json.dumps(str(row[key]).strip())[1:-1] in text for row, text in zip(rows, read, strict=True))
        return sum(held) * 2 >= len(rows)

    def varies(self, key: str, *roles: str) -> bool:
        """Whether the column mostly differs between rows that are the same in these roles."""
        groups: dict[str, list[str]] = {}
        for row in self.survey.rows if (same := self.keys(*roles)) else ():
            groups.setdefault(repr(sorted(repr(row.get(one)) for one in same)), []).append(repr(row.get(key)))
        repeated = [len(set(cells)) > 1 for cells in groups.values() if len(cells) > 1]
        return sum(repeated) * 2 > len(repeated)


@dataclass(frozen=True)
class Cells:
    row: Record
    by_role: dict[str, dict[str, Any]]
    """Each role's cells, under their columns' names."""
    codes: Codes
    shelf: Shelf
    notes: set[str] = field(default_factory=set)
    """What the report is to count this row towards."""

    def has(self, role: str) -> bool:
        return role in self.by_role

    def get(self, role: str) -> Any:
        return next(iter(self.by_role[role].values())) if role in self.by_role else None

    def each(self, role: str) -> dict[str, Any]:
        return self.by_role.get(role, {})

    def what(self, role: str) -> str:
        """How a message refers to the role's column."""
        return listing(list(self.each(role))[:1]) or f"The {role}"

    def setting(self, **cells: Any) -> "Cells":
        return replace(self, by_role=self.by_role | {role: {role: cell} for role, cell in cells.items()})
