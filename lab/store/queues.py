"""The queues that raters work through: one per dataset, and one per arena."""

import json
import sys
from dataclasses import dataclass

from lab.errors import LabError
from lab.store import datasets
from lab.store.database import Database

QueueRef = str | int
"""A dataset's name, or the id of a comparison that people judge."""


@dataclass(frozen=True)
class Queue:
    id: int
    dataset: str
    arena: int | None
    """The comparison's id. None for the dataset's own queue, of train prompts."""
    guidelines: str
    overlap: int
    round: int | None
    """The number of the round that is being rated, whose pairs are then the whole queue."""
    shown_columns: list[str]
    rate_only: dict[str, str]
    """The columns of the prompts to offer. An arena offers all of its own."""

    @property
    def ref(self) -> QueueRef:
        return self.arena or self.dataset

    @property
    def label(self) -> str:
        """What raters know it by. A comparison's own name would give its models away."""
        return f"Arena {self.arena} ({self.dataset})" if self.arena else self.dataset


def every(db: Database) -> list[Queue]:
    """Arenas, newest first, then datasets by name. An arena's overlap has no limit."""
    rows = db.execute(
        "SELECT q.id, name, comparison_id, guidelines, iif(comparison_id, ?, overlap), (SELECT number "
        "FROM rounds r WHERE r.dataset_id = d.id AND state = 'rating' AND comparison_id IS NULL), "
        "shown_columns, iif(comparison_id, '{}', rate_only) "
        "FROM queues q JOIN datasets d ON d.id = dataset_id ORDER BY comparison_id DESC, name",
        (sys.maxsize,),
    )
    return [Queue(*row[:6], *map(json.loads, row[6:])) for row in rows]


def get(db: Database, ref: QueueRef) -> Queue:
    if isinstance(ref, str):
        datasets.get(db, ref)
    if queue := next((queue for queue in every(db) if queue.ref == ref), None):
        return queue
    raise LabError("There is no such arena. Choose one from the list.")
