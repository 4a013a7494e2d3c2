"""Each run's place in the palette, which it keeps when other runs come and go."""

import json
import zlib
from contextlib import suppress
from pathlib import Path

from lab.runs.folder import every, write_json

PALETTE_SIZE = 9
_KEPT = "colours.json"


def indices(root: Path) -> dict[str, int]:
    """Oldest first: the index that a run's name suggests, or the next that no older run has taken."""
    kept: dict[str, int] = {}
    with suppress(OSError, ValueError):
        kept = json.loads((root / _KEPT).read_bytes())
    found: dict[str, int] = {}
    free: list[int] = []
    for folder in sorted(every(root), key=lambda folder: folder.spec().created):
        free = free or list(range(PALETTE_SIZE))
        wanted = zlib.crc32(folder.name.encode()) % PALETTE_SIZE
        found[folder.name] = kept.get(folder.name, next((i for i in free if i >= wanted), free[0]))
        free = [index for index in free if index != found[folder.name]]
    return found


def keep_all_but(root: Path, deleted: str) -> None:
    with suppress(OSError):  # A full disk must not prevent a deletion.
        write_json(root / _KEPT, {name: index for name, index in indices(root).items() if name != deleted})
