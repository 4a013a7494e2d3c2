"""A dataset's rounds, as the dashboard shows them."""

from dataclasses import dataclass

from lab.analysis.rounds import history, votes
from lab.analysis.rounds.history import TrainedRound
from lab.analysis.rounds.votes import RandomShare
from lab.api.round import Round
from lab.api.workspace import Workspace
from lab.store import datasets, rounds
from lab.store import votes as stored_votes
from lab.types import Estimate
from lab.workflows.round import steps, voting


@dataclass(frozen=True)
class Curve:
    """The rounds that started from the same model as the latest."""

    model: str
    trained: list[TrainedRound]
    best: TrainedRound | None
    plateau: str | None
    under_way: str | None
    """What the open round is waiting for, if there is one."""
    predicted: dict[int, Estimate]
    """By run's round: how often its model favoured the winners of the next votes on its answers."""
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
        return stored_votes.latest_change(self._db), [(one.id, one.state) for own in every for one in own]

    def curve(self, dataset: str) -> Curve:
        db, info = self._db, datasets.get(self._db, dataset)
        every = rounds.every(db, info.id)
        latest, pairs = every[-1], {one.number: voting.with_threads(db, one) for one in every}
        trained = history.trained(every, latest.settings.model)
        predicted = {
            one.number: votes.predicted(
                [pair for later in every if later.generator == one.run for pair in pairs[later.number]]
            )
            for one in trained
        }
        return Curve(
            latest.settings.model,
            trained,
            steps.best_round(db, every, latest.settings.model),
            history.plateau(trained),
            None if latest.state == "finished" else Round(db, info, latest).sentence,
            {number: share for number, share in predicted.items() if share},
            votes.random_share([pair for own in pairs.values() for pair in own]),
        )
