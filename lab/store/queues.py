"""The queues that raters work through: one per dataset, and one per arena."""

import json
import sys
from dataclasses import dataclass

from lab.errors import LabError
from lab.store import datasets
from lab.store.database import Database


@dataclass(frozen=True)
class Queue:
    id: int
    dataset_id: int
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
    def ref(self) -> str | int:
        return self.arena or self.dataset

    @property
    def label(self) -> str:
        """What raters know it by. A comparison's own name would give its models away."""
        return f"Arena {self.arena} ({self.dataset})" if self.arena else self.dataset


QueueRef = str | int | Queue
"""A dataset's name, the id of a comparison that people judge, or a queue as it was read before."""


def every(db: Database) -> list[Queue]:
    """Arenas, newest first, then datasets by name. An arena's overlap has no limit."""
    rows = db.execute(
        "SELECT q.id, d.id, name, comparison_id, guidelines, iif(comparison_id, ?, overlap), (SELECT number "
        "FROM rounds r WHERE r.dataset_id = d.id AND state = 'rating' AND comparison_id IS NULL), "
        "shown_columns, iif(comparison_id, '{}', rate_only) "
        "FROM queues q JOIN datasets d ON d.id = dataset_id ORDER BY comparison_id DESC, name",
        (sys.maxsize,),
    )
    return [Queue(*row[:7], *map(json.loads, row[7:])) for row in rows]


def get(db: Database, ref: QueueRef) -> Queue:
    if isinstance(ref, str):
        return of_dataset(db, ref)
    if isinstance(ref, Queue):
        return get(db, ref.arena) if ref.arena else of_dataset(db, ref.dataset_id)
    if queue := next((queue for queue in every(db) if queue.arena == ref), None):
        return queue
    raise LabError("There is no such arena. Choose one from the list.")


def of_dataset(db: Database, dataset: datasets.DatasetRef) -> Queue:
    with db.reading():
        dataset_id = datasets.get(db, dataset).id
        return next(queue for queue in every(db) if (queue.dataset_id, queue.arena) == (dataset_id, None))
