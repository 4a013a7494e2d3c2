"""Where a dataset stands on the way from prompts to a deployed model, and the one step that comes next."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from lab.analysis.rounds import history
from lab.analysis.verdicts.result import Result, result_of
from lab.api.round import Round
from lab.api.services.exports import Exports
from lab.api.services.pace import Pace
from lab.api.workspace import Workspace
from lab.config.round import RoundSettings
from lab.errors import LabError
from lab.rating import pool
from lab.runs import liveness
from lab.runs.records import ACTIVE
from lab.scoring.pairwise import AnswerPair
from lab.store import comparisons, datasets, rounds
from lab.store.comparisons import Setup
from lab.store.rounds import StoredRound
from lab.workflows.round import report, steps, voting

Stage = Literal["Prompts", "Answers", "Votes", "Training", "Verdict", "Deploy"]
Action = Literal["data", "rate", "arena", "start", "resume", "train", "cancel", "verdict", "save", "download"]
"""The first three open the tab of that name."""
_ROUNDS_PER_VERDICT = 2
_SAMPLES = 3


@dataclass(frozen=True)
class Step:
    action: Action
    label: str
    stage: Stage
    seconds: float | None = None
    target: str = ""
    """The round, run, arena or saved model that it is about."""

    @property
    def key(self) -> str:
        """A browser sends it back, so that a click does only what the page had offered."""
        return f"{self.action} {self.target}"


@dataclass(frozen=True)
class Situation:
    title: str
    text: str
    steps: list[Step]
    """The next one first, and then other ways to go."""
    notes: list[str] = field(default_factory=list)
    failure: LabError | None = None


class Standing:
    def __init__(self, workspace: Workspace, dataset: str, rater: str, votes: int | None = None) -> None:
        """`votes` is what a new round would ask for."""
        db = self._db = workspace._db
        self._exports, self._rater = Exports(workspace), rater
        self.dataset = datasets.get(db, dataset)
        self._counts = datasets.counts(db, self.dataset.id)
        self._past = rounds.every(db, self.dataset.id)
        self.pace = Pace(db, self._past)
        self.latest = self._past[-1] if self._past else None
        model = self.latest.settings.model if self.latest else ""
        self._votes = votes or (self.latest.settings if self.latest else RoundSettings(model=model)).votes
        self.trained = history.trained(self._past, model)
        self.best = steps.best_round(db, self._past, model)
        self._verdicts = self._verdicts_by_round()
        setup = self._verdicts.get(self.best.number) if self.best else None
        self.verdict = setup and result_of(db, setup)
        self.situation = self._situation()

    def stages(self) -> dict[Stage, str]:
        """What each has to show for itself. It is empty for one that has not been reached."""
        counts = self._counts
        ship = {"yes": "Ship it", "no": "Do not ship", "undecided": "Undecided"}
        return {
            "Prompts": f"{counts.train_prompts:,} train, {counts.test_prompts:,} test"
            * bool(counts.train_prompts),
            "Answers": f"{counts.responses:,}" * bool(counts.responses),
            "Votes": f"{counts.votes:,}" * bool(counts.votes),
            "Training": f"{len(self.trained)} round{'s' * (len(self.trained) > 1)}" * bool(self.trained),
            "Verdict": ship[self.verdict.decision.ship] if self.verdict else "",
            "Deploy": "Saved" * bool(self._saved()),
        }

    def samples(self) -> list[AnswerPair]:
        """The best model's first validation answers, whoever won them. None while people are voting blind."""
        if not self.best or self.situation.steps[0].action in ("rate", "arena"):
            return []
        return report.validation_answers(self._db, self._past[self.best.number - 1])[:_SAMPLES]

    def _situation(self) -> Situation:
        if not self._counts.train_prompts:
            return no_prompts()
        if not (latest := self.latest):
            text = (
                "The model answers your prompts, and the lab picks pairs for you to vote on. It then trains "
                "on your votes, and checks that the model came to no harm."
            )
            return Situation("Ready for the first round", text, [self._start()])
        current = Round(self._db, self.dataset, latest)
        if latest.state == "generating":
            start = replace(self._start(), target=str(latest.number))
            ways = [
                replace(start, action="resume", label="Carry on"),
                replace(start, label="Start it afresh"),
            ]
            return Situation(
                f"Round {latest.number} is writing answers", "Each is saved as it is finished.", ways
            )
        if latest.state == "rating":
            return self._rating(latest, current)
        if latest.state == "training":
            return self._training(latest)
        if self.verdict:
            return self._judged(self.verdict, current)
        return self._between_rounds(current)

    def _start(self) -> Step:
        number, pairs = len(self._past) + 1, math.ceil(self._votes / self.dataset.overlap)
        return Step("start", f"Start round {number}", "Answers", self.pace.generating(pairs), str(number))

    def _rating(self, latest: StoredRound, current: Round) -> Situation:
        turnout, number = voting.turnout(self._db, self.dataset, latest), str(latest.number)
        label = f"Train on the {_count(turnout.cast, 'vote')}" if turnout.cast else "Train on earlier votes"
        train = Step("train", label, "Training", self.pace.training(), number)
        cancel = Step("cancel", "End the round", "Votes", target=number)
        if latest.settings.scorer:
            resume = Step("resume", "Carry on", "Votes", self.pace.training(), number)
            return Situation(f"A scorer votes in round {number}", current.sentence, [resume, cancel])
        ending = [train, cancel] if self._counts.votes else [cancel]
        left = pool.progress_of(self._db, self.dataset.name, self._rater).left
        if left and not turnout.complete:
            rate = Step("rate", f"Vote on {_count(left, 'pair')}", "Votes", self.pace.voting(left))
            return Situation(f"Round {number} needs votes", current.sentence, [rate, *ending], current.notes)
        if turnout.complete:
            text = "The model is trained from the start on all votes so far, and then checked for harm."
            return Situation(f"Round {number} has its votes", text, ending)
        return Situation(f"Round {number} is waiting for other raters", current.sentence, ending)

    def _training(self, latest: StoredRound) -> Situation:
        run = report.run_of(self._db, latest)
        state = run and liveness.state(run)
        number, seconds = latest.number, self.pace.training()
        if state and state.status in ACTIVE:
            title, text = (
                f"Round {number} is training",
                "It carries on when you close the browser or the app.",
            )
            seconds = state.seconds_left or seconds
        elif state and state.status == "finished":
            title, text, seconds = f"Round {number} has trained", "Its report is all that is left.", 0
        else:
            title, text = f"Round {number} stopped while training", "It carries on from its last checkpoint."
        resume = Step("resume", "Carry on", "Training", seconds, str(number))
        cancel = Step("cancel", "End the round", "Training", target=str(number))
        return Situation(title, text, [resume, cancel], failure=state.failure if state else None)

    def _between_rounds(self, current: Round) -> Situation:
        title, ways = f"Round {current.number} is done", [self._start()]
        notes = current.notes
        if self.best and self.best.number != current.number:
            notes.append(f"The best model so far is still that of round {self.best.number}.")
        if self.best and not self._counts.test_prompts:
            notes.append("A verdict needs test prompts. Import some on the Data tab.")
        elif self.best:
            seconds = self.pace.comparing(self._counts.test_prompts)
            verdict = Step("verdict", "Get the verdict", "Verdict", seconds, self.best.run)
            unjudged = [one for one in self.trained if one.number > max(self._verdicts, default=0)]
            due = len(unjudged) >= _ROUNDS_PER_VERDICT or history.plateau(self.trained)
            ways.insert(0 if due else 1, verdict)
        return Situation(title, current.sentence, ways, notes)

    def _judged(self, result: Result, current: Round) -> Situation:
        assert self.best
        ship, setup = result.decision.ship, result.setup
        notes = [result.sentence, *result.warnings]
        if self.best.number != current.number:
            notes.append(f"Round {current.number} did no better than round {self.best.number}.")
        if saved := self._saved():
            text = f"{result.decision.reason} The folder has a Modelfile for Ollama, and a model card."
            download = Step("download", "Download the model", "Deploy", target=saved)
            return Situation("The model is saved", text, [download, self._start()], notes)
        label = "Save the model" if ship == "yes" else "Save it anyway"
        save = Step("save", label, "Deploy", self.pace.saving(), self.best.run)
        if ship == "yes":
            return Situation("Ship it", result.decision.reason, [save, self._start()], notes)
        left = 0 if setup.scorer else pool.progress_of(self._db, setup.id, self._rater).left
        if ship == "undecided" and left:
            vote = Step("arena", "Vote in the arena", "Verdict", self.pace.voting(left), str(setup.id))
            text = (
                f"{result.models[0]} and {result.models[1]} have answered test prompts that no "
                f"round saw. Vote blind on up to {_count(left, 'pair')}. Stop once the verdict is clear."
            )
            begun = notes if result.matchups[0].votes else []
            return Situation("The verdict needs votes", text, [vote, self._start(), save], begun)
        title = "Do not ship it" if ship == "no" else "No clear winner yet"
        return Situation(title, result.decision.reason, [self._start(), save], notes)

    def _verdicts_by_round(self) -> dict[int, Setup]:
        """The latest comparison of each round's run with its starting model."""
        made = {one.run: one for one in self._past if one.run}
        return {
            one.number: setup
            for setup in reversed(comparisons.every(self._db))
            if setup.dataset == self.dataset.name
            and (one := made.get(setup.entrants[0].name))
            and setup.created > one.created
            and setup.entrants[1].key in setup.entrants[0].ancestors
        }

    def _saved(self) -> str:
        export = self._exports.find(f"{self.best.run}-hf") if self.best else None
        fresh = export and self.best and export.saved.timestamp() > self._past[self.best.number - 1].created
        return export.name if export and fresh else ""


def no_prompts() -> Situation:
    text = (
        "Bring a spreadsheet of what your users ask, with one prompt per row. From 150 or so, there are "
        "enough to train on and to give a clear verdict."
    )
    return Situation("Start with your prompts", text, [Step("data", "Import prompts", "Prompts")])


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
