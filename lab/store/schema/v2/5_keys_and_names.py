"""Gives each prompt its question's key, and takes addresses out of the names of judges."""

import hashlib
import json
import sqlite3
import unicodedata
from pathlib import Path

from lab.frozen.judge_names import without_address


def migrate(connection: sqlite3.Connection, root: Path) -> None:
    connection.create_function("question_key", 1, _question_key)
    connection.execute("UPDATE prompts SET question = question_key(messages)")

    (guard,) = connection.execute(
        "SELECT sql FROM sqlite_master WHERE name = 'votes_are_never_changed'"
    ).fetchone()
    connection.execute("DROP TRIGGER votes_are_never_changed")
    judges = connection.execute(
        "SELECT rater FROM votes WHERE kind = 'scorer' UNION SELECT scorer FROM evaluations "
        "UNION SELECT scorer FROM comparisons WHERE scorer IS NOT NULL"
    ).fetchall()
    for old in (name for (name,) in judges if without_address(name) != name):
        names = {"old": old, "new": without_address(old)}
        names |= {f"{key}_json": json.dumps(name)[1:-1] for key, name in names.items()}
        for sql in (
            "UPDATE votes SET rater = :new WHERE (kind, rater) = ('scorer', :old)",
            "UPDATE comparisons SET scorer = :new, cautions = replace(cautions, :old_json, :new_json) "
            "WHERE scorer = :old",
            "UPDATE OR REPLACE evaluations SET scorer = :new, report = replace(report, :old_json, :new_json) "
            "WHERE scorer = :old",
        ):
            connection.execute(sql, names)
    connection.execute(guard)


def _question_key(messages: str) -> str:
    prompt = json.loads(messages)
    turns = [turn for turn in prompt if turn["role"] != "system"] or prompt
    plain = [{**turn, "content": unicodedata.normalize("NFC", turn["content"]).strip()} for turn in turns]
    return hashlib.sha256(json.dumps([plain], sort_keys=True).encode()).hexdigest()[:32]
