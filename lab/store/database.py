"""The workspace's SQLite file: one connection per thread, and transactions that are durable when they end."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from lab.errors import LabError
from lab.store import migrations

# A large import holds the write lock for its whole length, and a vote waits rather than fails.
_BUSY_SECONDS = 300


class Database:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.path = root / "lab.db"
        self._local = threading.local()
        try:
            root.mkdir(parents=True, exist_ok=True)
            if migrations.stored_version(self._connection, self.path) < migrations.latest_version():
                self._migrate()
        except (OSError, sqlite3.DatabaseError) as error:
            raise LabError(
                f"Cannot open the workspace {root}: {error}. Choose another folder, or restore a backup."
            ) from error

    def execute(self, sql: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> sqlite3.Cursor:
        return self._connection.execute(sql, parameters)

    def insert_once(self, table: str, parent: str, columns: str, row: Sequence[Any]) -> tuple[int, bool]:
        """The id of the row (parent, key, *columns), and whether it is new. A parent takes each key once."""
        cursor = self.execute(
            f"INSERT INTO {table} ({parent}, key, {columns}) VALUES (?{', ?' * (len(row) - 1)}) "
            "ON CONFLICT DO NOTHING",
            row,
        )
        if cursor.rowcount and cursor.lastrowid:
            return cursor.lastrowid, True
        stored = self.execute(f"SELECT id FROM {table} WHERE {parent} = ? AND key = ?", row[:2]).fetchone()
        return stored["id"], False

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Write all or nothing. Inside another transaction, this one is part of it."""
        connection = self._connection
        if connection.in_transaction:
            yield
            return
        try:
            # A deferred transaction that reads and then writes fails at once instead of waiting.
            connection.execute("BEGIN IMMEDIATE")
            yield
            connection.execute("COMMIT")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY")):
                raise LabError(
                    f"Cannot write to {self.path}: {error}. Nothing was saved. Check that the disk has "
                    "space and can be written to, then try again."
                ) from error
            raise
        finally:
            if connection.in_transaction:
                connection.execute("ROLLBACK")

    def copy_to(self, path: Path) -> None:
        """Write a consistent copy, whoever else is writing."""
        with closing(sqlite3.connect(path)) as copy:
            self._connection.backup(copy)

    @property
    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            connection = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None)
            connection.row_factory = sqlite3.Row
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA synchronous = FULL")
            self._local.connection = connection
        return self._local.connection

    def _migrate(self) -> None:
        # Switching to WAL ignores the busy timeout, so processes that start together take turns.
        with FileLock(self.root / ".migrate.lock"):
            self.execute("PRAGMA journal_mode = WAL")
            with self.transaction():
                migrations.migrate(self._connection, self.path)
