"""Stages chained in a YAML file, and grids of settings. Each is checked whole before any of it is queued."""

import math
import os
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from lab import starter
from lab.analysis.curves import labels
from lab.api.run import Run
from lab.config.parse import read_yaml
from lab.errors import LabError, Remedy, unknown
from lab.inference.references import ModelRef, Planned
from lab.runs.folder import folder_of
from lab.store.database import Database
from lab.workflows import submit
from lab.workflows.submit import RunRequest

RECIPES = {path.stem: path for path in sorted((Path(__file__).parents[1] / "recipes").glob("*.yaml"))}
_RANKED_BY = {
    "dpo": "eval_rewards/accuracies",
    "reward": "eval_accuracy",
    "ppo": "eval_reward",
    "grpo": "eval_reward",
}
_MOST_RUNS = 200


def from_file(db: Database, file: str | os.PathLike[str], shared: Mapping[str, Any]) -> list[Run]:
    """Queue a pipeline file or a shipped recipe. `shared` settings go to every stage, over the file's."""
    path = Path(file).expanduser()
    if not path.is_file() and path.name == str(file):
        if path.stem not in RECIPES:
            raise unknown("pipeline file or recipe", str(file), RECIPES)
        path = RECIPES[path.stem]
    values = read_yaml(path)
    stages = values.pop("stages", None)
    if not isinstance(stages, list) or not stages or not all(isinstance(step, dict) for step in stages):
        raise LabError(f'{path} needs "stages": a list in which each item has a stage and a name.')
    given = dict(shared)
    first_model = given.pop("model", values.pop("model", None))
    steps: list[dict[str, Any]] = []
    for step in stages:
        # A stage starts from the last one before it that made a language model.
        earlier = [other.get("name") for other in steps if other.get("stage") != "reward"]
        steps.append({"model": earlier[-1] if earlier else first_model, **values, **step, **given})
    if "model" in shared:
        steps[0]["model"] = first_model
    for name in starter.DATASETS:
        if path in RECIPES.values() and any(step.get("dataset") == name for step in steps):
            starter.install(db, name)
    return chain(db, steps, f"{path.name} stage")


def chain(db: Database, steps: Sequence[Mapping[str, Any]], where: str = "") -> list[Run]:
    """Queue the steps, each after those it needs. Finished ones are kept, and unfinished ones resumed."""
    requests: list[RunRequest] = []
    for number, step in enumerate(steps, 1):
        try:
            requests.append(_prepared(db, dict(step), {r.spec.name: r.spec for r in requests}))
        except LabError as error:
            step_name = f"{where} {number}: " if where else ""
            raise LabError(step_name + error.problem, error.remedy) from None
    folders = [folder_of(db.root, request.spec.name) for request in requests]
    outdated = [
        folder
        for folder, request in zip(folders, requests, strict=True)
        if folder and not request.is_like(folder)
    ]
    if outdated and all(folder and folder.model.is_dir() for folder in folders):
        raise LabError(
            f'"{outdated[0].name}" has finished, and its dataset has changed since. To train on the data '
            "as it is now, give the runs other names."
        )
    for stale in outdated:
        stale.note("The dataset has changed since this run was queued. The run keeps its own copy.")
    runs = []
    for request, folder in zip(requests, folders, strict=True):
        run = Run(db, folder or submit.submit(db, request))
        runs.append(run.resume() if folder and run.status != "finished" else run)
    return runs


def sweep(db: Database, name: str, grid: Mapping[str, Sequence[Any]], shared: Mapping[str, Any]) -> list[Run]:
    """Queue a run for each combination in the grid, as NAME-1, NAME-2 and so on."""
    if not grid or not all(isinstance(values, list | tuple) and values for values in grid.values()):
        raise LabError("A sweep needs a list of values to try, such as learning_rate=1e-4,5e-4")
    if (size := math.prod(map(len, grid.values()))) > _MOST_RUNS:
        raise LabError(f"This grid has {size} runs, and the most in one sweep is {_MOST_RUNS}.")
    points = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return chain(db, [{**shared, **point, "name": f"{name}-{n}"} for n, point in enumerate(points, 1)])


def ranked(runs: Sequence[Run], metric: str | None = None) -> tuple[str, list[Run]]:
    """The metric used, and the runs from best to worst. Losses of different betas do not compare."""
    metric = metric or _RANKED_BY.get(runs[0].stage, "eval_loss")
    sign = 1 if labels.label(metric).better == "lower" or metric.endswith("loss") else -1

    def key(run: Run) -> tuple[bool, float, float]:
        value = sign * run.summary.get(metric, math.nan)
        known = run.status == "finished" and math.isfinite(value)
        return not known, value if known else 0, run.summary.get("eval_loss", 0) if known else 0

    return metric, sorted(runs, key=key)


def _prepared(db: Database, step: dict[str, Any], planned: Planned) -> RunRequest:
    for key in ("stage", "name", "dataset"):
        if not isinstance(step.get(key), str | int):
            raise LabError(f'"{key}" must be given.')
    stage, name, dataset = (str(step.pop(key)) for key in ("stage", "name", "dataset"))
    if name in planned:
        raise LabError(f'The name "{name}" is used twice.')
    model = step.pop("model", None)
    if not isinstance(model, str | os.PathLike | ModelRef | None):
        raise LabError(f"model={model!r} is not valid. Give a run's name, a folder or a hub id.")
    request = submit.prepare(db, stage, model, dataset, name, step, planned)
    if (folder := folder_of(db.root, name)) and not request.has_settings_of(folder):
        raise LabError(
            f'There is already a run "{name}" with other settings.',
            Remedy("Choose another name, or remove it", "delete", name),
        )
    return request
