"""Choosing prompts by their extra columns, and the columns that raters see."""

import json
from collections import Counter
from collections.abc import Collection, Iterable

from lab.errors import LabError, Remedy, unknown
from lab.store import datasets
from lab.store.database import Database
from lab.types import Columns


def as_cell(value: object) -> str:
    """As a spreadsheet would hold it, so that a typed 3 finds the number 3."""
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def matches(columns: Columns, where: Columns) -> bool:
    """A blank matches a prompt that lacks the column."""
    return all(as_cell(columns.get(name)) == as_cell(value) for name, value in where.items())


def check_names(db: Database, dataset_id: int, names: Collection[str]) -> None:
    known = datasets.column_names(db, dataset_id) if names else []
    for name in names:
        if name not in known:
            otherwise = Remedy("List them", "datasets") if known else "Its prompts have no extra columns."
            raise unknown("column", str(name), known, otherwise)


def values(db: Database, dataset_id: int, name: str) -> Counter[str]:
    return Counter(as_cell(prompt.columns.get(name)) for prompt in datasets.prompts(db, dataset_id))


def configure(
    db: Database, dataset: datasets.Settings, shown: Iterable[str] | None, rate_only: Columns | None
) -> None:
    """Change what is given. A setting that an undone import has left behind may be given again."""
    with db.transaction():
        if shown is not None:
            names = list(dict.fromkeys(shown))
            check_names(db, dataset.id, [name for name in names if name not in dataset.shown_columns])
            db.execute("UPDATE datasets SET shown_columns = ? WHERE id = ?", (json.dumps(names), dataset.id))
        if rate_only is not None:
            where = {name: as_cell(value) for name, value in rate_only.items()}
            if where and where != dataset.rate_only:
                check_names(db, dataset.id, where)
                if not any(matches(p.columns, where) for p in datasets.prompts(db, dataset.id, "train")):
                    wanted = " and ".join(f"{name} is {cell or 'blank'}" for name, cell in where.items())
                    raise LabError(
                        f'"{dataset.name}" has no train prompt where {wanted}, so there would be '
                        "nothing to rate. Check the value's spelling and case."
                    )
            db.execute("UPDATE datasets SET rate_only = ? WHERE id = ?", (json.dumps(where), dataset.id))
