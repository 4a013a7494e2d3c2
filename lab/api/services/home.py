"""What the Home tab asks an admin, and carrying out the steps that it offers."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from lab import starter
from lab.analysis.lineage.graph import short_name
from lab.api.comparison import Comparison
from lab.api.services import Service
from lab.api.services.exports import Exports
from lab.api.services.prompts import Prompts
from lab.api.services.registry import Registry
from lab.api.services.situation import Guide, Situation, Step
from lab.api.services.standing import Standing
from lab.config.export import Export
from lab.config.round import DEFAULT_VOTES, MOST_VOTES
from lab.errors import LabError
from lab.inference import references
from lab.inference.references import ModelRef
from lab.load import check_takes_system
from lab.runs import control, devices
from lab.scoring import specs
from lab.store import datasets, rounds
from lab.types import Progress
from lab.workflows.generate import generate
from lab.workflows.round import lesson, report, steps


class Choices(BaseModel):
    """What Home's fields hold. A model or a scorer has the name that a browser knows it by."""

    model_config = ConfigDict(extra="forbid")

    today: str = ""
    set_aside: bool = True
    model: str = ""
    votes: int = Field(default=DEFAULT_VOTES, ge=0, le=MOST_VOTES)
    scorer: str = ""
    """Empty for the raters."""
    guided: bool = True
    also: str = ""
    """With commas between."""
    max_new_tokens: int | None = Field(default=None, ge=1)


class Recommended(NamedTuple):
    model: str
    device: str
    is_small: bool


def recommended() -> Recommended:
    """The model that this machine can train."""
    model = devices.default_model()
    return Recommended(model, devices.available()[0].label, model == devices.SMALL_MODEL)


