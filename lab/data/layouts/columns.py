"""Which column plays which role: as the user maps them, and otherwise by name."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lab.data.layouts import values
from lab.data.rows import BadFile, BadRow, column_key, quoted
from lab.errors import LabError, unknown

ColumnMap = Mapping[str, str | Sequence[str]]
Record = dict[str, Any]
"""A row's values by `column_key`."""

ROLES = (
    "prompt",
    "chosen",
    "rejected",
    "a",
    "b",
    "winner",
    "response",
    "label",
    "system",
    "rater",
    "split",
    "text",
)
"""What `--map` takes."""
_REPEATABLE = ("prompt", "winner")


def _sides(letter: str, digit: str) -> list[str]:
    stems = ("conversation", "response", "answer", "output", "completion", "option", "reply")
    return [f"{stem}{end}" for stem in stems for end in (f"_{letter}", digit, f"_{digit}")]


# For each role, the names that it goes by, the likeliest first.
_NAMES = {
    "prompt": [
        *("prompt", "messages", "conversations", "conversation", "instruction", "question", "query"),
        *("problem", "prompts", "input", "context"),
    ],
    "chosen": ["chosen", "chosen_messages", "chosen_response", "response_chosen", "preferred_output"],
    "rejected": [
        "rejected",
        "rejected_messages",
        "rejected_response",
        "response_rejected",
        "non_preferred_output",
    ],
    "a": [*_sides("a", "1"), "a", "left"],
    "b": [*_sides("b", "2"), "b", "right"],
    "winner": ["winner", "annotations"],
    "response": ["completion", "response", "output", "answer", "responses", "completions"],
    "label": ["label", "kto_tag"],
    "text": ["text"],
    "ranking": ["ranking"],
}
# These are often left out of a row, so they are looked for even when the first rows lack them.
_OPTIONAL = {
    "system": ["system", "system_prompt"],
    "history": ["history"],
    "instances": ["instances"],
    "rater": ["rater", "annotator", "judge"],
    "note": ["note", "notes", "comment"],
    "split": ["split"],
}
_TOO_COMMON = {"a", "b", "left", "right"}  # They are also what a winner column holds.


def parse_map(items: Sequence[str]) -> dict[str, list[str]]:
    """ROLE=COLUMN items, as typed on a command line or pasted from one."""
    columns: dict[str, list[str]] = {}
    for item in filter(str.strip, items):
        role, _, column = item.strip().removeprefix("--map").partition("=")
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
                f'"{role}" is mapped to {len(listed)} columns. Only prompt and winner take several.'
            )
        if listed:
            checked[role] = listed
    keys = [column_key(name) for names in checked.values() for name in names]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise LabError(f"The column {quoted(twice[0])} is mapped twice. Give it one role.")
    return checked


def header_names(mapped: Mapping[str, Sequence[str]]) -> set[str]:
    """The names by which a reader can tell a header from a title."""
    usual = {name for names in _NAMES.values() for name in names} - _TOO_COMMON
    return usual | {column_key(name) for names in mapped.values() for name in names}


def record(value: Any, scalar_column: str) -> Record:
    """The row by column. A bare text or conversation is a row of one column."""
    if isinstance(value, BadRow):
        raise value
    if not isinstance(value, dict):
        if isinstance(value, list) and not values.is_chat(value):
            raise BadRow("It is a list with no column names. Write it as an object.")
        return {"messages" if isinstance(value, list) else scalar_column: value}
    if isinstance(value.get("data"), dict):  # A Label Studio task
        value = {"annotations": value.get("annotations"), **value["data"]}
    keyed = {column_key(name): cell for name, cell in value.items()}
    if len(keyed) < len(value):
        raise BadRow("Two of its columns have names that differ only in case or spacing. Rename one.")
    return keyed


@dataclass(frozen=True)
class Columns:
    names: dict[str, str]
    """Every column in the first rows, by key, as the file spells it."""
    roles: dict[str, list[str]]
    mapped: Collection[str]

    def has(self, role: str) -> bool:
        return any(key in self.names for key in self.roles.get(role, ()))

    def key(self, role: str) -> str:
        return self.roles[role][0] if role in self.roles else ""

    def cell(self, row: Record, role: str) -> Any:
        return row.get(self.roles[role][0]) if role in self.roles else None

    def spelled(self, key: str) -> str:
        return self.names.get(key, key)

    def what(self, role: str) -> str:
        return f'"{self.spelled(self.key(role))}"'

    def spare(self) -> list[str]:
        taken = {key for keys in self.roles.values() for key in keys}
        return [key for key in self.names if key not in taken]


def assign(names: dict[str, str], mapped: Mapping[str, Sequence[str]], sample: Sequence[Record]) -> Columns:
    roles = {role: [column_key(name) for name in listed] for role, listed in mapped.items()}
    for role, listed in mapped.items():
        if absent := [name for name in listed if column_key(name) not in names]:
            raise BadFile(
                f"has no column {quoted(absent[0])} for --map {role}. "
                f"Its columns are {listing(names.values())}."
            )
    free = set(names) - {key for keys in roles.values() for key in keys}
    used = {key for key in free if any(not values.is_blank(row.get(key)) for row in sample)}
    for role, usual in _NAMES.items():
        present = [key for key in usual if key in free]
        if role not in roles and present:
            roles[role] = [next((key for key in present if key in used), present[0])]
    for role, usual in _OPTIONAL.items():
        if role not in roles and (usual[0] in free or usual[0] not in names):
            roles[role] = [next((key for key in usual if key in free), usual[0])]
    if "prompt" in roles and "prompt" not in mapped:
        _complete_prompt(roles, free, sample)
    return Columns(names, roles, set(mapped))


def _complete_prompt(roles: dict[str, list[str]], free: Collection[str], sample: Sequence[Record]) -> None:
    """Alpaca's `input` and Dolly's `context` belong to the prompt; a whole conversation replaces it."""
    if roles["prompt"] in (["instruction"], ["question"]):
        for key in ("input", "context"):
            if not any(isinstance(row.get(key), list | dict) for row in sample):
                roles["prompt"].append(key)
    alone = not roles.keys() & {"chosen", "a", "response"}
    if alone and "messages" in free and any(values.is_chat(row.get("messages")) for row in sample):
        roles["prompt"] = ["messages"]


def listing(names: Iterable[str]) -> str:
    listed = [quoted(name) for name in names]
    return ", ".join(listed[:20]) + (f" and {len(listed) - 20} more" if len(listed) > 20 else "")
