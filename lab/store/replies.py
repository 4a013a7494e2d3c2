"""What endpoints have answered, so that no call is paid for twice."""

import json
from collections.abc import Sequence
from typing import Any

from lab.store.database import Database
from lab.types import Conversation, question_key

PROMPT_OF_QUESTION = (
    "(SELECT min(id) FROM prompts WHERE dataset_id IN (SELECT id FROM datasets) AND question = ?)"
)
"""Ties a row to a stored prompt, if there is one, so that deleting the prompt erases it."""


class Replies:
    def __init__(self, db: Database, endpoint: str) -> None:
        self._db, self._endpoint = db, endpoint

    def get(self, key: str) -> dict[str, Any] | None:
        sql = "SELECT reply FROM replies WHERE (endpoint, key) = (?, ?)"
        row = self._db.execute(sql, (self._endpoint, key)).fetchone()
        return row and json.loads(row["reply"])

    def add(self, key: str, prompt: Conversation, reply: dict[str, Any], ignored: Sequence[str]) -> None:
        with self._db.transaction():
            self._db.execute(
                f"INSERT OR IGNORE INTO replies VALUES (?, ?, {PROMPT_OF_QUESTION}, ?, ?)",
                (self._endpoint, key, question_key(prompt), json.dumps(reply), json.dumps(ignored)),
            )

    def ignored(self) -> list[str]:
        sql = "SELECT DISTINCT value FROM replies, json_each(ignored) WHERE endpoint = ? ORDER BY value"
        return [name for (name,) in self._db.execute(sql, (self._endpoint,))]
