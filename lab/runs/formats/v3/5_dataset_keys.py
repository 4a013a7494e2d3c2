"""A run knows its datasets by their keys. A dataset of an earlier version has its name as its key."""

from pathlib import Path
from typing import Any


def migrate(spec: dict[str, Any], folder: Path) -> None:
    names = [spec["dataset"], spec["config"].get("ptx_dataset") if spec["stage"] == "ppo" else None]
    spec["dataset_keys"] = {name: name for name in names if name}
