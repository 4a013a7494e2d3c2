"""How versions 1 to 3 tell one model's folder from another's."""

import hashlib
from pathlib import Path


def fingerprint(folder: Path) -> list[tuple[str, int, str]]:
    return [_sketch(path) for path in sorted(folder.iterdir()) if path.is_file()]


def _sketch(path: Path) -> tuple[str, int, str]:
    size, piece = path.stat().st_size, 4096
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        for offset in range(0, size, max(piece, size // 4096)):
            file.seek(offset)
            hashed.update(file.read(piece))
    return path.name, size, hashed.hexdigest()
