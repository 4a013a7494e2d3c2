"""The models and scorers that an operator has named."""

from dataclasses import dataclass
from typing import Literal

from lab.names import check_name
from lab.store.database import Database

Kind = Literal["model", "scorer"]


@dataclass(frozen=True)
class Entry:
    spec: str
    system: str = ""


def add(db: Database, kind: Kind, name: str, entry: Entry) -> None:
    check_name(kind, name)
    sql = "INSERT OR REPLACE INTO registry (kind, name, spec, system) VALUES (?, ?, ?, ?)"
    db.write(sql, (kind, name, entry.spec, entry.system))


def entries(db: Database, kind: Kind) -> dict[str, Entry]:
    rows = db.execute("SELECT name, spec, system FROM registry WHERE kind = ? ORDER BY name", (kind,))
    return {name: Entry(*entry) for name, *entry in rows}
