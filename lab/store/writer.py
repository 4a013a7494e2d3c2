"""Storing an import's packed rows, with all that undoing it will need.

A new row carries the import's id. One that was already there is noted as repeated, with what the import
said of it.
"""

import json
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from lab.store import datasets, votes
from lab.store.database import Database
from lab.types import Split, Vote, digest

_UNNAMED_SOURCES = ("import", "edit")


class Writer:
    """Each method that writes says whether it stored anything new."""

    def __init__(self, db: Database, dataset_id: int, import_id: int, held_out: set[str]) -> None:
        """A prompt that any row marks as test is in `held_out`, and stays out of training."""
        self._db, self._dataset_id, self._import_id, self._held_out = db, dataset_id, import_id, held_out
        self._now = time.time()
        self._last = {
            table: db.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchone()[0]
            for table in ("prompts", "responses", "votes", "texts")
        }
        """Rows with higher ids are this import's own."""
        self._replaced: dict[int, int] = {}
        """Votes that are to give way, and to which."""
        self._repeated: set[int] = set()
        self._raters: dict[int, str] = {}

    def other_split(self, entries: Sequence[Any]) -> Split | None:
        for key, question, wanted, *_ in entries:
            if wanted:
                stored = datasets.stored_split(self._db, self._dataset_id, key, question)
                settled: Split = stored or ("test" if question in self._held_out else wanted)
                if settled != wanted:
                    return settled
        return None

    def text(self, packed: Any) -> bool:
        row = self._dataset_id, *packed, self._import_id
        text_id, added = self._db.insert_once("texts", "dataset_id", "text, split, import_id", row)
        self._note_repeat("texts", text_id)
        return added

    def entry(self, packed: Any) -> bool:
        key, question, _, split, messages, columns, responses, new_votes = packed
        row = key, question, messages, "test" if question in self._held_out else split
        prompt_id, new = datasets.insert_prompt(self._db, self._dataset_id, row, columns, self._import_id)
        changed = new or self._prompt_again(prompt_id, columns)
        stored = [self._response(prompt_id, response) for response in responses]
        ids = [response_id for response_id, _ in stored]
        old = new_votes and prompt_id <= self._last["prompts"]
        standing = votes.of_prompt(self._db, prompt_id) if old else []
        earlier = [vote for vote in standing if vote.id <= self._last["votes"]]
        cast = [self._vote(prompt_id, ids, vote, earlier) for vote in new_votes]
        return changed or any(cast) or any(added for _, added in stored)

    def retract_replaced(self) -> Counter[str]:
        """Counted by rater. Last, since a file may hold votes in both orders, and repeat only one."""
        for vote_id in (replaced := self._replaced.keys() - self._repeated):
            votes.retract(self._db, vote_id, self._replaced[vote_id])
        return Counter(self._raters[vote_id] for vote_id in replaced)

    def _prompt_again(self, prompt_id: int, columns: str) -> bool:
        """A column takes the first value that this import gives it, so importing twice changes nothing."""
        db, key, given = self._db, (prompt_id, self._import_id), json.loads(columns)
        (previous,) = db.execute("SELECT columns FROM prompts WHERE id = ?", (prompt_id,)).fetchone()
        stored = json.loads(previous)
        if prompt_id > self._last["prompts"]:
            given |= stored
        else:
            sql = "SELECT columns FROM repeated_prompts WHERE (row_id, import_id) = (?, ?)"
            for (earlier,) in db.execute(sql, key):
                given |= json.loads(earlier)
            db.execute(
                "INSERT INTO repeated_prompts VALUES (?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET columns = excluded.columns",
                (*key, json.dumps(given), previous),
            )
        return bool(given) and datasets.set_columns(db, prompt_id, stored | given)

    def _response(self, prompt_id: int, packed: Any) -> tuple[int, bool]:
        db, (_, _, ended, source, *_, demonstration) = self._db, packed
        response_id, added = datasets.insert_response(db, prompt_id, packed, self._import_id)
        if added:
            return response_id, True
        promoted = demonstration and datasets.set_demonstration(db, response_id, True)
        known = "SELECT 1 FROM response_sources WHERE id = ? AND source = ?"
        new_source = (
            source not in _UNNAMED_SOURCES and not db.execute(known, (response_id, source)).fetchone()
        )
        if new_source or response_id <= self._last["responses"]:
            db.execute(
                "INSERT INTO repeated_responses VALUES (NULL, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
                "demonstration = demonstration OR excluded.demonstration, "
                "promoted = promoted OR excluded.promoted",
                (response_id, self._import_id, source, ended, demonstration, promoted),
            )
        return response_id, promoted or new_source

    def _vote(self, prompt_id: int, ids: Sequence[int], packed: Any, earlier: Sequence[Vote]) -> bool:
        key, rater, kind, ranking, shown, label, note, seconds, created = packed
        vote = (rater, kind, ranking.format(*ids), shown.format(*ids), label, note)
        rivals = [other for other in earlier if (other.rater, other.kind) == (rater, kind)]
        if rivals:
            tiers = [set(tier) for tier in json.loads(vote[2])]
            rivals = [other for other in rivals if set(other.responses) == set().union(*tiers)]
            said = tiers, json.loads(vote[3]), label, note
            for other in rivals:
                if (
                    list(map(set, other.ranking)),
                    list(other.shown),
                    other.label,
                    other.note,
                ) == said and created in (None, other.created):
                    self._repeated.add(other.id)
                    self._note_repeat("votes", other.id)
                    return False
            if created is None and rivals:  # Going back to an earlier file brings its votes back.
                key = digest(key, [other.id for other in rivals])
        # A vote exported from this dataset is here under its first writer's key.
        same = "(prompt_id, +rater, kind, ranking, shown, label, note, created) IS (?, ?, ?, ?, ?, ?, ?, ?)"
        if created is None:
            created = self._now
        elif twin := self._db.execute(
            f"SELECT id FROM votes WHERE {same}", (prompt_id, *vote, created)
        ).fetchone():
            self._note_repeat("votes", twin["id"])
            return False
        row = *vote, seconds, created, None
        vote_id, added = votes.insert(self._db, prompt_id, key, row, self._import_id)
        self._note_repeat("votes", vote_id)
        for other in rivals if added else ():
            older, newer = (other.id, vote_id) if other.created <= created else (vote_id, other.id)
            self._replaced[older], self._raters[older] = newer, rater
        return added

    def _note_repeat(self, table: str, row_id: int) -> None:
        if row_id <= self._last[table]:
            self._db.execute(
                f"INSERT OR IGNORE INTO repeated_{table} VALUES (?, ?)", (row_id, self._import_id)
            )
