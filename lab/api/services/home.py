"""Carries out the steps that the Home tab offers."""

from contextlib import suppress
from dataclasses import dataclass, field

from lab.api.services.exports import Exports
from lab.api.services.registry import Registry
from lab.api.services.standing import Standing, Step
from lab.api.workspace import Workspace
from lab.config.export import Export
from lab.errors import LabError
from lab.inference import references
from lab.load import check_takes_system
from lab.runs import control
from lab.scoring import specs
from lab.store import datasets, rounds
from lab.types import Progress
from lab.workflows.round import report


@dataclass(frozen=True)
class RoundForm:
    """A round's settings, in the names that a browser may use."""

    model: str | None
    """None for the model of the round before."""
    votes: int | None
    scorer: str | None = None
    guided: bool = False
    also: list[str] = field(default_factory=list)
    max_new_tokens: int | None = None


class Home:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._db, self._registry = workspace, workspace._db, Registry(workspace)

    def last_form(self, dataset: str | None) -> RoundForm | None:
        info = datasets.find(self._db, dataset)
        if not (past := rounds.every(self._db, info.id) if info else []):
            return None
        asked, name_of = past[-1].settings, self._registry.name_of
        also = [name for model in asked.also if (name := name_of("model", model))]
        scorer = asked.scorer and name_of("scorer", asked.scorer)
        return RoundForm(
            name_of("model", asked.model), asked.votes, scorer, asked.guided, also, asked.max_new_tokens
        )

    def offered(self, dataset: str, rater: str, key: str) -> tuple[Standing, Step]:
        standing = Standing(self._workspace, dataset, rater)
        for step in standing.situation.steps:
            if step.key == key:
                return standing, step
        raise LabError("That step has been taken already. The page now shows what comes next.")

    def take(self, standing: Standing, step: Step, form: RoundForm, progress: Progress) -> None:
        data, registry = self._workspace.dataset(standing.dataset.name), self._registry
        if step.action == "start":
            data.round(
                registry.model(form.model) if form.model else None,
                votes=form.votes,
                scorer=registry.scorer(form.scorer) if form.scorer else "",
                guided=form.guided,
                also=[registry.model(name) for name in form.also],
                max_new_tokens=form.max_new_tokens,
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
        asked, prompted = standing.latest.settings, False
        scorer = asked.scorer
        if (function := specs.function_spec(scorer)) and function.is_object:
            scorer = None  # It was given in Python, and is gone.
        with suppress(LabError):
            if scorer and standing.dataset.guidelines.strip():
                check_takes_system(references.resolve(self._db, asked.model))
                prompted = True
        self._workspace.compare(
            run,
            self._registry.name_of("model", asked.model) or asked.model,
            dataset=standing.dataset.name,
            scorer=scorer,
            prompted=prompted,
            max_new_tokens=asked.max_new_tokens,
            progress=progress,
        )
