"""The queue's index: each pair of responses that people can be asked about, filed by who has judged it."""

import json
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass

from lab.store.database import Database


@dataclass(frozen=True)
class Judges:
    """The people who have voted on a pair, and those who have skipped it, each sorted."""

    voted: tuple[str, ...]
    skipped: tuple[str, ...]


@dataclass(frozen=True)
class QueuedPair:
    prompt_id: int
    responses: tuple[int, int]
    """The lower id first."""
    round: int
    judges: Judges


def stale_prompts(db: Database, dataset_id: int, limit: int) -> list[int]:
    rows = db.execute("SELECT prompt_id FROM stale_prompts WHERE dataset_id = ? LIMIT ?", (dataset_id, limit))
    return [row["prompt_id"] for row in rows]


def replace(db: Database, dataset_id: int, prompt_id: int, pairs: Iterable[QueuedPair]) -> None:
    with db.transaction():
        stored, wanted = set(of_prompt(db, prompt_id)), set(pairs)
        for pair in stored - wanted:
            db.execute(
                "DELETE FROM pairs WHERE (prompt_id, first, second) = (?, ?, ?)", (prompt_id, *pair.responses)
            )
        for pair in wanted - stored:
            db.execute(
                "INSERT INTO pairs VALUES (?, ?, ?, ?, ?, ?, ?)",
                (prompt_id, *pair.responses, dataset_id, pair.round, *_columns(pair.judges)),
            )
        db.execute(
            "DELETE FROM stale_prompts WHERE (dataset_id, prompt_id) = (?, ?)", (dataset_id, prompt_id)
        )


def of_prompt(db: Database, prompt_id: int) -> list[QueuedPair]:
    rows = db.execute("SELECT * FROM pairs WHERE prompt_id = ?", (prompt_id,))
    return sorted(map(_pair, rows), key=lambda pair: pair.round)


def piles(db: Database, dataset_id: int) -> dict[Judges, int]:
    """How many pairs each set of judges has."""
    rows = db.execute("SELECT * FROM piles WHERE dataset_id = ? AND size > 0", (dataset_id,))
    return {_judges(row): row["size"] for row in rows}


def top_of_pile(db: Database, dataset_id: int, judges: Judges, limit: int) -> list[QueuedPair]:
    rows = db.execute(
        "SELECT * FROM pairs WHERE (dataset_id, voted, skipped) = (?, ?, ?) "
        "ORDER BY round, prompt_id LIMIT ?",
        (dataset_id, *_columns(judges), limit),
    )
    return [_pair(row) for row in rows]


def _columns(judges: Judges) -> tuple[str, str]:
    return json.dumps(judges.voted), json.dumps(judges.skipped)


def _judges(row: sqlite3.Row) -> Judges:
    return Judges(tuple(json.loads(row["voted"])), tuple(json.loads(row["skipped"])))


def _pair(row: sqlite3.Row) -> QueuedPair:
    return QueuedPair(row["prompt_id"], (row["first"], row["second"]), row["round"], _judges(row))
