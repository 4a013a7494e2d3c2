"""What `lab import`, `lab export`, `lab backup` and the Data tab need beyond the public API."""

import os
from typing import Literal, TextIO

from lab.api.workspace import Workspace
from lab.data import export
from lab.data.backup import Backup, backup
from lab.data.importing import ALREADY_THERE, Preview, Skipped, preview
from lab.data.layouts.columns import ROLES, parse_map
from lab.rating import pool
from lab.store import datasets
from lab.types import DatasetInfo, Progress, Split

__all__ = ["ALREADY_THERE", "ROLES", "DataService", "Preview", "Skipped", "parse_map", "preview"]


class DataService:
    def __init__(self, workspace: Workspace) -> None:
        self._db = workspace._db

    def info(self, dataset: str | None) -> DatasetInfo | None:
        return next((info for info in datasets.every(self._db) if info.name == dataset), None)

    def next_step(self, dataset: str) -> Literal["generate", "rate", "train"]:
        team = pool.progress(self._db, dataset)
        if team.finished < team.pairs:
            return "rate"
        counts = datasets.counts(self._db, datasets.get(self._db, dataset).id)
        return "train" if counts.votes or counts.demonstrations or counts.texts else "generate"

    def export(
        self,
        dataset: str,
        kind: str,
        out: os.PathLike[str] | TextIO,
        split: Split | None,
        *,
        as_list: bool = False,
    ) -> int:
        """Write the rows and count them. A stream gets JSON Lines, or with `as_list` one JSON document."""
        if as_list and not isinstance(out, os.PathLike):
            return export.write_list(export.rows_of(self._db, dataset, kind, split), out)
        return export.export_data(self._db, dataset, kind, out, split)

    def backup(self, target: os.PathLike[str], progress: Progress) -> Backup:
        return backup(self._db, target, progress)
