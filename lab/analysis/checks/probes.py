"""Probes: plain questions and simple instructions whose answers can be checked. The lab's are model-written.

An answer is right if it holds an accepted string within its first 32 greedy tokens. So probes measure
directness as well as knowledge.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

from lab.analysis.variety import UNSPACED
from lab.config.sampling import Sampling
from lab.inference.engine import ChatEngine
from lab.runs.folder import write_json
from lab.runs.identity import entrant_key
from lab.types import Answer, Probe, Progress, no_progress, user_turn

_TOKENS = 32
_LETTER = rf"[^\W{UNSPACED}]"


@cache
def shipped() -> list[Probe]:
    lines = files(__package__).joinpath("probes.jsonl").read_text(encoding="utf-8").splitlines()
    return [Probe(**json.loads(line)) for line in lines]


def is_right(probe: Probe, text: str) -> bool:
    """Case is ignored, and only whole words count: "4" is not found in "14" or in "4.5"."""
    accepted = "|".join(re.escape(answer.casefold()) for answer in probe.answers)
    return bool(re.search(rf"(?<!{_LETTER})(?<!\d[.,])(?:{accepted})(?!{_LETTER}|[.,]\d)", text.casefold()))


class ProbeCache:
    """One model's replies to probes, kept in the workspace's cache so that it is asked each only once."""

    def __init__(self, root: Path, source: str, system: str, answer_tokens: int) -> None:
        self._sampling = sampling_for(answer_tokens)
        self._file = root / "cache" / "probes" / f"{entrant_key(source, self._sampling, system)}.json"

    def replies(
        self, own: Sequence[Probe], engine: Callable[[], ChatEngine], progress: Progress = no_progress
    ) -> dict[str, str]:
        """To the shipped probes and to `own`. `engine` is called only if some are not known."""
        known: dict[str, str] = {}
        with suppress(FileNotFoundError, ValueError):
            known = json.loads(self._file.read_text(encoding="utf-8"))
        if missing := [probe for probe in (*shipped(), *own) if probe.prompt not in known]:
            known |= ask(engine(), missing, self._sampling, progress)
            self.save(known)
        return known

    def save(self, replies: dict[str, str]) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        write_json(self._file, replies)


def sampling_for(answer_tokens: int) -> Sampling:
    return Sampling(max_new_tokens=min(_TOKENS, answer_tokens), temperature=0)


def ask(
    engine: ChatEngine, probes: Sequence[Probe], sampling: Sampling, progress: Progress = no_progress
) -> dict[str, str]:
    answers = engine.generate([user_turn(probe.prompt) for probe in probes], sampling, progress=progress)
    texts = (answer.text if isinstance(answer, Answer) else "" for (answer,) in answers)
    return {probe.prompt: text for probe, text in zip(probes, texts, strict=True)}
