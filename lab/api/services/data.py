"""What `lab import`, `lab backup` and the Data tab need beyond the public API."""

from pathlib import Path
from typing import Literal

from lab.api.workspace import Workspace
from lab.data.backup import Backup, backup
from lab.data.importing import ALREADY_THERE, Preview, Skipped, preview
from lab.data.layouts.columns import ROLES, parse_map
from lab.rating import pool
from lab.store import datasets
from lab.types import DatasetInfo, Progress

__all__ = ["ALREADY_THERE", "ROLES", "DataService", "Preview", "Skipped", "parse_map", "preview"]


class DataService:
    def __init__(self, workspace: Workspace) -> None:
        self._db = workspace._db

    def info(self, dataset: str | None) -> DatasetInfo | None:
        return next((info for info in datasets.every(self._db) if info.name == dataset), None)

    def next_step(self, dataset: str) -> Literal["home", "rate", "train"]:
        team = pool.progress(self._db, dataset)
        if team.finished < team.pairs:
            return "rate"
        counts = datasets.counts(self._db, datasets.get(self._db, dataset).id)
        return "train" if counts.votes or counts.demonstrations or counts.texts else "home"

    def backup(self, target: Path, progress: Progress) -> Backup:
        return backup(self._db, target, progress)
