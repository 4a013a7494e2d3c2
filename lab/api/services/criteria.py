"""A dataset's criteria and helper, as a browser may see and change them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lab.analysis.criteria import CriteriaReport
from lab.api.services import Service
from lab.api.services.registry import Registry
from lab.config.criteria import parse_criteria
from lab.errors import LabError
from lab.scoring import specs
from lab.scoring.criteria import resolved, scorer_name
from lab.store import datasets
from lab.types import Criterion, Progress, digest, no_progress
from lab.workflows import criteria
from lab.workflows.criteria import ToLabel

Row = Mapping[str, Any]
"""A criterion as it is written in a file, with its scorer under a name that holds no path."""


class CriteriaService(Service):
    def rows(self, dataset: str) -> list[dict[str, Any]]:
        return [self._shown(criterion).as_dict() for criterion in datasets.get(self._db, dataset).criteria]

    def save(self, dataset: str, rows: Sequence[Row], seen: Sequence[Row]) -> None:
        """Store the rows, unless the stored ones are no longer those that the admin has `seen`."""
        info, typed = datasets.get(self._db, dataset), parse_criteria(rows)
        shown = list(map(self._shown, info.criteria))
        if shown not in (parse_criteria(seen), typed):
            raise _changed_meanwhile()
        kept = {one.scorer: stored.scorer for one, stored in zip(shown, info.criteria, strict=True)}
        checked = [self._stored(criterion, kept) for criterion in typed]
        with self._db.transaction():
            if datasets.get(self._db, info.id).criteria not in (info.criteria, checked):
                raise _changed_meanwhile()
            datasets.configure(self._db, info.id, criteria=checked)

    def scorers(self) -> list[str]:
        """Those that a criterion can use."""
        return [name for name in Registry(self._workspace).scorers() if not specs.is_taste(name)]

    def helpers(self) -> list[str]:
        return Registry(self._workspace).models(endpoints=True)

    def helper(self, dataset: str) -> str:
        return self._workspace.dataset(dataset).helper or ""

    def set_helper(self, dataset: str, name: str) -> None:
        """An empty name clears it."""
        if name != self.helper(dataset):
            self._workspace.dataset(dataset).configure(helper=name and Registry(self._workspace).model(name))

    def report(
        self, dataset: str, progress: Progress = no_progress, *, ask: bool = False, light: bool = False
    ) -> CriteriaReport:
        """Only `ask` calls the helper. With `light`, a criterion that needs a model or code gets no rate."""
        return criteria.report(self._db, datasets.get(self._db, dataset), progress, ask=ask, light=light)

    def accept(self, dataset: str, name: str) -> None:
        self._workspace.dataset(dataset).accept(name)

    def next_to_label(self, dataset: str, rater: str) -> ToLabel | None:
        return next(criteria.to_label(self._db, datasets.get(self._db, dataset), rater), None)

    def label(self, dataset: str, criterion: str, response_id: int, passes: bool, rater: str) -> None:
        self._workspace.dataset(dataset).label(criterion, {response_id: passes}, rater=rater)

    def _shown(self, criterion: Criterion) -> Criterion:
        if not criterion.scorer:
            return criterion
        name = Registry(self._workspace).name_of("scorer", criterion.scorer)
        return replace(criterion, scorer=name or f"{scorer_name(criterion)}#{digest(criterion.scorer)[:6]}")

    def _stored(self, criterion: Criterion, kept: Mapping[str, str]) -> Criterion:
        """A scorer that was set on the server may stay. Any other has to be one that a browser may name."""
        if not criterion.scorer or criterion.scorer in kept:
            return replace(criterion, scorer=kept.get(criterion.scorer, ""))
        spec = Registry(self._workspace).scorer(criterion.scorer)
        return resolved(self._db, replace(criterion, scorer=str(spec)))


def _changed_meanwhile() -> LabError:
    return LabError("Somebody else has changed the criteria since this page showed them.")
