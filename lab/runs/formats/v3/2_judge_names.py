"""Takes addresses out of the names of judges, as version 2 did in the database."""

from pathlib import Path
from typing import Any

from lab.frozen.judge_names import without_address


def migrate(spec: dict[str, Any], folder: Path) -> None:
    votes = spec["data"]["scorers"]
    spec["data"]["scorers"] = {without_address(name): count for name, count in votes.items()}
    spec["rewards"] = [without_address(name) for name in spec["rewards"]]
    if spec["stage"] != "custom" and (excluded := spec["config"].get("exclude_raters")):
        spec["config"]["exclude_raters"] = [without_address(name) for name in excluded]
