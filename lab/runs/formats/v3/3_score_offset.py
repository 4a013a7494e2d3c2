"""PPO in format 1 did not centre its scores, so its checkpoints resume with an offset of 0."""

import json
from pathlib import Path
from typing import Any


def migrate(spec: dict[str, Any], folder: Path) -> dict[str, bytes]:
    files = {}
    for file in folder.glob("checkpoints/*/ppo.json"):
        if file.with_name("whole.json").exists():
            state = {"score_offset": 0.0, **json.loads(file.read_bytes())}
            files[file.relative_to(folder).as_posix()] = json.dumps(state).encode()
    return files
