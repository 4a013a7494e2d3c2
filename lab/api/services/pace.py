"""How long a dataset's next step will take, from its latest round that has done the same."""

from collections.abc import Sequence
from statistics import median

from lab.store import rounds
from lab.store.database import Database
from lab.store.rounds import StoredRound
from lab.workflows.round.candidates import PER_PROMPT

# Before any round has been timed: SmolLM2-135M on two cores.
_SECONDS_PER_ANSWER = 0.5
_UNTIMED_SECONDS = {"labelling": 120, "training": 150}
_SECONDS_PER_VOTE = 30
_PROBES_AS_ANSWERS = 30
_RECENT_VOTES = 200


class Pace:
    def __init__(self, db: Database, past: Sequence[StoredRound]) -> None:
        self._db, self._past = db, past
        timed = [one for one in past if "generating" in one.seconds]
        self.measured = bool(timed)
        self._per_answer = _SECONDS_PER_ANSWER
        if timed and (pairs := len(rounds.pairs(db, timed[-1].id))):
            self._per_answer = timed[-1].seconds["generating"] / pairs / PER_PROMPT

    def generating(self, pairs: int) -> float:
        return self._per_answer * PER_PROMPT * pairs

    def voting(self, votes: int) -> float:
        return votes * median(rounds.recent_paces(self._db, _RECENT_VOTES) or [_SECONDS_PER_VOTE])

    def training(self) -> float:
        """A small dataset gets more epochs, so the time hardly grows with the votes."""
        return self._as_last_time("training")

    def learning(self) -> float:
        """All that follows the votes."""
        return self._as_last_time("labelling") + self.training()

    def _as_last_time(self, step: str) -> float:
        timed = [one.seconds[step] for one in self._past if step in one.seconds]
        return (
            timed[-1] if timed else _UNTIMED_SECONDS[step] * max(self._per_answer / _SECONDS_PER_ANSWER, 0.2)
        )

    def comparing(self, prompts: int) -> float:
        return self._per_answer * 2 * (prompts + _PROBES_AS_ANSWERS)

    def saving(self) -> float:
        """Mostly the check, in which the saved copy answers a few prompts."""
        return self._per_answer * _PROBES_AS_ANSWERS
