"""Keys version 1's votes from endpoints by what was asked, since no reply was stored with them.

Those votes have no note, and their judge was given neither guidelines nor a right answer.
"""

import json
import sqlite3
from pathlib import Path

from lab.frozen.hashes import digest


def migrate(connection: sqlite3.Connection, root: Path) -> None:
    (guard,) = connection.execute(
        "SELECT sql FROM sqlite_master WHERE name = 'votes_are_never_changed'"
    ).fetchone()
    connection.execute("DROP TRIGGER votes_are_never_changed")
    for vote_id, prompt_id, rater, ranking in connection.execute(
        "SELECT id, prompt_id, rater, ranking FROM standing_votes "
        "WHERE kind = 'scorer' AND rater GLOB 'llm:*#*' AND note = '' AND key NOT GLOB 'round *'"
    ).fetchall():
        retracted = connection.execute(
            "SELECT id FROM votes JOIN retractions ON vote_id = id WHERE (prompt_id, +rater) = (?, ?) "
            "ORDER BY id",
            (prompt_id, rater),
        ).fetchall()
        responses = sorted(response for tier in json.loads(ranking) for response in tier)
        key = digest(rater, [responses, "", ""], [earlier for (earlier,) in retracted])
        connection.execute("UPDATE OR IGNORE votes SET key = ? WHERE id = ?", (key, vote_id))
    connection.execute(guard)
