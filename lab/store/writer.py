"""Storing an import's packed rows, with all that undoing it will need.

A new row carries the import's id. One that was already there is noted as repeated, with what the import
said of it.
"""

import json
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from lab.store import datasets, votes
from lab.store.database import Database
from lab.types import Questions, Split, Vote, digest


class PackedEntry(NamedTuple):
    """An entry as the columns of its rows, with every hash worked out."""

    prompt: dict[str, Any]
    questions: Questions
    wanted: Split | None
    responses: list[dict[str, Any]]
    votes: list[tuple[str, dict[str, Any]]]
    """Each one's key and fields. Its numbers are indices into `responses`."""


class Writer:
    """Each method that writes says whether it stored anything new."""

    def __init__(self, db: Database, dataset_id: int, import_id: int, held_out: set[str]) -> None:
        """A prompt that any row marks as test is in `held_out`, and stays out of training."""
        self._db, self._dataset_id, self._import_id, self._held_out = db, dataset_id, import_id, held_out
        self._now = time.time()
        tables = ("prompts", "responses", "votes", "texts")
        self._last = {table: db.value(f"SELECT coalesce(max(id), 0) FROM {table}") for table in tables}
        """Rows with higher ids are this import's own."""
        self._replaced: dict[int, int] = {}
        """Votes that are to give way, and to which."""
        self._repeated: set[int] = set()
        self._raters: dict[int, str] = {}

    def other_split(self, entries: Sequence[PackedEntry]) -> Split | None:
        for entry in (entry for entry in entries if entry.wanted):
            settled = datasets.stored_split(self._db, self._dataset_id, entry.prompt) or self._split(entry)
            if settled != entry.wanted:
                return settled
        return None

    def text(self, columns: dict[str, Any]) -> bool:
        row = {**columns, "dataset_id": self._dataset_id, "import_id": self._import_id}
        text_id, added = self._db.insert_once("texts", "dataset_id", row)
        self._note_repeat("texts", text_id)
        return added

    def entry(self, entry: PackedEntry) -> bool:
        row = {**entry.prompt, "split": self._split(entry), "import_id": self._import_id}
        prompt_id, new = datasets.insert_prompt(self._db, self._dataset_id, row)
        changed = new or self._prompt_again(prompt_id, row["columns"])
        stored = [self._response(prompt_id, response) for response in entry.responses]
        ids = [response_id for response_id, _ in stored]
        old = entry.votes and prompt_id <= self._last["prompts"]
        standing = votes.of_prompt(self._db, prompt_id) if old else []
        earlier = [vote for vote in standing if vote.id <= self._last["votes"]]
        for key, given in entry.votes:
            ranking = tuple(tuple(ids[index] for index in tier) for tier in given["ranking"])
            placed = {**given, "ranking": ranking, "shown": tuple(ids[index] for index in given["shown"])}
            changed |= self._vote(Vote(prompt_id, **placed), key, given["created"], earlier)
        return changed or any(added for _, added in stored)

    def arena_vote(self, vote: Vote, arena: int) -> bool:
        standing = votes.of_prompt(self._db, vote.prompt_id, arena)
        earlier = [other for other in standing if other.id <= self._last["votes"]]
        key = digest(arena, vote.rater, vote.ranking, vote.label, vote.note)
        return self._vote(vote, key, None, earlier, arena)

    def retract_replaced(self) -> Counter[str]:
        """Counted by rater. Last, since a file may hold votes in both orders, and repeat only one."""
        for vote_id in (replaced := self._replaced.keys() - self._repeated):
            votes.retract(self._db, vote_id, self._replaced[vote_id])
        return Counter(self._raters[vote_id] for vote_id in replaced)

    def _split(self, entry: PackedEntry) -> Split:
        return "test" if entry.prompt["question"] in self._held_out else entry.prompt["split"]

    def _prompt_again(self, prompt_id: int, columns: str) -> bool:
        """A column takes the first value that this import gives it, so importing twice changes nothing."""
        db, key, given = self._db, (prompt_id, self._import_id), json.loads(columns)
        previous = db.value("SELECT columns FROM prompts WHERE id = ?", prompt_id)
        stored = json.loads(previous)
        if prompt_id > self._last["prompts"]:
            given |= stored
        else:
            sql = "SELECT columns FROM repeated_prompts WHERE (row_id, import_id) = (?, ?)"
            given |= json.loads(db.value(sql, *key) or "{}")
            db.execute(
                "INSERT INTO repeated_prompts VALUES (?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET columns = excluded.columns",
                (*key, json.dumps(given), previous),
            )
        return bool(given) and datasets.set_columns(db, prompt_id, stored | given)

    def _response(self, prompt_id: int, given: dict[str, Any]) -> tuple[int, bool]:
        db, source, demonstration = self._db, given["source"], given["demonstration"]
        row = {**given, "prompt_id": prompt_id, "created": time.time(), "import_id": self._import_id}
        response_id, added = db.insert_once("responses", "prompt_id", row)
        if added:
            return response_id, True
        promoted = demonstration and datasets.set_demonstration(db, response_id, True)
        known = "SELECT 1 FROM response_sources WHERE id = ? AND source = ?"
        new_source = source not in datasets.UNNAMED_SOURCES and not db.value(known, response_id, source)
        if new_source or response_id <= self._last["responses"]:
            db.execute(
                "INSERT INTO repeated_responses VALUES (NULL, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
                "demonstration = demonstration OR excluded.demonstration, "
                "promoted = promoted OR excluded.promoted",
                (response_id, self._import_id, source, given["ended"], demonstration, promoted),
            )
        return response_id, promoted or new_source

    def _vote(
        self, vote: Vote, key: str, created: float | None, earlier: Sequence[Vote], arena: int | None = None
    ) -> bool:
        rivals = [other for other in earlier if _subject(other) == _subject(vote)]
        for other in rivals:
            if _opinion(other) == _opinion(vote) and created in (None, other.created):
                self._repeated.add(other.id)
                self._note_repeat("votes", other.id)
                return False
        if created is None:
            created = self._now
            if rivals:  # Going back to an earlier file brings its votes back.
                key = digest(key, [other.id for other in rivals])
        elif twin := votes.twin(self._db, vote):  # Exported from this dataset, under its first writer's key
            self._note_repeat("votes", twin)
            return False
        columns = {"key": key, "created": created, "import_id": self._import_id, "comparison_id": arena}
        vote_id, added = votes.insert(self._db, vote, **columns)
        self._note_repeat("votes", vote_id)
        for other in rivals if added else ():
            older, newer = (other.id, vote_id) if other.created <= created else (vote_id, other.id)
            self._replaced[older], self._raters[older] = newer, vote.rater
        return added

    def _note_repeat(self, table: str, row_id: int) -> None:
        if row_id <= self._last[table]:
            sql = f"INSERT OR IGNORE INTO repeated_{table} VALUES (?, ?)"
            self._db.execute(sql, (row_id, self._import_id))


def _subject(vote: Vote) -> object:
    return vote.rater, vote.kind, set(vote.judged)


def _opinion(vote: Vote) -> object:
    return list(map(set, vote.ranking)), vote.shown, vote.label, vote.note
