"""What the user says about a source: `--as`, `--map`, `--winner-codes` and the like."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from lab.data.cells import codes
from lab.data.cells.codes import Codes, StatedCodes
from lab.data.rows import column_key, quoted
from lab.errors import LabError, unknown

ColumnMap = Mapping[str, str | Sequence[str]]

KINDS = ("prompts", "responses", "text")
ANSWER_ROLES = ("chosen", "rejected", "a", "b", "response", "ranked")
TEXT_ROLES = ("prompt", *ANSWER_ROLES)
JUDGEMENT_ROLES = ("winner", "label", "score", "rank")
ROLES = (*TEXT_ROLES, *JUDGEMENT_ROLES, "system", "tools", "rater", "edit", "split", "text", "keep", "ignore")
"""What `--map` takes."""
_REPEATABLE = ("prompt", "winner", "score", "rank", "keep", "ignore")


@dataclass(frozen=True)
class Options:
    kind: str | None = None
    mapped: Mapping[str, Sequence[str]] = field(default_factory=dict)
    codes: Codes | None = None
    source: str | None = None
    rater: str | None = None
    """Who cast the votes that name nobody."""
    replace: bool = False
    """Whether such votes may replace earlier ones that named nobody either."""

    def mapping(self, **roles: Sequence[str]) -> "Options":
        """With these roles as well. Columns that were kept or ignored before still are."""
        for role in roles.keys() & {"keep", "ignore"}:
            roles[role] = [*self.mapped.get(role, ()), *roles[role]]
        return replace(
            self, mapped={role: given for role, given in {**self.mapped, **roles}.items() if given}
        )

    def within(self, path: str) -> "Options":
        """For the rows at a path, which a mapped name may start with."""
        inner = re.compile(rf"^{re.escape(path)}\.".replace("_", "[ _-]"), re.IGNORECASE)
        return replace(
            self,
            mapped={role: [inner.sub("", name) for name in names] for role, names in self.mapped.items()},
        )

    @property
    def map_items(self) -> list[str]:
        return [f"{role}={' '.join(name.split())}" for role, names in self.mapped.items() for name in names]

    def __str__(self) -> str:
        """As typed on a command line."""
        single = {
            "--winner-codes": self.codes,
            "--as": self.kind,
            "--source": self.source,
            "--rater": self.rater,
        }
        given = [*(("--map", item) for item in self.map_items), *single.items()]
        flags = [f"{flag} {shlex.quote(str(value))}" for flag, value in given if value]
        return " ".join([*flags, "--replace"] if self.replace else flags)


def given(
    kind: str | None = None,
    columns: ColumnMap | None = None,
    winner_codes: StatedCodes | None = None,
    source_name: str | None = None,
    rater: str | None = None,
    replace: bool = False,
) -> Options:
    if kind not in (None, *KINDS):
        raise unknown("kind of import", str(kind), KINDS)
    if kind in ("prompts", "text") and (winner_codes or source_name):
        raise LabError(
            f"An import as {kind} takes no answers, so it has no use for winner codes or a source."
        )
    coding = codes.parse(winner_codes) if winner_codes else None
    source, rater = _name("source", source_name), _name("rater", rater)
    return Options(kind, check_map(columns), coding, source, rater, replace)


def _name(of: str, name: str | None) -> str | None:
    if name is not None and not ((name := str(name).strip()).isprintable() and 0 < len(name) <= 200):
        raise LabError(f"A {of} needs a name of up to 200 characters on one line.")
    return name


def parse_map(items: Sequence[str]) -> dict[str, list[str]]:
    """From ROLE=COLUMN items."""
    columns: dict[str, list[str]] = {}
    for item in filter(str.strip, items):
        role, _, column = item.partition("=")
        if not role.strip() or not column.strip():
            raise LabError(f'"{item}" is not ROLE=COLUMN. Write it as in prompt=question.')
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
            raise LabError(f'"{role}" takes one column. Only {", ".join(_REPEATABLE)} take several.')
        if listed:
            checked[role] = listed
    keys = [column_key(name) for names in checked.values() for name in names]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise LabError(f"The column {quoted(twice[0])} is mapped twice. Give it one role.")
    return checked
