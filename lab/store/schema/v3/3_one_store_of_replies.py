"""Moves what judges have said into `replies`, which now knows each model by a hash of its identity."""

import json
import re
import sqlite3
from pathlib import Path
from typing import Any

from lab.frozen.hashes import digest

_REFUSED = "The judge gave no answer: "
_OF_LOCAL_WEIGHTS = re.compile(r"\w, with a probability of \d+%\.")
_AS_ASKED = re.compile(r"\W*[AB1-9]\W*|.*\bverdict\W*:\W*[AB]\W*", re.IGNORECASE)
_HAND_ON = """
CREATE TRIGGER a_prompt_hands_on_its_replies BEFORE DELETE ON prompts
BEGIN
    UPDATE replies SET prompt_id = coalesce((SELECT min(id) FROM prompts WHERE id != old.id
        AND dataset_id IN (SELECT id FROM datasets) AND question = old.question), old.id)
    WHERE prompt_id = old.id;
END
"""


def migrate(connection: sqlite3.Connection, root: Path) -> None:
    connection.create_function("digest", 1, digest)
    connection.execute("DROP TRIGGER a_prompt_hands_on_its_replies")
    connection.execute("ALTER TABLE replies RENAME COLUMN endpoint TO model")
    connection.execute("UPDATE replies SET model = digest(model)")
    judgements = connection.execute("SELECT scorer, key, prompt_id, value, reason FROM judgements")
    connection.executemany(
        "INSERT INTO replies VALUES (?, ?, ?, ?, '[]')",
        (
            (model, key, prompt_id, json.dumps(reply))
            for model, key, prompt_id, value, reason in judgements
            if (reply := _reply(value, reason))
        ),
    )
    connection.execute("DROP TABLE judgements")
    connection.execute(_HAND_ON)


def _reply(value: float | None, reason: str) -> dict[str, Any] | None:
    """None for a reply in another form than was asked for. Its choice was a guess, so it is asked again."""
    if value is None:
        return {"reason": reason.removeprefix(_REFUSED)} if reason.startswith(_REFUSED) else None
    if _OF_LOCAL_WEIGHTS.fullmatch(reason):
        return {"value": value, "reason": reason}
    return {"text": reason, "ended": True} if _AS_ASKED.fullmatch(reason) else None
