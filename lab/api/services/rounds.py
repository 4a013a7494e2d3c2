"""A dataset's rounds, as the dashboard shows them."""

from dataclasses import dataclass

from lab.analysis.rounds import history
from lab.analysis.rounds.history import TrainedRound
from lab.analysis.rounds.random_share import RandomShare, random_share
from lab.api.round import Round
from lab.api.workspace import Workspace
from lab.store import datasets, rounds, votes
from lab.workflows.round import report, steps, voting


@dataclass(frozen=True)
class Curve:
    """The rounds that started from the same model as the latest."""

    model: str
    trained: list[TrainedRound]
    best: TrainedRound | None
    plateau: str | None
    under_way: str | None
    """What the open round is waiting for, if there is one."""
    random_share: RandomShare


class Rounds:
    def __init__(self, workspace: Workspace) -> None:
        self._db = workspace._db

    def datasets(self) -> list[str]:
        """Those that have had a round, the latest first."""
        every = ((rounds.every(self._db, info.id), info.name) for info in datasets.every(self._db))
        return [
            name for _, name in sorted(((own[-1].created, name) for own, name in every if own), reverse=True)
        ]

    def fingerprint(self) -> object:
        every = [rounds.every(self._db, info.id) for info in datasets.every(self._db)]
        return votes.latest_change(self._db), [
            (one.id, one.state, bool(report.run_of(self._db, one))) for own in every for one in own
        ]

    def curve(self, dataset: str) -> Curve:
        db, info = self._db, datasets.get(self._db, dataset)
        every = rounds.every(db, info.id)
        latest, pairs = every[-1], [pair for one in every for pair in voting.with_threads(db, one)]
        trained = steps.trained(db, every, latest.settings.model)
        return Curve(
            latest.settings.model,
            trained,
            history.best(trained),
            history.plateau(trained),
            None if latest.state == "finished" else Round(db, info, latest).sentence,
            random_share(pairs),
        )
