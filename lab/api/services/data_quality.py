"""How far a dataset's rating has got, and whether its votes can be trusted."""

from typing import TYPE_CHECKING

from lab import kept
from lab.api.services import Service
from lab.load import load_taste
from lab.rating import pool
from lab.rating.agreement import Agreement, RaterPair
from lab.rating.pair_labels import JudgedPair, Side
from lab.rating.pool import TeamProgress
from lab.rating.rater_bias import RaterBias
from lab.rating.statistics import StatisticsFollower
from lab.store import datasets, votes

if TYPE_CHECKING:
    from lab.analysis.taste.report import Taste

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

_SCORERS = kept.Cache()
"""Those that criteria name. A page is drawn again after every vote, and must not load them each time."""


class DataQuality(Service):
    def progress(self, dataset: str) -> TeamProgress:
        return pool.progress(self._db, dataset)

    def follower(self, dataset: str) -> StatisticsFollower:
        """Keep it: only its first read goes through every vote."""
        return StatisticsFollower(self._db, dataset)

    def taste(self, dataset: str) -> "Taste":
        """Without the sentence encoder, so that it keeps up with the votes. Raises `TooFewVotes`."""
        with kept.keeping_models(_SCORERS):
            return load_taste(self._db, dataset, meaning=False)

    def fingerprint(self) -> object:
        """Cheap to take, and different whenever a dataset is."""
        every = datasets.every(self._db)
        return votes.latest_change(self._db), [(one, datasets.count_texts(self._db, one.id)) for one in every]
