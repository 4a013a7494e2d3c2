"""Gives a published model its id."""

from pathlib import Path
from typing import Any

from lab.frozen.hashes import digest
from lab.frozen.model_files import fingerprint


def migrate(spec: dict[str, Any], folder: Path) -> dict[str, bytes]:
    model = folder / "model"
    return {"model-id": digest(fingerprint(model)).encode()} if model.is_dir() else {}
