"""Schema versions. The steps in `schema/vN/`, in order of name, take a workspace from version N-1 to N.

A step is SQL, or Python with a function `migrate(connection, root)` that imports nothing of the lab but
`lab.frozen`. Only the database is rolled back when a step fails, so run folders are left to
`lab.runs.formats`.
"""

import runpy
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from lab.errors import LabError

SCHEMA = Path(__file__).parent / "schema"


def latest_version() -> int:
    return max(int(folder.name[1:]) for folder in SCHEMA.glob("v*"))


def stored_version(connection: sqlite3.Connection, path: Path) -> int:
    """The database's version, refusing one that this release cannot read."""
    version, tables = connection.execute(
        "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
    ).fetchone()
    if version > latest_version():
        raise LabError(
            f"{path.parent} was written by a newer RLHF Lab (format {version}; this one reads up to "
            f"{latest_version()}). Upgrade the lab to open it."
        )
    if version == 0 and tables:
        raise LabError(f"{path} is another program's database. Choose another workspace folder.")
    return version


def migrate(connection: sqlite3.Connection, path: Path) -> None:
    """Apply every missing version, inside the caller's transaction."""
    for version in range(stored_version(connection, path) + 1, latest_version() + 1):
        for step in sorted((SCHEMA / f"v{version}").iterdir()):
            if step.suffix == ".py":
                runpy.run_path(str(step))["migrate"](connection, path.parent)
            elif step.suffix == ".sql":
                for statement in _statements(step.read_text(encoding="utf-8")):
                    connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {version}")


def _statements(script: str) -> Iterator[str]:
    # `executescript` would commit, and a migration must be all or nothing.
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
