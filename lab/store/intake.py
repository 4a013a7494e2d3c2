"""Adding many rows at once, all or nothing, while holding the write lock as briefly as possible.

Reading, checking and hashing are most of an import's work, so they happen first, into a temporary
file. The one transaction that follows only inserts.
"""

import json
import marshal
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

from lab.store import datasets
from lab.store.database import Database
from lab.types import Conversation, Label, Progress, Ranking, RaterKind, Split, digest, no_progress

_BATCH_BYTES = 1 << 20
_CACHE_KB = 64_000  # Keys are hashes, so inserts touch the whole index.


@dataclass(frozen=True)
class Candidate:
    """A response that is not stored yet."""

    text: str
    ended: bool = True
    source: str = "import"
    demonstration: bool = False


@dataclass(frozen=True)
class NewVote:
    """A vote that is not stored yet. Its numbers are places in the entry's responses."""

    ranking: Ranking
    rater: str = "import"
    kind: RaterKind = "person"
    shown: tuple[int, ...] = ()
    label: Label | None = None
    note: str = ""
    seconds: float | None = None
    created: float | None = None


@dataclass(frozen=True)
class Entry:
    """A prompt with any responses and votes. With no split, the prompt's hash decides."""

    prompt: Conversation
    responses: tuple[Candidate, ...] = ()
    votes: tuple[NewVote, ...] = ()
    split: Split | None = None


@dataclass(frozen=True)
class Document:
    """Plain text for pretraining."""

    text: str
    split: Split | None = None


@dataclass
class IntakeResult:
    """What became of the rows, by their numbers."""

    added: int = 0
    known: list[int] = field(default_factory=list)
    """Rows that held nothing new."""
    misplaced: list[tuple[int, Split]] = field(default_factory=list)
    """Rows that asked for one split when their prompt is in the other, which is given."""


class Intake:
    def __init__(self, spool: IO[bytes]) -> None:
        self.rows = 0
        self._spool = spool
        self._batch: list[Any] = []
        self._batch_bytes = 0
        self._held_out: set[str] = set()

    def add(self, row: int, items: Sequence[Entry | Document]) -> None:
        texts = [(digest(item.text), item.text, item.split) for item in items if isinstance(item, Document)]
        entries = [_pack(item) for item in items if isinstance(item, Entry)]
        self._held_out.update(key for key, wanted, *_ in entries if wanted == "test")
        packed = marshal.dumps((row, texts, entries))
        self.rows += 1
        self._batch.append(packed)
        self._batch_bytes += len(packed)
        if self._batch_bytes > _BATCH_BYTES:
            self._flush()

    def commit(self, db: Database, dataset: str, progress: Progress = no_progress) -> IntakeResult:
        """Store every row in the dataset, making it if need be."""
        outcome = IntakeResult()
        cache = db.execute("PRAGMA cache_size").fetchone()[0]
        db.execute(f"PRAGMA cache_size = -{_CACHE_KB}")
        try:
            with db.transaction():
                writer = _Writer(db, datasets.ensure(db, dataset).id, self._held_out)
                for done, (row, texts, entries) in enumerate(self._spooled()):
                    if done % 2000 == 1999:
                        progress("Saving rows", done, self.rows)
                    if elsewhere := writer.other_split(entries):
                        outcome.misplaced.append((row, elsewhere))
                    elif sum(map(writer.text, texts)) + sum(map(writer.entry, entries)):
                        outcome.added += 1
                    else:
                        outcome.known.append(row)
        finally:
            db.execute(f"PRAGMA cache_size = {cache}")
        return outcome

    def _flush(self) -> None:
        marshal.dump(self._batch, self._spool)
        self._batch, self._batch_bytes = [], 0

    def _spooled(self) -> Iterator[Any]:
        self._flush()
        end = self._spool.tell()
        self._spool.seek(0)
        while self._spool.tell() < end:
            yield from map(marshal.loads, marshal.load(self._spool))


