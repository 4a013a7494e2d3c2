"""The arena's tickets and votes. They are only ever added, and training never reads them."""

import secrets
import time
from dataclasses import dataclass
from typing import Literal

from lab.store.database import Database

Choice = Literal["left", "right", "tie", "both_bad", "skip"]


@dataclass(frozen=True)
class Ticket:
    """A pair as one rater was shown it. `left` and `right` are places in the list of entrants."""

    token: str
    prompt_id: int
    left: int
    right: int
    rater: str
    created: float
    choice: Choice | None = None
    vote_id: int | None = None

    @property
    def item(self) -> tuple[int, int, int]:
        """The prompt and the two models, whichever side they were on."""
        return self.prompt_id, min(self.left, self.right), max(self.left, self.right)


def issue(db: Database, comparison_id: int, prompt_id: int, left: int, right: int, rater: str) -> Ticket:
    ticket = Ticket(secrets.token_hex(16), prompt_id, left, right, rater, time.time())
    with db.transaction():
        db.execute(
            "INSERT INTO arena_tickets (token, comparison_id, prompt_id, first, second, rater, created) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            (ticket.token, comparison_id, prompt_id, left, right, rater, ticket.created),
        )
    return ticket


def tickets(db: Database, comparison_id: int) -> list[Ticket]:
    """Those that are open or hold a standing vote, oldest first."""
    rows = db.execute(
        "SELECT token, prompt_id, first, second, rater, t.created, choice, v.id "
        "FROM arena_tickets t LEFT JOIN arena_votes v ON v.ticket_id = t.id "
        "WHERE comparison_id = ? AND t.id NOT IN (SELECT ticket_id FROM arena_retractions) ORDER BY t.id",
        (comparison_id,),
    )
    return [Ticket(*row) for row in rows]


def holder(db: Database, token: str) -> str | None:
    """The rater to whom the ticket was issued."""
    row = db.execute("SELECT rater FROM arena_tickets WHERE token = ?", (token,)).fetchone()
    return row and row["rater"]


def add_vote(db: Database, token: str, choice: Choice) -> bool:
    """Whether the vote is new. A ticket takes one, so a retry is harmless."""
    with db.transaction():
        cursor = db.execute(
            "INSERT OR IGNORE INTO arena_votes (ticket_id, choice, created) "
            "SELECT id, ?, ? FROM arena_tickets WHERE token = ?",
            (choice, time.time(), token),
        )
    return bool(cursor.rowcount)


def retract(db: Database, token: str) -> None:
    with db.transaction():
        db.execute(
            "INSERT OR IGNORE INTO arena_retractions SELECT id, ? FROM arena_tickets WHERE token = ?",
            (time.time(), token),
        )
