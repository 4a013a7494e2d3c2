"""Until format 3 the default `max_length` was stored as if it had been asked for. It is now the lab's choice.

So asking for the same run again still finds it, and a run that resumes gets room for its whole prompts.
"""

import json
from pathlib import Path
from typing import Any

_OLD_DEFAULT = 1024


def migrate(spec: dict[str, Any], folder: Path) -> dict[str, bytes]:
    if spec["stage"] in ("pretrain", "custom") or spec["config"].get("max_length") != _OLD_DEFAULT:
        return {}
    try:
        state = json.loads((folder / "state.json").read_bytes())
        state["chosen"]["max_length"] = _OLD_DEFAULT
    except (OSError, ValueError, LookupError, TypeError):  # The run is damaged.
        return {}
    spec["config"]["max_length"] = None
    return {"state.json": json.dumps(state, indent=1).encode()}
