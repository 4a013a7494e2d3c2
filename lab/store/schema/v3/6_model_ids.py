"""Gives each entrant that is a run's model that model's id. Until now its key was the only link."""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lab.frozen.hashes import digest
from lab.frozen.model_files import fingerprint


class Published(NamedTuple):
    name: str
    created: float
    own_system: str
    files: dict[float | None, Any]
    """The fingerprint of each strength that has a folder. None is the strength that the run kept."""

    def id_at(self, strength: float | None) -> str:
        return digest(digest(self.files[None]), strength, self.own_system)


def migrate(connection: sqlite3.Connection, root: Path) -> None:
    rows = connection.execute("SELECT id, sampling, system, entrants, created FROM comparisons").fetchall()
    runs = list(_published(root)) if rows else []
    for comparison_id, sampling, system, stored, created in rows:
        by_key = {
            _key(files, json.loads(sampling), system, run.own_system): run.id_at(strength)
            for run in runs
            for strength, files in run.files.items()
        }
        older = {run.name: run for run in runs if run.created < created}
        entrants = json.loads(stored)
        for entrant in entrants:
            entrant["model"] = by_key.get(entrant["key"]) or _by_name(entrant["name"], older)
        connection.execute(
            "UPDATE comparisons SET entrants = ? WHERE id = ?", (json.dumps(entrants), comparison_id)
        )


def _published(root: Path) -> Iterator[Published]:
    for model in root.glob("runs/*/model"):
        with suppress(OSError, ValueError, LookupError, TypeError):  # A damaged run has no card.
            spec = json.loads(model.with_name("run.json").read_text(encoding="utf-8"))
            blends = (path for path in model.parent.glob("strengths/[01]*") if path.suffix != ".partial")
            files: dict[float | None, Any] = {float(path.name): fingerprint(path) for path in blends}
            files[None] = fingerprint(model)
            own_system = spec["system"] if spec.get("own_system") else ""
            yield Published(model.parent.name, spec["created"], own_system, files)


def _key(files: Any, sampling: dict[str, Any], system: str, own_system: str) -> str:
    prompts = {"system": own_system or system, "own_system": own_system}
    return digest(files, sampling | {name: text for name, text in prompts.items() if text})


def _by_name(name: str, runs: dict[str, Published]) -> str:
    """The folder of RUN@0.5 may have been deleted, since it is written again when it is needed."""
    found = re.fullmatch(r"(.+)@(\d+\.?\d*|\.\d+)", name)
    return runs[found[1]].id_at(round(float(found[2]), 4)) if found and found[1] in runs else ""
