"""A round, as Python and notebooks see it."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from lab.analysis.rounds import history
from lab.analysis.rounds.history import TrainedRound
from lab.api import display
from lab.api.run import Run
from lab.progress import counted
from lab.runs.folder import find
from lab.store import rounds
from lab.store.database import Database
from lab.store.rounds import StoredRound
from lab.types import DatasetInfo, as_text
from lab.workflows.round import report, steps, voting

if TYPE_CHECKING:
    import pandas as pd

_MOST_CUT_OFF = 0.25


class Round:
    """Where a round stood when it was read. `Dataset.rounds` fetches it afresh."""

    def __init__(self, db: Database, dataset: DatasetInfo, stored: StoredRound) -> None:
        self._db, self._dataset, self._stored = db, dataset, stored
        self._so_far = [*rounds.every(db, dataset.id)[: stored.number - 1], stored]
        self.number = stored.number
        self.model = stored.settings.model
        """The one that training starts from."""
        self.state = stored.state
        """One of "generating", "rating", "training" and "finished"."""
        self.votes = sum(rounds.votes_in(db, one) for one in self._so_far)
        """In this round and those before it."""
        self.method = stored.lesson.method if stored.lesson else None
        """Once it trains, "sft" or "dpo". Until then, None."""
        self.wants = stored.lesson.judge.needs if stored.lesson else []
        """What would help its judge, the most first: "votes", "edits" or "criteria"."""
        self.criteria = stored.report.criteria if stored.report else []
        """Each criterion's pass rate on the validation prompts, before and after, once it has finished."""
        self._turnout = voting.turnout(db, dataset, stored) if stored.state == "rating" else None

    @property
    def run(self) -> Run | None:
        """None until it trains."""
        folder = report.run_of(self._db, self._stored)
        return Run(self._db, folder) if folder else None

    @property
    def best(self) -> Run | None:
        """The run to go on with. None until one passes the checks and does better than the starting model."""
        found = history.best(self._history)
        return Run(self._db, find(self._db.root, found.run)) if found else None

    @property
    def sentence(self) -> str:
        if self._trained:
            return self._trained.sentence
        if self._turnout:
            return f"Round {self.number} has {self._turnout.cast:,} of its {self._turnout.wanted:,} votes."
        if self.state == "finished":
            return (
                f"Round {self.number} trained nothing: it was cancelled, or had no new choice to learn from."
            )
        return f"Round {self.number} has not finished {self.state}."

    @property
    def notes(self) -> list[str]:
        """What the judge has learned, what would help it, and any warning about the pairs."""
        if self._trained:
            return self._notes_on_training(self._trained)
        return self._notes_on_pairs() if self._turnout else []

    def pairs(self) -> "pd.DataFrame":
        """Those that it asks about. `Dataset.vote` takes a row's `prompt_id` and its two texts."""
        rows = (
            (
                pair.prompt_id,
                as_text(thread.prompt.messages),
                *(thread.responses[response].answer.spelled for response in (pair.first, pair.second)),
                pair.at_random,
            )
            for pair, thread in voting.with_threads(self._db, self._stored)
        )
        return display.frame(rows, "prompt_id prompt first second at_random")

    def answers(self) -> "pd.DataFrame":
        """To the validation prompts: the starting model's, and this round's."""
        pairs = report.validation_answers(self._db, self._stored)
        rows = ((as_text(pair.prompt.messages), pair.second.spelled, pair.first.spelled) for pair in pairs)
        return display.frame(rows, "prompt before after")

    def to_dict(self) -> dict[str, Any]:
        """What `lab round --json` prints."""
        trained, run, best = self._trained, self.run, self.best
        gain = trained.gain if trained else None
        return {
            "round": self.number,
            "state": self.state,
            "run": run and run.name,
            "method": self.method,
            "votes": self.votes,
            "best": best and best.name,
            "strength": trained and trained.report.strength,
            "win_rate": gain and gain.value,
            "low": gain and gain.low,
            "high": gain and gain.high,
            "harm": trained and trained.harm,
            "criteria": self.criteria,
            "wants": self.wants,
            "sentence": self.sentence,
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        return "\n".join([self.sentence, *self.notes])

    def _repr_html_(self) -> str:
        return display.facts_html(
            f"Round {self.number} of {self._dataset.name}", {}, [self.sentence, *self.notes]
        )

    @cached_property
    def _history(self) -> list[TrainedRound]:
        return steps.trained(self._db, self._so_far, self._stored.settings.model)

    @property
    def _trained(self) -> TrainedRound | None:
        return next((one for one in self._history if one.number == self.number), None)

    def _notes_on_training(self, trained: TrainedRound) -> list[str]:
        advice = trained.lesson and trained.lesson.judge.advice
        notes = [trained.report.taste, trained.criteria_sentence, advice, history.plateau(self._history)]
        if not history.best(self._history):
            notes.append(history.NO_BEST)
        if gone := rounds.votes_taken_back(self._db, self._stored.id):
            notes.append(
                f"Since it trained, {counted(gone, 'vote')} of its {trained.report.trained_on:,} "
                f"{'has' if gone == 1 else 'have'} been taken back. A new round will leave them out."
            )
        return [note for note in notes if note]

    def _notes_on_pairs(self) -> list[str]:
        whole = [
            thread.responses[pair.first].ended and thread.responses[pair.second].ended
            for pair, thread in voting.with_threads(self._db, self._stored)
        ]
        notes = []
        if self._turnout and self._turnout.wanted < self._stored.settings.votes:
            notes.append("There were too few different answers for all the votes asked for. Add prompts.")
        if whole.count(False) > _MOST_CUT_OFF * len(whole):
            notes.append(
                f"{whole.count(False):,} of its {len(whole):,} pairs hold an answer that is cut off. For the "
                "next round, raise the length limit, or set a system prompt that asks for short answers."
            )
        return notes
