"""Format 1 had no strength and only standard DPO. A run resumes with the recipe that it began with."""

from pathlib import Path
from typing import Any


def migrate(spec: dict[str, Any], folder: Path) -> None:
    config = spec["config"]
    if spec["stage"] in ("dpo", "kto", "ppo", "grpo") and "strength" not in config:
        config["strength"] = 1.0
        if spec["stage"] == "dpo":
            config["recipe"] = "standard"
