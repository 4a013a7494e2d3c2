"""Freezes a run's rewards in scorers.json, and takes addresses and a taste's weights out of its config."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from lab.frozen.judge_names import without_address


def migrate(spec: dict[str, Any], folder: Path) -> dict[str, bytes] | None:
    if spec["stage"] not in ("ppo", "grpo"):
        return None
    rewards = spec["config"]["reward"]
    entries = [_entry(text) for text in rewards]
    names = (without_address(entry["spec"]) for entry in entries)
    spec["config"]["reward"] = dict(zip(names, rewards.values(), strict=True))
    return {"scorers.json": json.dumps(entries).encode()}


def _entry(text: str) -> dict[str, Any]:
    target, _, query = text.partition("?")
    parts = (part.partition("=") for part in re.split(r"&(?=[\w-]+=|$)", query) if part)
    options = {key: unquote(value) for key, _, value in parts}
    if text.startswith("taste:"):
        encoder = options.pop("encoder", "")
        return {"spec": target, "weights": {k: float(v) for k, v in options.items()}, "encoder": encoder}
    if text.startswith("llm:") and "rubric" in options:
        with suppress(OSError, UnicodeError):  # The run then asks for the file when it resumes.
            return {"spec": text, "rubric": Path(options["rubric"]).read_text(encoding="utf-8-sig").strip()}
    return {"spec": text}
