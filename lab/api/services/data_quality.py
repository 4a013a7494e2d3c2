"""How far a dataset's rating has got, and whether its votes can be trusted."""

from lab.api.workspace import Workspace
from lab.rating import pool, search
from lab.rating.agreement import Agreement, agreement, disputed
from lab.rating.pair_labels import JudgedPair, Side
from lab.rating.pool import TeamProgress
from lab.rating.rater_bias import RaterBias, rater_bias
from lab.store import datasets
from lab.types import DatasetInfo, Thread

__all__ = ["Agreement", "DataQuality", "JudgedPair", "RaterBias", "Side", "TeamProgress"]


class DataQuality:
    def __init__(self, workspace: Workspace) -> None:
        self._db = workspace._db

    def datasets(self) -> list[DatasetInfo]:
        return datasets.every(self._db)

    def progress(self, dataset: str) -> TeamProgress:
        return pool.progress(self._db, dataset)

    def statistics(self, dataset: str, disputes: int) -> tuple[Agreement, list[RaterBias], list[JudgedPair]]:
        """The raters' agreement, each one's bias, and up to `disputes` pairs on which they differ."""
        return (
            agreement(self._db, dataset),
            rater_bias(self._db, dataset),
            disputed(self._db, dataset, disputes),
        )

    def search(self, dataset: str, text: str, limit: int) -> list[Thread]:
        return search.search(self._db, dataset, text, limit)
