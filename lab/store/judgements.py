"""What judges behind an endpoint have replied, so that no question is paid for twice."""

import time
from collections.abc import Iterable

from lab.store.database import Database
from lab.types import digest


class Judgements:
    def __init__(self, db: Database, judge: str) -> None:
        self._db, self._judge = db, digest(judge)

    def replies(self, questions: Iterable[str]) -> dict[str, str]:
        """To those of the questions that have been answered."""
        sql = "SELECT reason FROM judgements WHERE (scorer, key) = (?, ?)"
        return {
            q: row["reason"] for q in questions for row in self._db.execute(sql, (self._judge, digest(q)))
        }

    def add(self, question: str, reply: str) -> None:
        with self._db.transaction():
            self._db.execute(
                "INSERT OR IGNORE INTO judgements (scorer, key, reason, created) VALUES (?, ?, ?, ?)",
                (self._judge, digest(question), reply, time.time()),
            )