def _pack(entry: Entry) -> tuple[Any, ...]:
    """The entry as plain values, with every hash worked out."""
    key = digest(entry.prompt)
    keys = [digest(response.text) for response in entry.responses]
    responses = [
        (keys[place], r.text, r.ended, r.source, r.demonstration) for place, r in enumerate(entry.responses)
    ]
    votes = []
    for v in entry.votes:
        tiers = [sorted(keys[place] for place in tier) for tier in v.ranking]
        identity = digest(v.rater, v.kind, tiers, [keys[p] for p in v.shown], v.label, v.note, v.created)
        # Templates, for the responses' ids to be put in.
        ranking = "[" + ", ".join(map(_template, v.ranking)) + "]"
        votes.append(
            (identity, v.rater, v.kind, ranking, _template(v.shown), v.label, v.note, v.seconds, v.created)
        )
    messages = json.dumps(entry.prompt, ensure_ascii=False)
    return key, entry.split, datasets.split_of(entry.prompt), messages, responses, votes


def _template(places: Sequence[int]) -> str:
    return "[" + ", ".join(f"{{{place}}}" for place in places) + "]"


class _Writer:
    """Each method that writes says whether it stored anything new."""

    def __init__(self, db: Database, dataset_id: int, held_out: set[str]) -> None:
        """A prompt that any row marks as test is in `held_out`, and stays out of training."""
        self._held_out = held_out
        self._execute = db.execute
        self._dataset_id = dataset_id
        self._now = time.time()

    def other_split(self, entries: Sequence[Any]) -> Split | None:
        for key, wanted, *_ in entries:
            if wanted:
                stored = self._prompt(key)
                settled: Split = stored["split"] if stored else "test" if key in self._held_out else wanted
                if settled != wanted:
                    return settled
        return None

    def text(self, packed: Any) -> bool:
        key, text, split = packed
        sql = "INSERT OR IGNORE INTO texts (dataset_id, key, text, split) VALUES (?, ?, ?, ?)"
        return bool(self._execute(sql, (self._dataset_id, key, text, split or "train")).rowcount)

    def entry(self, packed: Any) -> bool:
        key, wanted, hashed, messages, responses, votes = packed
        cursor = self._execute(
            "INSERT OR IGNORE INTO prompts (dataset_id, key, messages, split) VALUES (?, ?, ?, ?)",
            (self._dataset_id, key, messages, "test" if key in self._held_out else wanted or hashed),
        )
        new = bool(cursor.rowcount)
        prompt_id = cursor.lastrowid if new else self._prompt(key)["id"]
        ids = []
        for response in responses:
            response_id, changed = self._response(prompt_id, response)
            ids.append(response_id)
            new |= changed
        for vote in votes:
            new |= self._vote(prompt_id, ids, vote)
        return new

    def _prompt(self, key: str) -> Any:
        sql = "SELECT id, split FROM prompts WHERE dataset_id = ? AND key = ?"
        return self._execute(sql, (self._dataset_id, key)).fetchone()

    def _response(self, prompt_id: int | None, packed: Any) -> tuple[int | None, bool]:
        cursor = self._execute(
            "INSERT OR IGNORE INTO responses (prompt_id, key, text, ended, source, demonstration, created) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            (prompt_id, *packed, self._now),
        )
        if cursor.rowcount:
            return cursor.lastrowid, True
        key, *_, demonstration = packed
        sql = "SELECT id, demonstration FROM responses WHERE prompt_id = ? AND key = ?"
        response_id, was = self._execute(sql, (prompt_id, key)).fetchone()
        if demonstration and not was:
            self._execute("UPDATE responses SET demonstration = 1 WHERE id = ?", (response_id,))
        return response_id, demonstration and not was

    def _vote(self, prompt_id: int | None, ids: Sequence[int | None], packed: Any) -> bool:
        key, rater, kind, ranking, shown, label, note, seconds, created = packed
        vote = (prompt_id, rater, kind, ranking.format(*ids), shown.format(*ids), label, note)
        # A vote exported from this dataset is here under its first writer's key.
        if created is not None:
            same = "prompt_id = ? AND +rater = ? AND kind = ? AND ranking = ? AND shown = ? AND label IS ?"
            sql = f"SELECT 1 FROM votes WHERE {same} AND note = ? AND created = ?"
            if self._execute(sql, (*vote, created)).fetchone():
                return False
        cursor = self._execute(
            "INSERT INTO votes (prompt_id, rater, kind, ranking, shown, label, note, key, seconds, created) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (prompt_id, key) DO NOTHING",
            (*vote, key, seconds, self._now if created is None else created),
        )
        return bool(cursor.rowcount)
