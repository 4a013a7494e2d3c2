"""Format 2 held a run's validation answers only among the trials of its strength search."""

import json
from pathlib import Path
from typing import Any


def migrate(spec: dict[str, Any], folder: Path) -> dict[str, bytes]:
    try:
        tried = json.loads((folder / "strengths.json").read_bytes())
        strength = json.loads((folder / "state.json").read_bytes())["chosen"]["strength"]
        trials = {trial["strength"]: trial for trial in tried["trials"]}
        validation = {
            "prompts": tried["prompts"],
            "before": trials[0]["answers"],
            "after": trials[strength]["answers"],
            "checks": trials[strength]["checks"],
        }
    except (OSError, ValueError, LookupError, TypeError):  # It made no search, or its record is damaged.
        return {}
    return {"validation.json": json.dumps(validation, indent=1).encode()}
