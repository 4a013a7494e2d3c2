"""Each run's colour in charts, which it keeps when other runs come and go."""

import json
import zlib
from contextlib import suppress
from pathlib import Path

from lab.runs.folder import every, write_json

PALETTE = ("#4c6ef5", "#f76707", "#12a383", "#d6409f", "#1aa3c9", "#c99700", "#9b5cf6", "#65a30d", "#a1704f")
_KEPT = "colours.json"


def run_colours(root: Path) -> dict[str, str]:
    """Oldest first."""
    return {name: PALETTE[index] for name, index in _indices(root).items()}


def keep(root: Path) -> None:
    """Record the colours of the runs that exist now, so that deleting one does not move the others."""
    with suppress(OSError):  # A full disk must not prevent a deletion.
        write_json(root / _KEPT, _indices(root))


def _indices(root: Path) -> dict[str, int]:
    """The index that a run's name suggests, or the next that no older run has taken."""
    kept: dict[str, int] = {}
    with suppress(OSError, ValueError):
        kept = json.loads((root / _KEPT).read_bytes())
    found: dict[str, int] = {}
    free: list[int] = []
    for folder in sorted(every(root), key=lambda folder: folder.spec().created):
        free = free or list(range(len(PALETTE)))
        wanted = zlib.crc32(folder.name.encode()) % len(PALETTE)
        found[folder.name] = kept.get(folder.name, next((i for i in free if i >= wanted), free[0]))
        free = [index for index in free if index != found[folder.name]]
    return found
