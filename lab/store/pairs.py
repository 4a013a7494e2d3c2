"""A queue's index: each pair that people can be asked about, filed in lanes by how many have voted on it."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from lab.store.database import Database

Seen = Literal["voted", "skipped"]
_LANE = "(queue_id, cut_off, voters) = (:queue_id, :cut_off, :voters)"


@dataclass(frozen=True)
class QueuedPair:
    prompt_id: int
    answers: tuple[int, int]
    """Response ids, or in an arena, indices of entrants. The lower comes first."""
    cut_off: bool
    """Whether it waits behind the pairs of two whole answers."""
    priority: int
    """In a lane, the lowest is offered first."""
    seen: dict[str, Seen]
    """By rater."""

    @property
    def voters(self) -> int:
        return list(self.seen.values()).count("voted")


@dataclass(frozen=True)
class Lane:
    """The pairs that share `cut_off` and a number of voters, and how many of them one rater has seen."""

    queue_id: int
    cut_off: bool
    voters: int
    size: int
    voted: int
    skipped: int

    @property
    def unseen(self) -> int:
        return self.size - self.voted - self.skipped


def stale_prompts(db: Database, queue_id: int, limit: int) -> list[int]:
    return db.column("SELECT prompt_id FROM stale_prompts WHERE queue_id = ? LIMIT ?", queue_id, limit)


def replace(db: Database, queue_id: int, prompt_id: int, pairs: Iterable[QueuedPair]) -> None:
    """Write only the pairs that differ from those stored. Call it inside a transaction."""
    key, wanted = (prompt_id, queue_id), {pair.answers: pair for pair in pairs}
    for stored in of_prompt(db, queue_id, prompt_id):
        if wanted.get(stored.answers) == stored:
            del wanted[stored.answers]
        else:
            sql = "DELETE FROM pairs WHERE (prompt_id, queue_id, first, second) = (?, ?, ?, ?)"
            db.execute(sql, (*key, *stored.answers))
    for pair in wanted.values():
        row = (*key, *pair.answers, pair.cut_off, pair.voters, pair.priority, json.dumps(pair.seen))
        db.execute("INSERT INTO pairs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
    db.execute("DELETE FROM stale_prompts WHERE (prompt_id, queue_id) = (?, ?)", key)


def of_prompt(db: Database, queue_id: int, prompt_id: int) -> list[QueuedPair]:
    rows = db.execute("SELECT * FROM pairs WHERE (prompt_id, queue_id) = (?, ?)", (prompt_id, queue_id))
    return [_pair(row) for row in rows]


def lanes(db: Database, queue_id: int, rater: str | None = None) -> list[Lane]:
    rows = db.execute(
        "SELECT queue_id, cut_off, voters, size, coalesce(voted, 0), coalesce(skipped, 0) FROM lanes "
        "NATURAL LEFT JOIN (SELECT * FROM rater_lanes WHERE rater = ?) WHERE queue_id = ? AND size > 0",
        (rater, queue_id),
    )
    return [Lane(*row) for row in rows]


def unseen(db: Database, lane: Lane, rater: str, limit: int) -> Iterator[QueuedPair]:
    """The lane's first pairs that the rater has not seen. Their cursor moves up to the first of them."""
    values = {**vars(lane), "rater": rater, "limit": min(limit, lane.unseen), "start": -(2**63)}
    cursor = f"FROM rater_lanes WHERE {_LANE} AND rater = :rater"
    rows = db.execute(
        f"SELECT * FROM pairs WHERE {_LANE} AND (priority, prompt_id) >= "
        f"(coalesce((SELECT priority {cursor}), :start), coalesce((SELECT prompt_id {cursor}), 0)) "
        "AND NOT EXISTS (SELECT 1 FROM json_each(seen) WHERE key = :rater) "
        "ORDER BY priority, prompt_id LIMIT :limit",
        values,
    )
    for first in rows[:1]:
        db.execute(
            "UPDATE rater_lanes SET priority = :priority, prompt_id = :prompt_id "
            f"WHERE {_LANE} AND rater = :rater",
            {**first, "rater": rater},
        )
    return map(_pair, rows)


def _pair(row: sqlite3.Row) -> QueuedPair:
    answers = row["first"], row["second"]
    return QueuedPair(row["prompt_id"], answers, row["cut_off"], row["priority"], json.loads(row["seen"]))
