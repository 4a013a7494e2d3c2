"""What a browser may name: runs, hub ids, and what an operator has registered. Never a path or code."""

import os
from pathlib import Path

from lab.errors import LabError
from lab.runs import devices, sources
from lab.runs.folder import every, folder_of
from lab.scoring import builtin, specs
from lab.store import registry as store
from lab.store.database import Database


def register(db: Database, kind: store.Kind, name: str, spec: str | os.PathLike[str]) -> str:
    if folder_of(db.root, name) or name in builtin.NAMES:
        raise LabError(f'"{name}" already names a run or a built-in scorer. Choose another name.')
    stored = (sources.reference if kind == "model" else specs.canonical)(db.root, os.fspath(spec))
    store.add(db, kind, name, stored)
    return stored


def models(db: Database) -> list[str]:
    """Registered models, the default one, then the runs that write text, newest first."""
    named = [*store.entries(db, "model"), devices.default_model(), devices.SMALL_MODEL]
    return list(dict.fromkeys([*named, *_finished(db.root, reward=False)]))


def scorers(db: Database) -> list[str]:
    runs = [f"reward:{name}" for name in _finished(db.root, reward=True)]
    return [*store.entries(db, "scorer"), *runs, *builtin.NAMES]


def check_model(db: Database, name: str) -> str:
    """The model to load for a name that came from a browser."""
    if registered := store.entries(db, "model").get(name):
        return registered
    if folder_of(db.root, name) or sources.is_hub_id(name):
        return sources.reference(db.root, name)
    raise LabError(
        f'"{name}" is not a run, a hub id or a registered model. '
        "To offer a folder here, run on the server: lab register model NAME FOLDER"
    )


def check_scorer(db: Database, spec: str) -> str:
    """The scorer to load for a name that came from a browser."""
    if registered := store.entries(db, "scorer").get(spec):
        return registered
    if spec in builtin.NAMES or folder_of(db.root, spec):
        return specs.canonical(db.root, spec)
    if spec.startswith("reward:"):
        model = specs.parse_reward(spec).model
        return specs.canonical(
            db.root, f"reward:{check_model(db, model)}{spec.removeprefix(f'reward:{model}')}"
        )
    raise LabError(
        f'"{spec}" is not a built-in scorer, reward:MODEL or a registered scorer. '
        "To offer another here, run on the server: lab register scorer NAME SCORER"
    )


def _finished(root: Path, *, reward: bool) -> list[str]:
    made = [folder.spec() for folder in every(root) if folder.model.is_dir()]
    return [
        spec.name for spec in sorted(made, key=lambda s: -s.created) if (spec.stage == "reward") == reward
    ]
