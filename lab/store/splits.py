"""Making test prompts of train prompts that nothing has learned from."""

import json
from collections.abc import Collection

from lab.store.database import Database

_OF_QUESTIONS = "SELECT id FROM prompts WHERE dataset_id = ? AND question IN (SELECT value FROM json_each(?))"


def untouched(db: Database, dataset_id: int) -> list[str]:
    """Train questions with no vote or demonstration, which no rater has seen. The order is a hash's."""
    return db.column(
        "SELECT question FROM prompts p WHERE (dataset_id, split) = (?, 'train') GROUP BY question "
        "HAVING NOT max(EXISTS (SELECT 1 FROM votes WHERE prompt_id = p.id) "
        "OR EXISTS (SELECT 1 FROM assignments WHERE prompt_id = p.id) "
        "OR EXISTS (SELECT 1 FROM responses WHERE prompt_id = p.id AND demonstration)) ORDER BY question",
        dataset_id,
    )


def make_test(db: Database, dataset_id: int, questions: Collection[str]) -> None:
    chosen = dataset_id, json.dumps(list(questions))
    with db.transaction():
        db.execute(f"UPDATE prompts SET split = 'test' WHERE id IN ({_OF_QUESTIONS})", chosen)
        db.execute(f"INSERT INTO prompt_changes (prompt_id) {_OF_QUESTIONS}", chosen)
        for table in ("pairs", "stale_prompts"):
            db.execute(f"DELETE FROM {table} WHERE prompt_id IN ({_OF_QUESTIONS})", chosen)
