"""The one allow-list for browsers: runs, hub ids and what an operator has registered. Never a path or code.

Numbers, switches and fixed choices may always be set. A free-text setting could name code or a path, so
it is allowed only if it is listed here.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from lab.api.workspace import Workspace
from lab.config.stages import NOT_FOR_BROWSERS, STAGES
from lab.errors import LabError
from lab.runs import devices, sources
from lab.runs.folder import every, folder_of
from lab.scoring import builtin, specs
from lab.store import registry

_FREE_TEXT = {"exclude_raters", "metric_for_best_model", "ptx_dataset", "stop_on", "critic"}
_NARROWED = {"loss": ["logsigmoid", "margin"]}


class Registry:
    def __init__(self, workspace: Workspace) -> None:
        self._db, self._root = workspace._db, workspace.path

    def register(self, kind: registry.Kind, name: str, spec: str | os.PathLike[str]) -> str:
        if folder_of(self._root, name) or name in builtin.NAMES:
            raise LabError(f'"{name}" already names a run or a built-in scorer. Choose another name.')
        stored = str((sources.reference if kind == "model" else specs.resolve)(self._root, os.fspath(spec)))
        registry.add(self._db, kind, name, stored)
        return stored

    def models(self) -> list[str]:
        """Registered models, the default one, then the runs that write text, newest first."""
        named = [*registry.entries(self._db, "model"), devices.default_model(), devices.SMALL_MODEL]
        return list(dict.fromkeys([*named, *self._finished(reward=False)]))

    def scorers(self) -> list[str]:
        runs = [f"reward:{name}" for name in self._finished(reward=True)]
        return [*registry.entries(self._db, "scorer"), *runs, *builtin.NAMES]

    def model(self, name: str) -> str:
        """The model to load for a name that came from a browser."""
        if registered := registry.entries(self._db, "model").get(name):
            return registered
        if sources.run_of(self._root, name) or sources.is_hub_id(name):
            return sources.reference(self._root, name)
        raise LabError(
            f'"{name}" is not a run, a hub id or a registered model. '
            "To offer a folder here, run on the server: lab register model NAME FOLDER"
        )

    def scorer(self, name: str) -> str:
        """The scorer to load for a name that came from a browser."""
        if registered := registry.entries(self._db, "scorer").get(name):
            return registered
        if name in builtin.NAMES or folder_of(self._root, name):
            return str(specs.resolve(self._root, name))
        if spec := specs.as_reward(name):
            return str(specs.resolve(self._root, str(replace(spec, model=self.model(spec.model)))))
        raise LabError(
            f'"{name}" is not a built-in scorer, reward:MODEL or a registered scorer. '
            "To offer another here, run on the server: lab register scorer NAME SCORER"
        )

    def settings(self, stage: str, values: Mapping[str, Any]) -> dict[str, Any]:
        """The settings to train with, for values that came from a browser."""
        allowed = settable(stage)
        for name, value in values.items():
            if name not in allowed or value not in _NARROWED.get(name, [value]):
                raise LabError(f"{name}={value} cannot be set from a browser. Use lab train, or Python.")
        return {**values, "critic": self.model(str(values["critic"]))} if values.get("critic") else {**values}

    def start_of(self, run: str) -> str | None:
        """The name that a browser can use for a run's starting model, if there is one."""
        folder = folder_of(self._root, run)
        if not (model := folder.spec().model if folder else None):
            return None
        names = {spec: name for name, spec in registry.entries(self._db, "model").items()}
        return names.get(model, None if Path(model).is_absolute() else model)

    def _finished(self, *, reward: bool) -> list[str]:
        made = sorted(
            (run.spec() for run in every(self._root) if run.model.is_dir()), key=lambda s: -s.created
        )
        return [spec.name for spec in made if (spec.stage == "reward") == reward]


def settable(stage: str) -> dict[str, list[str]]:
    """The settings that a browser may give, each with its choices, or with none if it is typed."""
    found = {}
    for name, info in STAGES[stage].model_fields.items():
        kinds = list(_kinds(info.annotation))
        types = {kind for kind in kinds if not isinstance(kind, str)}
        choices = ["true", "false"] if kinds == [bool] else _NARROWED.get(name, [] if types else kinds)
        if (choices or types <= {int, float} or name in _FREE_TEXT) and name not in NOT_FOR_BROWSERS:
            found[name] = choices
    return found


def _kinds(annotation: Any) -> Iterator[Any]:
    """The types and literal values in an annotation, less None."""
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    elif get_origin(annotation):
        for argument in get_args(annotation):
            yield from _kinds(argument)
    elif annotation is not NoneType:
        yield annotation
