"""Carries out the steps that the Home tab offers."""

from contextlib import suppress
from typing import NamedTuple

from lab.api.services import Service
from lab.api.services.exports import Exports
from lab.api.services.registry import Registry
from lab.api.services.standing import Standing, Step, votes_last_asked
from lab.config.export import Export
from lab.errors import LabError
from lab.inference import references
from lab.load import check_takes_system
from lab.runs import control
from lab.scoring import specs
from lab.store import datasets, rounds
from lab.types import Progress
from lab.workflows.round import report

PEOPLE = "People, in the Rate tab"
AS_BEFORE = "As in the last round"


class RoundForm(NamedTuple):
    """A round's settings, as the tab's fields hold them."""

    model: str | None
    votes: int | None
    scorer: str | None
    guided: bool
    also: list[str] | None
    max_new_tokens: int | None


class Home(Service):
    def last_form(self, dataset: str | None) -> RoundForm | None:
        info = datasets.find(self._db, dataset)
        if not (past := rounds.every(self._db, info.id) if info else []):
            return None
        asked, name_of = past[-1].settings, Registry(self._workspace).name_of
        also = [name for model in asked.also if (name := name_of("model", model))]
        scorer = (asked.scorer and name_of("scorer", asked.scorer)) or PEOPLE
        model = name_of("model", asked.model) or AS_BEFORE
        return RoundForm(
            model, votes_last_asked(past), scorer, asked.guided is not False, also, asked.max_new_tokens
        )

    def offered(self, dataset: str, rater: str, key: str) -> tuple[Standing, Step]:
        standing = Standing(self._workspace, dataset, rater)
        for step in standing.situation.steps:
            if step.key == key:
                return standing, step
        raise LabError("That step has been taken already. The page now shows what comes next.")

    def take(self, standing: Standing, step: Step, form: RoundForm, progress: Progress) -> None:
        data, registry = self._workspace.dataset(standing.dataset.name), Registry(self._workspace)
        if step.action in ("start", "learn"):
            data.round(
                registry.model(form.model) if form.model and form.model != AS_BEFORE else None,
                votes=0 if step.action == "learn" else form.votes,
                scorer=registry.scorer(form.scorer) if form.scorer and form.scorer != PEOPLE else "",
                guided=form.guided,
                also=[registry.model(name) for name in form.also or []],
                max_new_tokens=form.max_new_tokens or None,
                progress=progress,
            )
        elif step.action in ("resume", "train", "cancel"):
            data.round(now=step.action == "train", cancel=step.action == "cancel", progress=progress)
        elif step.action == "verdict":
            self._compare(standing, step.target, progress)
        elif step.action == "save":
            Exports(self._workspace).keep(step.target, Export(), progress)

    def stop_training(self, standing: Standing) -> None:
        for one in rounds.every(self._db, standing.dataset.id)[-1:]:
            if run := report.run_of(self._db, one):
                control.stop(run)

    def _compare(self, standing: Standing, run: str, progress: Progress) -> None:
        """A scorer also judges it against prompting. For people, that would be three times the votes."""
        assert standing.latest
        asked, prompted = standing.latest.settings, None
        scorer = asked.scorer
        if (function := specs.function_spec(scorer)) and function.is_object:
            scorer = None  # It was given in Python, and is gone.
        with suppress(LabError):
            if scorer and standing.dataset.guidelines.strip():
                check_takes_system(references.resolve(self._db, asked.model))
                prompted = True
        self._workspace.compare(
            run,
            Registry(self._workspace).name_of("model", asked.model) or asked.model,
            dataset=standing.dataset.name,
            scorer=scorer,
            prompted=prompted,
            max_new_tokens=asked.max_new_tokens,
            progress=progress,
        )
