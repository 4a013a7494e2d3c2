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

from lab.store import datasets, votes
from lab.store.database import Database
from lab.types import (
    Columns,
    Conversation,
    Label,
    Progress,
    Ranking,
    RaterKind,
    Split,
    Vote,
    digest,
    no_progress,
)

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
    """A vote that is not stored yet. Its numbers are indices into the entry's responses."""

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
    columns: Columns = field(default_factory=dict)


@dataclass(frozen=True)
class Document:
    """Plain text for pretraining."""

    text: str
    split: Split | None = None


@dataclass
class IntakeResult:
    """What became of the rows, by their numbers."""

    import_id: int | None = None
    added: int = 0
    known: list[int] = field(default_factory=list)
    """Rows that held nothing new."""
    replaced: int = 0
    """Votes that gave way to a later one by the same rater on the same responses."""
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
        texts = [(digest(d.text), d.text, d.split or "train") for d in items if isinstance(d, Document)]
        entries = [_pack(item) for item in items if isinstance(item, Entry)]
        self._held_out.update(question for _, question, wanted, *_ in entries if wanted == "test")
        packed = marshal.dumps((row, texts, entries))
        self.rows += 1
        self._batch.append(packed)
        self._batch_bytes += len(packed)
        if self._batch_bytes > _BATCH_BYTES:
            self._flush()

    def commit(
        self, db: Database, dataset: str, progress: Progress = no_progress, file: str | None = None
    ) -> IntakeResult:
        """Store every row in the dataset, making it if need be. `file` names an import, for undoing it."""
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
                outcome.replaced = writer.retract_replaced()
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
    responses = [datasets.response_row(r.text, r.ended, r.source, r.demonstration) for r in entry.responses]
    keys = [key for key, *_ in responses]
    packed = []
    for v in entry.votes:
        tiers = [sorted(keys[index] for index in tier) for tier in v.ranking]
        key = digest(v.rater, v.kind, tiers, [keys[index] for index in v.shown], v.label, v.note, v.created)
        # Templates, for the responses' ids to be put in.
        ranking = "[" + ", ".join(map(_template, v.ranking)) + "]"
        packed.append(
            (key, v.rater, v.kind, ranking, _template(v.shown), v.label, v.note, v.seconds, v.created)
        )
    key, question, messages, split = datasets.prompt_row(entry.prompt, entry.split)
    columns = json.dumps(entry.columns, ensure_ascii=False) if entry.columns else None
    return key, question, entry.split, split, messages, columns, responses, packed


def _template(indices: Sequence[int]) -> str:
    return "[" + ", ".join(f"{{{index}}}" for index in indices) + "]"


class _Writer:
    """Each method that writes says whether it stored anything new."""

    def __init__(self, db: Database, dataset_id: int, held_out: set[str]) -> None:
        """A prompt that any row marks as test is in `held_out`, and stays out of training."""
        self._db, self._dataset_id, self._held_out = db, dataset_id, held_out
        self._now = time.time()
        (self._last_vote,) = db.execute("SELECT coalesce(max(id), 0) FROM votes").fetchone()
        self._replaced: set[int] = set()
        self._repeated: set[int] = set()

    def other_split(self, entries: Sequence[Any]) -> Split | None:
        for key, question, wanted, *_ in entries:
            if wanted:
                stored = datasets.stored_split(self._db, self._dataset_id, key, question)
                settled: Split = stored or ("test" if question in self._held_out else wanted)
                if settled != wanted:
                    return settled
        return None

    def text(self, packed: Any) -> bool:
        return self._db.insert_once("texts", "dataset_id", "text, split", (self._dataset_id, *packed))[1]

    def entry(self, packed: Any) -> bool:
        key, question, _, split, messages, columns, responses, new_votes = packed
        row = key, question, messages, "test" if question in self._held_out else split
        prompt_id, new = datasets.insert_prompt(self._db, self._dataset_id, row)
        if columns:
            sql = "UPDATE prompts SET columns = json_patch(columns, ?) WHERE id = ?"
            self._db.execute(sql, (columns, prompt_id))
        stored = [datasets.insert_response(self._db, prompt_id, response) for response in responses]
        ids = [response_id for response_id, _ in stored]
        standing = votes.of_prompt(self._db, prompt_id) if new_votes and self._last_vote and not new else []
        earlier = [vote for vote in standing if vote.id <= self._last_vote]
        cast = [self._vote(prompt_id, ids, vote, earlier) for vote in new_votes]
        return new or any(cast) or any(changed for _, changed in stored)

    def retract_replaced(self) -> int:
        """Last, since one file may hold a rater's votes on a pair in both orders, and repeat only one."""
        for vote_id in (replaced := self._replaced - self._repeated):
            votes.retract(self._db, vote_id)
        return len(replaced)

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
                    return False
            if created is None and rivals:  # Going back to an earlier file brings its votes back.
                key = digest(key, [other.id for other in rivals])
        # A vote exported from this dataset is here under its first writer's key.
        same = "(prompt_id, +rater, kind, ranking, shown, label, note, created) IS (?, ?, ?, ?, ?, ?, ?, ?)"
        if created is None:
            created = self._now
        elif self._db.execute(f"SELECT 1 FROM votes WHERE {same}", (prompt_id, *vote, created)).fetchone():
            return False
        vote_id, added = votes.insert(self._db, prompt_id, key, (*vote, seconds, created, None))
        if added:
            self._replaced.update(other.id if other.created <= created else vote_id for other in rivals)
        return added
