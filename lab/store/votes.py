"""Votes, which are only ever added. Undoing one adds a retraction."""

import json
import sqlite3
import time
from collections.abc import Iterator

from lab.store import datasets
from lab.store.database import Database
from lab.types import Split, Thread, Vote


def add(db: Database, vote: Vote, key: str) -> tuple[int, bool]:
    """The vote's id, and whether it is new. A prompt takes each `key` once, so a retry is harmless."""
    with db.transaction():
        added = db.execute(
            "INSERT INTO votes (prompt_id, key, rater, kind, ranking, shown, label, note, seconds, created) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (prompt_id, key) DO NOTHING",
            (
                vote.prompt_id,
                key,
                vote.rater,
                vote.kind,
                json.dumps(vote.ranking),
                json.dumps(vote.shown),
                vote.label,
                vote.note,
                vote.seconds,
                vote.created or time.time(),
            ),
        ).rowcount
        row = db.execute("SELECT id FROM votes WHERE prompt_id = ? AND key = ?", (vote.prompt_id, key))
        return row.fetchone()["id"], bool(added)


def retract(db: Database, vote_id: int) -> None:
    with db.transaction():
        db.execute(
            "INSERT OR IGNORE INTO retractions (vote_id, created) VALUES (?, ?)", (vote_id, time.time())
        )


def get(db: Database, vote_id: int) -> Vote:
    """Whether it stands or not."""
    return from_row(db.execute("SELECT * FROM votes WHERE id = ?", (vote_id,)).fetchone())


def of_prompt(db: Database, prompt_id: int) -> list[Vote]:
    rows = db.execute("SELECT * FROM standing_votes WHERE prompt_id = ? ORDER BY id", (prompt_id,))
    return [from_row(row) for row in rows]


def threads(db: Database, dataset_id: int, split: Split | None = None) -> Iterator[Thread]:
    """Each prompt with its responses and standing votes, read one at a time."""
    for prompt in datasets.prompts(db, dataset_id, split):
        yield Thread(prompt, datasets.responses(db, prompt.id), of_prompt(db, prompt.id))


def from_row(row: sqlite3.Row) -> Vote:
    return Vote(
        prompt_id=row["prompt_id"],
        rater=row["rater"],
        kind=row["kind"],
        ranking=tuple(map(tuple, json.loads(row["ranking"]))),
        shown=tuple(json.loads(row["shown"])),
        label=row["label"],
        note=row["note"],
        seconds=row["seconds"],
        created=row["created"],
        id=row["id"],
    )
