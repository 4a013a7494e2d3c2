"""Where a dataset stands on the way from prompts to a deployed model, and the one step that comes next."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from lab.analysis.rounds import history
from lab.analysis.verdicts.result import Result, people_first, result_of
from lab.api.round import Round
from lab.api.services.exports import Exports
from lab.api.services.pace import Pace
from lab.api.workspace import Workspace
from lab.config.round import DEFAULT_VOTES
from lab.errors import LabError
from lab.rating import pool
from lab.runs import liveness
from lab.runs.records import ACTIVE
from lab.scoring.scorer import AnswerPair
from lab.store import comparisons, datasets, queues, rounds
from lab.store.comparisons import Setup
from lab.store.rounds import StoredRound
from lab.workflows.round import report, steps, voting

Stage = Literal["Prompts", "Answers", "Votes", "Training", "Verdict", "Deploy"]
Action = Literal[
    "data",
    "criteria",
    "rate",
    "edit",
    "arena",
    "start",
    "learn",
    "resume",
    "train",
    "cancel",
    "verdict",
    "save",
    "download",
]
"""The first five open a tab. "learn" starts a round that asks for no votes."""
State = Literal[
    "no prompts",
    "before the first round",
    "generating",
    "scorer voting",
    "needs votes",
    "has its votes",
    "waiting for others",
    "labelling",
    "training",
    "trained",
    "stopped training",
    "between rounds",
    "needs arena votes",
    "judged",
    "saved",
]
_ROUNDS_PER_VERDICT = 2
_SAMPLES = 3


@dataclass(frozen=True)
class Step:
    action: Action
    stage: Stage
    seconds: float | None = None
    target: str = ""
    """The round, run, arena or saved model that it is about."""
    count: int = 0
    """The pairs to vote on, or the votes to train on."""

    @property
    def key(self) -> str:
        """A browser sends it back, so that a click does only what the page had offered."""
        return f"{self.action} {self.target}"


@dataclass(frozen=True)
class Situation:
    state: State
    steps: list[Step]
    """The next one first, and then other ways to go."""
    failure: LabError | None = None


NO_PROMPTS = Situation("no prompts", [Step("data", "Prompts")])


def votes_last_asked(past: Sequence[StoredRound]) -> int:
    """A round that asked for none does not count."""
    return next((one.settings.votes for one in reversed(past) if one.settings.votes), DEFAULT_VOTES)


class Standing:
    def __init__(self, workspace: Workspace, dataset: str, rater: str, votes: int | None = None) -> None:
        """`votes` is what a new round would ask for."""
        db = self._db = workspace._db
        self._exports, self._rater = Exports(workspace), rater
        self.dataset = datasets.get(db, dataset)
        self.counts = datasets.counts(db, self.dataset.id)
        self._past = rounds.every(db, self.dataset.id)
        self.pace = Pace(db, self._past)
        self.latest = self._past[-1] if self._past else None
        model = self.latest.settings.model if self.latest else ""
        self._votes = votes_last_asked(self._past) if votes is None else votes
        self._teachable = bool(self.dataset.criteria or self.counts.votes or self.counts.demonstrations)
        self.trained = steps.trained(db, self._past, model)
        self.best = history.best(self.trained)
        self.contender = self.best or self._unproven()
        """The round whose model a verdict would be about."""
        self._verdicts = self._verdicts_by_round()
        setup = self._verdicts.get(self.contender.number) if self.contender else None
        self.verdict = setup and result_of(db, setup)
        self.round = self.latest and Round(db, self.dataset, self.latest)
        self.saved = self._saved()
        self.situation = self._situation()

    def samples(self) -> list[AnswerPair]:
        """The contender's first validation answers, whoever won them. None while people are voting blind."""
        if not self.contender or self.situation.steps[0].action in ("rate", "edit", "arena"):
            return []
        return report.validation_answers(self._db, self._past[self.contender.number - 1])[:_SAMPLES]

    def _unproven(self) -> history.TrainedRound | None:
        """The latest round, if its only fault is a judge no better than chance. A verdict can tell."""
        for one in self.trained[-1:]:
            lost = one.gain and one.gain.value <= 0.5
            if one.passed and not (one.deleted or one.report.learned or lost):
                return one
        return None

    def _situation(self) -> Situation:
        if not self.counts.train_prompts:
            return NO_PROMPTS
        if not (latest := self.latest):
            return Situation("before the first round", self._next_round())
        if latest.state == "generating":
            start = replace(self._start(), target=str(latest.number))
            return Situation("generating", [replace(start, action="resume"), start])
        if latest.state == "rating":
            return self._rating(latest)
        if latest.state == "training":
            return self._training(latest)
        return self._judged(self.verdict) if self.verdict else self._between_rounds()

    def _start(self) -> Step:
        number, pairs = len(self._past) + 1, math.ceil(self._votes / self.dataset.overlap)
        seconds = self.pace.generating(pairs) if pairs else self.pace.learning()
        return Step("start", "Answers", seconds, str(number))

    def _next_round(self) -> list[Step]:
        """What the last round asked for comes first. Answers to edit come with a round, if none are left."""
        start, criteria = self._start(), Step("criteria", "Votes")
        wants = self.round.wants if self.round else []
        edit = Step("edit", "Votes") if "edits" in wants and self._pairs_left() else start
        ways = [*({"votes": start, "edits": edit, "criteria": criteria}[want] for want in wants), start]
        if self._teachable:
            ways.append(Step("learn", "Training", self.pace.learning(), start.target))
        if not self.dataset.criteria:
            ways.append(criteria)
        return list(dict.fromkeys(ways))

    def _pairs_left(self) -> int:
        return pool.progress_of(self._db, queues.of_dataset(self._db, self.dataset.id), self._rater).left

    def _rating(self, latest: StoredRound) -> Situation:
        turnout, number = voting.turnout(self._db, self.dataset, latest), str(latest.number)
        train = Step("train", "Training", self.pace.learning(), number, turnout.cast)
        cancel = Step("cancel", "Votes", target=number)
        if latest.settings.scorer:
            return Situation("scorer voting", [Step("resume", "Votes", self.pace.learning(), number), cancel])
        ending = [train, cancel] if self._teachable else [cancel]
        if turnout.complete:
            return Situation("has its votes", ending)
        if left := self._pairs_left():
            rate = Step("rate", "Votes", self.pace.voting(left), count=left)
            return Situation("needs votes", [rate, *ending])
        return Situation("waiting for others", ending)

    def _training(self, latest: StoredRound) -> Situation:
        resume = Step("resume", "Training", self.pace.training(), str(latest.number))
        cancel = Step("cancel", "Training", target=resume.target)
        if not (run := report.run_of(self._db, latest)):
            return Situation("labelling", [replace(resume, seconds=self.pace.learning()), cancel])
        if (state := liveness.state(run)).status in ACTIVE:
            return Situation(
                "training", [replace(resume, seconds=state.seconds_left or resume.seconds), cancel]
            )
        if state.status == "finished":
            return Situation("trained", [replace(resume, seconds=None), cancel])
        return Situation("stopped training", [resume, cancel], state.failure)

    def _between_rounds(self) -> Situation:
        ways = self._next_round()
        if self.contender and self.counts.test_prompts:
            verdict = Step(
                "verdict", "Verdict", self.pace.comparing(self.counts.test_prompts), self.contender.run
            )
            unjudged = [one for one in self.trained if one.number > max(self._verdicts, default=0)]
            due = self.best and (len(unjudged) >= _ROUNDS_PER_VERDICT or history.plateau(self.trained))
            ways.insert(0 if due else 1, verdict)
        return Situation("between rounds", ways)

    def _judged(self, result: Result) -> Situation:
        assert self.contender
        ship, setup = result.decision.ship, result.setup
        if self.saved:
            return Situation("saved", [Step("download", "Deploy", target=self.saved), self._start()])
        save = Step("save", "Deploy", self.pace.saving(), self.contender.run)
        left = pool.progress_of(self._db, setup.id, self._rater).left if result.wants_votes else 0
        if ship == "undecided" and left:
            vote = Step("arena", "Verdict", self.pace.voting(left), str(setup.id), left)
            return Situation("needs arena votes", [vote, self._start(), save])
        return Situation("judged", [save, self._start()] if ship == "yes" else [*self._next_round(), save])

    def _verdicts_by_round(self) -> dict[int, Setup]:
        """The latest comparison of each round's run with its starting model, by people if there is one."""
        made = {one.run: one for one in self._past if one.run}
        return {
            one.number: setup
            for setup in reversed(people_first(comparisons.every(self._db)))
            if setup.dataset_id == self.dataset.id
            and (one := made.get(setup.entrants[0].name))
            and setup.created > one.created
            and setup.entrants[1].key in setup.entrants[0].ancestors
        }

    def _saved(self) -> str:
        if not (one := self.contender) or not (export := self._exports.find(f"{one.run}-hf")):
            return ""
        return export.name if export.saved.timestamp() > self._past[one.number - 1].created else ""
