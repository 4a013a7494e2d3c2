"""What ties stored answers and verdicts to their model. Today's inputs must keep today's keys for ever."""

import hashlib
from pathlib import Path

from lab.config.sampling import Sampling
from lab.types import digest


def entrant_key(
    source: str, sampling: Sampling, system: str = "", guidelines: str = "", own_system: str = ""
) -> str:
    """What was added after the first release is hashed only where it is set."""
    later = {"system": system, "guidelines": guidelines, "own_system": own_system}
    return digest(fingerprint(source), sampling.model_dump() | {k: text for k, text in later.items() if text})


def fingerprint(source: str) -> object:
    """What tells this model from a later one of the same name, and survives a copy of the workspace."""
    folder = Path(source)
    if not folder.is_dir():
        return source
    return [_sketch(path) for path in sorted(folder.iterdir()) if path.is_file()]


def _sketch(path: Path) -> tuple[str, int, str]:
    """A hash of a file: whole if it is small, and of pieces spread evenly through it if not."""
    size, piece = path.stat().st_size, 4096
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        for offset in range(0, size, max(piece, size // 4096)):
            file.seek(offset)
            hashed.update(file.read(piece))
    return path.name, size, hashed.hexdigest()
