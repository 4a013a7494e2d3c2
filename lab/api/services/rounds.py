"""A dataset's rounds, as the dashboard shows them."""

from lab.analysis.rounds import history
from lab.analysis.rounds.random_share import random_share
from lab.api.round import Round
from lab.api.services import Service
from lab.store import datasets, rounds, votes
from lab.store.database import Database
from lab.types import DatasetInfo
from lab.workflows.round import report, steps, voting


class Curve:
    """The rounds that started from the same model as the latest."""

    def __init__(self, db: Database, dataset: DatasetInfo) -> None:
        every = rounds.every(db, dataset.id)
        latest = every[-1]
        self.model = latest.settings.model
        self.trained = steps.trained(db, every, self.model)
        self.best = history.best(self.trained)
        self.plateau = history.plateau(self.trained)
        self.under_way = None if latest.state == "finished" else Round(db, dataset, latest).sentence
        """What the open round is waiting for, if there is one."""
        self.random_share = random_share([pair for one in every for pair in voting.with_threads(db, one)])


class Rounds(Service):
    def datasets(self) -> list[str]:
        """Those that have had a round, the latest first."""
        every = {info.name: rounds.every(self._db, info.id) for info in datasets.every(self._db)}
        return sorted(filter(every.get, every), key=lambda name: -every[name][-1].created)

    def fingerprint(self) -> object:
        known = datasets.every(self._db)
        every = (one for info in known for one in rounds.every(self._db, info.id))
        states = [(one.id, one.state, bool(report.run_of(self._db, one))) for one in every]
        return votes.latest_change(self._db), known, states

    def curve(self, dataset: str) -> Curve:
        return Curve(self._db, datasets.get(self._db, dataset))
