"""What has been put before each rater, and what became of it."""

import json
import secrets
import sqlite3
import time
from dataclasses import dataclass
from typing import Any, Literal

from lab.store import votes
from lab.store.database import Database
from lab.types import Vote

State = Literal["open", "lapsed", "voted", "skipped", "undone"]
"""A lapsed assignment has gone back to the pool, but a browser that still shows it may yet vote."""


@dataclass(frozen=True)
class Assignment:
    token: str
    dataset_id: int
    prompt_id: int
    rater: str
    shown: tuple[int, ...]
    state: State
    changed: float
    replaces: int | None
    vote_id: int | None
    edit_id: int | None


def add(
    db: Database, dataset_id: int, prompt_id: int, rater: str, shown: tuple[int, ...], replaces: int | None
) -> Assignment:
    """Open an assignment in place of the one that the rater has open in this dataset."""
    token = secrets.token_hex(12)
    with db.transaction():
        db.execute(
            "UPDATE assignments SET state = 'lapsed' WHERE (dataset_id, state, rater) = (?, 'open', ?)",
            (dataset_id, rater),
        )
        db.execute(
            "INSERT INTO assignments (token, dataset_id, prompt_id, rater, shown, state, changed, replaces) "
            "VALUES (?, ?, ?, ?, ?, 'open', ?, ?)",
            (token, dataset_id, prompt_id, rater, json.dumps(shown), time.time(), replaces),
        )
        return _assignment(db.execute("SELECT * FROM assignments WHERE token = ?", (token,)).fetchone())


def get(db: Database, token: str) -> Assignment | None:
    row = db.execute("SELECT * FROM assignments WHERE token = ?", (token,)).fetchone()
    return row and _assignment(row)


def mark(db: Database, token: str, state: State) -> None:
    with db.transaction():
        db.execute(
            "UPDATE assignments SET state = ?, changed = ? WHERE token = ?", (state, time.time(), token)
        )


def mark_voted(db: Database, token: str, vote_id: int, edit_id: int | None) -> None:
    with db.transaction():
        mark(db, token, "voted")
        db.execute(
            "UPDATE assignments SET vote_id = ?, edit_id = ? WHERE token = ?", (vote_id, edit_id, token)
        )


def open_in(db: Database, dataset_id: int) -> list[Assignment]:
    rows = db.execute("SELECT * FROM assignments WHERE dataset_id = ? AND state = 'open'", (dataset_id,))
    return [_assignment(row) for row in rows]


def of_prompt(db: Database, prompt_id: int) -> list[Assignment]:
    rows = db.execute("SELECT * FROM assignments WHERE prompt_id = ?", (prompt_id,))
    return [_assignment(row) for row in rows]


def latest(db: Database, dataset_id: int, rater: str, state: State) -> Assignment | None:
    row = db.execute(
        "SELECT * FROM assignments WHERE (dataset_id, state, rater) = (?, ?, ?) "
        "ORDER BY changed DESC, id DESC LIMIT 1",
        (dataset_id, state, rater),
    ).fetchone()
    return row and _assignment(row)


def forget_skips(db: Database, dataset_id: int, rater: str) -> None:
    with db.transaction():
        db.execute(
            "UPDATE assignments SET state = 'undone' WHERE (dataset_id, state, rater) = (?, 'skipped', ?)",
            (dataset_id, rater),
        )


def withdraw_demonstration(db: Database, response_id: int) -> None:
    with db.transaction():
        db.execute("UPDATE responses SET demonstration = 0 WHERE id = ?", (response_id,))


_OWN_VOTES = (
    "SELECT v.* FROM standing_votes v CROSS JOIN prompts p ON p.id = v.prompt_id "
    "WHERE v.rater = :rater AND v.kind = 'person' AND p.dataset_id = :dataset"
)


def votes_by(db: Database, dataset_id: int, rater: str, *, offset: int, limit: int) -> list[Vote]:
    """A person's standing votes, newest first."""
    rows = db.execute(
        f"{_OWN_VOTES} ORDER BY v.id DESC LIMIT :limit OFFSET :offset",
        {"rater": rater, "dataset": dataset_id, "limit": limit, "offset": offset},
    )
    return [votes.from_row(row) for row in rows]


def vote_by(db: Database, dataset_id: int, rater: str, vote_id: int) -> Vote | None:
    row = db.execute(
        f"{_OWN_VOTES} AND v.id = :id", {"rater": rater, "dataset": dataset_id, "id": vote_id}
    ).fetchone()
    return row and votes.from_row(row)


def _assignment(row: sqlite3.Row) -> Assignment:
    values: dict[str, Any] = dict(row, shown=tuple(json.loads(row["shown"])))
    del values["id"]
    return Assignment(**values)
