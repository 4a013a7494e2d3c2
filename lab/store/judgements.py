"""What judges have said, so that no judgement is paid for twice."""

import time
from dataclasses import dataclass

from lab.store.database import Database
from lab.store.replies import PROMPT_OF_QUESTION
from lab.types import Conversation, digest, question_key


@dataclass(frozen=True)
class Judgement:
    value: float | None
    """The expected index of the option that the judge picks. None is no opinion."""
    reason: str = ""


class Judgements:
    def __init__(self, db: Database, judge: str) -> None:
        """`judge` identifies the model alone, since a question holds its rubric."""
        self._db, self._judge = db, digest(judge)

    def get(self, question: str) -> Judgement | None:
        sql = "SELECT value, reason FROM judgements WHERE (scorer, key) = (?, ?)"
        row = self._db.execute(sql, (self._judge, digest(question))).fetchone()
        return row and Judgement(*row)

    def add(self, question: str, prompt: Conversation, said: Judgement) -> None:
        with self._db.transaction():
            self._db.execute(
                f"INSERT OR IGNORE INTO judgements VALUES (?, ?, {PROMPT_OF_QUESTION}, ?, ?, ?)",
                (self._judge, digest(question), question_key(prompt), said.value, said.reason, time.time()),
            )
