"""The roles that columns play, and reading a row by them."""

import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from lab.data.layouts import nested, values
from lab.data.layouts.codes import DOCUMENTED, Codes
from lab.data.layouts.notes import Notes
from lab.data.rows import BadRow, column_key, quoted
from lab.errors import LabError, unknown

ColumnMap = Mapping[str, str | Sequence[str]]
Record = dict[str, Any]
"""A row's values by `column_key`. A field inside a column has a dotted path for its key."""

TEXT_ROLES = ("prompt", "chosen", "rejected", "a", "b", "response")
ROLES = (
    *TEXT_ROLES,
    "winner",
    "label",
    "score",
    "rank",
    "system",
    "rater",
    "split",
    "text",
    "keep",
    "ignore",
)
"""What `--map` takes."""
_REPEATABLE = ("prompt", "winner", "score", "rank", "keep", "ignore")
_NO_COLUMN = {"prompt": "The prompt", "response": "The last answer"}


def parse_map(items: Sequence[str]) -> dict[str, list[str]]:
    """ROLE=COLUMN items, as typed on a command line or pasted from one."""
    columns: dict[str, list[str]] = {}
    for item in (item.strip() for line in items for item in f" {line}".split(" --map ") if item.strip()):
        pasted = len(item) > 2 and item[0] == item[-1] == "'"
        role, _, column = (item[1:-1].replace("'\"'\"'", "'") if pasted else item).partition("=")
        if not role.strip() or not column.strip():
            raise LabError(f'"{item}" is not ROLE=COLUMN. Write it as in: --map prompt=question')
        columns.setdefault(role.strip().lower(), []).append(column.strip())
    return columns


def check_map(columns: ColumnMap | None) -> dict[str, list[str]]:
    if not isinstance(columns, Mapping | None):
        raise LabError('A map gives each role its column or columns, as in {"prompt": "question"}.')
    checked = {}
    for role, names in (columns or {}).items():
        if role not in ROLES:
            raise unknown("role", str(role), ROLES)
        listed = [str(name) for name in (names if isinstance(names, list | tuple) else [names])]
        if len(listed) > 1 and role not in _REPEATABLE:
            raise LabError(
                f'"{role}" is mapped to {len(listed)} columns. Only prompt and winner take several, as do '
                "score, rank, keep and ignore."
            )
        if listed:
            checked[role] = listed
    keys = [column_key(name) for names in checked.values() for name in names]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise LabError(f"The column {quoted(twice[0])} is mapped twice. Give it one role.")
    return checked


def record(value: Any, scalar_column: str) -> Record:
    """The row by column. A bare text or conversation is a row of one column."""
    if isinstance(value, BadRow):
        raise value
    if not isinstance(value, dict):
        if isinstance(value, list) and not values.is_chat(value):
            raise BadRow("It is a list with no column names. Write it as an object.")
        return {"messages" if isinstance(value, list) else scalar_column: value}
    keyed = {column_key(name): cell for name, cell in value.items()}
    if len(keyed) < len(value):
        raise BadRow("Two of its columns have names that differ only in case or spacing. Rename one.")
    return keyed


def expanded(row: Record, encoded: Iterable[str], paths: Iterable[str]) -> Record:
    """The row with the `encoded` columns' lists and objects parsed, and the fields at these paths added."""
    row.update({key: nested.parsed(row[key]) for key in encoded if key in row})
    row.update({path: nested.lookup(row, path) for path in paths if path not in row})
    return row


@dataclass(frozen=True)
class Columns:
    names: dict[str, str]
    """Every column and field in the first rows, by key, as the file spells it."""
    roles: dict[str, list[str]]
    mapped: Collection[str]
    encoded: Collection[str] = ()
    """The columns whose lists or objects are written as text."""
    own: bool = False
    """Whether the lab exported the file, so that its text is exact and its extra columns are only that."""
    codes: Codes = DOCUMENTED
    one_hot: bool = False
    notes: Notes = field(default_factory=Notes)

    def read(self, value: Any, scalar_column: str) -> Record:
        row = record(value, scalar_column)
        return expanded(row, self.encoded, self._paths) if self.encoded or self._paths else row

    @cached_property
    def _paths(self) -> list[str]:
        return [key for key in self.keys(self.roles) if "." in key]

    @cached_property
    def order(self) -> str:
        """The role that ranks the answers, if any: "score" or "rank", and first the one that was mapped."""
        found = filter(self.roles.__contains__, ("score", "rank"))
        return min(found, key=lambda role: role not in self.mapped, default="")

    def has(self, role: str) -> bool:
        return any(key in self.names for key in self.roles.get(role, ()))

    def key(self, role: str) -> str:
        return self.roles[role][0] if role in self.roles else ""

    def keys(self, roles: Iterable[str]) -> list[str]:
        return [key for role in roles if role in self.roles for key in self.roles[role]]

    def cell(self, row: Record, role: str) -> Any:
        return row.get(self.roles[role][0]) if role in self.roles else None

    def spelled(self, key: str) -> str:
        return self.names.get(key, key)

    def what(self, role: str) -> str:
        """How a message refers to the role's column."""
        if role in ("winner", "score", "rank"):
            return listing(map(self.spelled, self.keys([role])))
        return f'"{self.spelled(self.key(role))}"' if role in self.roles else _NO_COLUMN.get(role, role)

    def flag(self, role: str, *keys: str) -> str:
        return " ".join(f"--map {shlex.quote(f'{role}={self.spelled(key)}')}" for key in keys)

    def given(self, **roles: list[str]) -> "Columns":
        return replace(self, roles=self.roles | {role: keys for role, keys in roles.items() if keys})

    def ignoring(self, *keys: str) -> "Columns":
        return self.given(ignore=[*self.keys(["ignore"]), *keys])

    def only(self, roles: Collection[str]) -> "Columns":
        wanted = {*roles, "keep", "ignore"}
        return replace(self, roles={role: keys for role, keys in self.roles.items() if role in wanted})

    def without(self, *roles: str) -> "Columns":
        return replace(self, roles={role: keys for role, keys in self.roles.items() if role not in roles})

    def spare(self) -> list[str]:
        """The columns and fields that no role reads, in whole or in part."""
        taken = self.keys(self.roles)
        return [key for key in self.names if not any(nested.overlap(key, other) for other in taken)]


def mostly(sample: Sequence[Record], key: str, test: Callable[[Any], object]) -> bool:
    filled = [row[key] for row in sample if key in row and not values.is_blank(row[key])]
    return bool(filled) and sum(bool(test(value)) for value in filled) * 2 >= len(filled)


def listing(names: Iterable[str]) -> str:
    listed = [quoted(name) for name in names]
    return ", ".join(listed[:20]) + (f" and {len(listed) - 20} more" if len(listed) > 20 else "")
