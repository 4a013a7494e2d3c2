"""The models and scorers that an operator has named for use from a browser."""

from typing import Literal

from lab.names import check_name
from lab.store.database import Database

Kind = Literal["model", "scorer"]


def add(db: Database, kind: Kind, name: str, spec: str) -> None:
    check_name(kind, name)
    with db.transaction():
        db.execute("INSERT OR REPLACE INTO registry (kind, name, spec) VALUES (?, ?, ?)", (kind, name, spec))


def entries(db: Database, kind: Kind) -> dict[str, str]:
    rows = db.execute("SELECT name, spec FROM registry WHERE kind = ? ORDER BY name", (kind,))
    return {row["name"]: row["spec"] for row in rows}
