"""A run's rewards as they were when it was queued, with a rubric's text and a taste's weights."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from lab.runs.folder import RunFolder, write_json
from lab.scoring.specs import ScorerSpec, parse

FILE = "scorers.json"
_BEYOND_THE_STRING = ("rubric", "weights", "encoder", "direction", "criteria", "system", "limits", "worst")


def write(folder: RunFolder, rewards: Iterable[ScorerSpec]) -> None:
    write_json(folder.path / FILE, [_entry(spec) for spec in rewards])


def read(folder: RunFolder) -> list[ScorerSpec]:
    """In the order of the config's `reward`."""
    file = folder.path / FILE
    entries = json.loads(file.read_bytes()) if file.exists() else []
    return [replace(parse(entry.pop("spec")), **entry) for entry in entries]


def _entry(spec: ScorerSpec) -> dict[str, Any]:
    return {"spec": str(spec)} | {
        key: value for key, value in vars(spec).items() if key in _BEYOND_THE_STRING
    }