class Home(Service):
    def listed(self) -> list[datasets.Settings]:
        """The newest first, and the sample data last."""
        every = datasets.every(self._db)
        return sorted(every, key=lambda one: (self.is_sample(one), -one.created))

    def is_sample(self, dataset: datasets.Settings) -> bool:
        return starter.is_sample(self._db, dataset)

    def choices(self, standing: Standing) -> Choices:
        """As they are stored: the last round's, or before it, a model that can be trained here."""
        names = Registry(self._workspace)
        today = Prompts(self._workspace).deployed(standing.dataset.name) or _shown(standing.today)
        if not standing.latest:
            return Choices(today=today, model=today if today in names.models() else recommended().model)
        last = standing.latest.settings
        return Choices(
            today=today,
            model=names.name_of("model", last.model) or short_name(last.model),
            votes=next(
                (r.settings.votes for r in reversed(standing.rounds) if r.settings.votes), DEFAULT_VOTES
            ),
            scorer=(last.scorer and names.name_of("scorer", last.scorer)) or "",
            guided=last.guided,
            also=", ".join(filter(None, (names.name_of("model", model) for model in last.also))),
            max_new_tokens=last.max_new_tokens,
        )

    def situation(self, standing: Standing, rater: str, chosen: Choices, *, asking: bool) -> Situation:
        model = None
        with suppress(LabError):  # Its name may be half typed.
            model = self._to_prompt(standing, chosen)
        guide = Guide(self._workspace, standing, rater, model, chosen.max_new_tokens)
        return guide.situation(asking=asking)

    def try_sample(self) -> str:
        """Install the sample data if it is not there, and give its name."""
        if (own := datasets.find(self._db, starter.NAME)) and not self.is_sample(own):
            raise LabError(f"The sample data would go into your dataset {own.name}. Rename that first.")
        name = starter.install(self._db)
        datasets.set_has_goal(self._db, datasets.get(self._db, name).id)
        return name

    def set_goal(self, standing: Standing, chosen: Choices) -> None:
        with self._db.transaction():
            if chosen.today != self.choices(standing).today:
                Prompts(self._workspace).set_deployed(standing.dataset.name, chosen.today)
            if chosen.set_aside and standing.to_set_aside:
                self._workspace.dataset(standing.dataset.name).set_aside(standing.to_set_aside)
            datasets.set_has_goal(self._db, standing.dataset.id)

    def take(
        self, standing: Standing, now: Situation, step: Step, chosen: Choices, progress: Progress
    ) -> str:
        """Do a long step. It gives a sentence if the step has a result that Home would not show."""
        data, limit = self._workspace.dataset(standing.dataset.name), chosen.max_new_tokens
        names = Registry(self._workspace)
        match step.action:
            case "start" | "learn":
                data.round(
                    self._to_train(standing, chosen),
                    votes=0 if step.action == "learn" else chosen.votes,
                    scorer=chosen.scorer and names.scorer(chosen.scorer),
                    guided=chosen.guided,
                    also=[names.model(name) for name in chosen.also.replace(",", " ").split()],
                    max_new_tokens=limit,
                    progress=progress,
                )
            case "resume" | "train" | "cancel":
                data.round(now=step.action == "train", cancel=step.action == "cancel", progress=progress)
            case "answer":
                model, sampling = self._to_prompt(standing, chosen), {"max_new_tokens": limit}
                done = generate(self._db, standing.dataset, model, 2, "train", sampling, progress, step.count)
                return done.sentence
            case "prompt":
                model = self._to_prompt(standing, chosen)
                return data.prompt(model, max_new_tokens=limit, progress=progress).sentence
            case "verdict" | "lengthen":
                self._compare(standing, step.target, step.count or limit, progress)
            case "upload" | "extend" if now.verdict:
                Comparison(self._db, now.verdict.setup).carry_on(progress=progress)
            case "save":
                written = Exports(self._workspace).keep(step.target, Export(), progress).written
                return " ".join(["Saved.", written.check, *written.notes])
        return ""

    def work_ahead(self, standing: Standing) -> Callable[[], None] | None:
        """What can be done while people vote, if a round now waits for that."""
        past = rounds.every(self._db, standing.dataset.id)
        if not past or past[-1].state != "rating":
            return None
        worth = lesson.is_worth_sampling_ahead(self._db, standing.dataset, past[-1])
        return partial(steps.work_ahead, self._db, past[-1]) if worth else None

    def add_test_prompts(self, standing: Standing, file: IO[bytes], progress: Progress) -> str:
        name = standing.dataset.name
        data = self._workspace.import_file(file, name, split="test", kind="prompts", progress=progress)
        assert data.last_import
        if data.counts.test_prompts == standing.counts.test_prompts:
            raise LabError(f"{data.last_import.sentence} A verdict needs prompts that {name} has not had.")
        return data.last_import.sentence

    def stop_training(self, standing: Standing) -> None:
        for one in rounds.every(self._db, standing.dataset.id)[-1:]:
            if run := report.run_of(self._db, one):
                control.stop(run)

    def _to_train(self, standing: Standing, chosen: Choices) -> ModelRef:
        if standing.latest and chosen.model == self.choices(standing).model:
            return references.resolve(self._db, standing.latest.settings.model)  # It may be a folder.
        if not chosen.model:
            raise LabError("Choose a model to train first.")
        return Registry(self._workspace).model(chosen.model)

    def _to_prompt(self, standing: Standing, chosen: Choices) -> ModelRef:
        today = standing.today
        return today if today and not today.imported else self._to_train(standing, chosen)

    def _compare(self, standing: Standing, name: str, limit: int | None, progress: Progress) -> None:
        """Against what is run today, or else the model that it was made from. A found prompt joins a run."""
        last = standing.latest.settings if standing.latest else None
        prompt = standing.prompt if standing.prompt and standing.prompt.name == name else None
        start = prompt.spec if prompt else last.model if last else ""
        rival = standing.today if standing.today and standing.today.name != name else None
        scorer, prompted = last.scorer if last else None, None if standing.prompt_is_new else False
        if (function := specs.function_spec(scorer)) and function.is_object:
            scorer = None  # It was given in Python, and is gone.
        with suppress(LabError):  # For raters, the guidelines as a rival would be three times the votes.
            if scorer and not prompt and standing.dataset.guidelines.strip():
                check_takes_system(references.resolve(self._db, start))
                prompted = True
        self._workspace.compare(
            name,
            rival or Registry(self._workspace).name_of("model", start) or start,
            dataset=standing.dataset.name,
            scorer=scorer,
            prompted=prompted,
            max_new_tokens=limit,
            progress=progress,
        )


def _shown(model: ModelRef | None) -> str:
    return short_name(model.name) if model else ""
