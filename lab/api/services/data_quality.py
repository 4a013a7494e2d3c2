"""How far a dataset's rating has got, and whether its votes can be trusted."""

from lab.api.services import Service
from lab.rating import pool
from lab.rating.agreement import Agreement, RaterPair
from lab.rating.pair_labels import JudgedPair, Side
from lab.rating.pool import TeamProgress
from lab.rating.rater_bias import RaterBias
from lab.rating.statistics import StatisticsFollower
from lab.store import datasets, votes

__all__ = [
    "Agreement",
    "DataQuality",
    "JudgedPair",
    "RaterBias",
    "RaterPair",
    "Side",
    "StatisticsFollower",
    "TeamProgress",
]


class DataQuality(Service):
    def progress(self, dataset: str) -> TeamProgress:
        return pool.progress(self._db, dataset)

    def follower(self, dataset: str) -> StatisticsFollower:
        """Keep it: only its first read goes through every vote."""
        return StatisticsFollower(self._db, dataset)

    def fingerprint(self) -> object:
        """Cheap to take, and different whenever a dataset is."""
        every = datasets.every(self._db)
        return votes.latest_change(self._db), [(one, datasets.count_texts(self._db, one.id)) for one in every]
