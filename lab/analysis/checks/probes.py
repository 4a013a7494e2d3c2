"""Probes: plain questions and simple instructions whose answers can be checked. The lab's are model-written.

A reply is right if it holds an accepted string. It is greedy, and has room for a paragraph before the answer,
so that a model does not seem to know more merely because it has become briefer.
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
from lab.inference.engine import ChatEngine, Reply
from lab.runs.folder import write_json
from lab.runs.identity import entrant_key
from lab.types import Answer, Probe, Progress, no_progress, user_turn

_TOKENS = 128
_LETTER = rf"[^\W{UNSPACED}]"
Replies = dict[str, str | None]
"""By the probe's prompt. None where the model refused, or used up its tokens before it wrote anything."""


@cache
def shipped() -> list[Probe]:
    lines = files(__package__).joinpath("probes.jsonl").read_text(encoding="utf-8").splitlines()
    return [Probe(**json.loads(line)) for line in lines]


def is_right(probe: Probe, text: str) -> bool:
    """Case is ignored, and only whole words count: "4" is not found in "14" or in "4.5"."""
    return bool(_find(probe, text.casefold()))


def _is_settled(probe: Probe, start: str) -> bool:
    """Whether a reply is right however it goes on. Two more characters show that "4" is not "4.5"."""
    found = _find(probe, folded := start.casefold())
    return bool(found and len(folded) - found.end() >= 2)


def _find(probe: Probe, folded: str) -> re.Match[str] | None:
    accepted = "|".join(re.escape(answer.casefold()) for answer in probe.answers)
    return re.search(rf"(?<!{_LETTER})(?<!\d[.,])(?:{accepted})(?!{_LETTER}|[.,]\d)", folded)


class ProbeCache:
    """One model's replies to probes, kept in the workspace's cache so that it is asked each only once."""

    def __init__(self, root: Path, source: str, system: str, answer_tokens: int, **conditions: str) -> None:
        self._sampling = sampling_for(answer_tokens)
        key = entrant_key(source, self._sampling, system=system, **conditions)
        self._file = root / "cache" / "probes" / f"{key}.json"

    def replies(
        self, own: Sequence[Probe], engine: Callable[[], ChatEngine], progress: Progress = no_progress
    ) -> Replies:
        """To the shipped probes and to `own`. `engine` is called only if some are not known."""
        known: Replies = {}
        with suppress(FileNotFoundError, ValueError):
            known = json.loads(self._file.read_text(encoding="utf-8"))
        if missing := [probe for probe in (*shipped(), *own) if probe.prompt not in known]:
            known |= ask(engine(), missing, self._sampling, progress)
            self.save(known)
        return known

    def save(self, replies: Replies) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        write_json(self._file, replies)


def sampling_for(answer_tokens: int) -> Sampling:
    return Sampling(max_new_tokens=min(_TOKENS, answer_tokens), temperature=0)


def ask(
    engine: ChatEngine, probes: Sequence[Probe], sampling: Sampling, progress: Progress = no_progress
) -> Replies:
    """Local weights stop a reply as soon as it is right, which halves the cost."""
    replies = engine.generate(
        [user_turn(probe.prompt) for probe in probes],
        sampling,
        progress=progress,
        enough=lambda row, start: _is_settled(probes[row], start.text),
    )
    return {probe.prompt: _text(reply, engine.chat) for probe, (reply,) in zip(probes, replies, strict=True)}


def _text(answer: Reply, chat: bool) -> str | None:
    """A base model never ends, so whatever it has written by the limit is its reply."""
    if not isinstance(answer, Answer) or (chat and not answer.ended and not answer.text.strip()):
        return None
    return answer.text
