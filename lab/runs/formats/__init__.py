"""Formats of a run's folder. The steps in `vN/`, in order of name, take a folder from format N-1 to N.

Formats are numbered as the database's versions are. A run.json that names none is of format 1 or 2.

A step is a function `migrate(spec, folder)`. It edits `spec`, which is the content of run.json, and may
return files to write, as bytes by their path in the folder. It writes nothing itself, and is run again if
the migration is cut short. It imports nothing of the lab but `lab.frozen`.
"""

import runpy
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

CURRENT = 3
STEPS = Path(__file__).parent
Files = dict[str, bytes]


def format_of(spec: dict[str, Any]) -> int:
    return spec.get("format", 2)


def migrate(spec: dict[str, Any], folder: Path) -> Files:
    """Bring `spec` to the current format, in place, and return the files that belong with it."""
    files: Files = {}
    for version in range(format_of(spec) + 1, CURRENT + 1):
        for step in _steps(STEPS / f"v{version}"):
            files |= step(spec, folder) or {}
        spec["format"] = version
    return files


@cache
def _steps(folder: Path) -> list[Callable[[dict[str, Any], Path], Files | None]]:
    return [runpy.run_path(str(step))["migrate"] for step in sorted(folder.glob("*.py"))]
