"""What tells models apart. A verdict finds its model by id, and answers are reused by key."""

import hashlib
from pathlib import Path

from lab.config.sampling import Sampling
from lab.types import digest

ID_FILE = "model-id"
"""In a run's folder: `weights_id` of its model as it was published, whatever becomes of its files."""
ADAPTER_CONFIG = "adapter_config.json"


def entrant_key(source: str, sampling: Sampling, **conditions: str) -> str:
    """A hash of all that decides the answers. Empty conditions are left out, so new ones keep stored keys."""
    given = {name: value for name, value in conditions.items() if value}
    return digest(fingerprint(source), sampling.model_dump() | given)


def weights_id(source: str) -> str:
    return digest(fingerprint(source))


def fingerprint(source: str) -> object:
    """What tells this model from a later one of the same name, and survives a copy of the workspace."""
    folder, share = split_share(source)
    if not folder.is_dir():
        return source
    files = [_sketch(path) for path in sorted(folder.iterdir()) if path.is_file()]
    return files if share == 1 else [files, share]


def safetensors_id(source: str) -> str:
    """Of a folder's weights alone, so that it outlasts a change to the files beside them."""
    return digest([_sketch(path) for path in sorted(split_share(source)[0].glob("*.safetensors"))])


def split_share(source: str) -> tuple[Path, float]:
    """FOLDER@0.5 is the adapter in FOLDER with half of its change. Any other source has all of it."""
    folder, _, share = source.rpartition("@")
    if folder and (Path(folder) / ADAPTER_CONFIG).is_file() and not Path(source).exists():
        return Path(folder), float(share)
    return Path(source), 1.0


def _sketch(path: Path) -> tuple[str, int, str]:
    """A hash of a file: whole if it is small, and of pieces spread evenly through it if not."""
    size, piece = path.stat().st_size, 4096
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        for offset in range(0, size, max(piece, size // 4096)):
            file.seek(offset)
            hashed.update(file.read(piece))
    return path.name, size, hashed.hexdigest()
