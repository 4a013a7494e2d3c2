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
from lab.inference.engine import ChatEngine
from lab.runs.folder import write_json
from lab.runs.identity import entrant_key
from lab.types import Answer, Probe, Progress, no_progress, user_turn

_TOKENS = 128
_FIRST_TOKENS = 32
_LETTER = rf"[^\W{UNSPACED}]"
Replies = dict[str, str | None]
"""By the probe's prompt. None where the model refused, or used up its tokens before it wrote anything."""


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
    """Local weights first get a few tokens, which settle most probes at half of the cost."""
    settled: dict[str, Answer] = {}
    if engine.local and sampling.max_new_tokens > _FIRST_TOKENS:
        starts = _answers(engine, probes, sampling_for(_FIRST_TOKENS), progress)
        settled = {
            probe.prompt: start for probe, start in starts if start.ended or is_right(probe, start.text)
        }
    if rest := [probe for probe in probes if probe.prompt not in settled]:
        settled |= {probe.prompt: answer for probe, answer in _answers(engine, rest, sampling, progress)}
    return {probe.prompt: _text(settled.get(probe.prompt), engine.chat) for probe in probes}


def _answers(
    engine: ChatEngine, probes: Sequence[Probe], sampling: Sampling, progress: Progress
) -> list[tuple[Probe, Answer]]:
    """Without the probes that it refused."""
    replies = engine.generate([user_turn(probe.prompt) for probe in probes], sampling, progress=progress)
    return [
        (probe, reply) for probe, (reply,) in zip(probes, replies, strict=True) if isinstance(reply, Answer)
    ]


def _text(answer: Answer | None, chat: bool) -> str | None:
    """A base model never ends, so whatever it has written by the limit is its reply."""
    if answer is None or (chat and not answer.ended and not answer.text.strip()):
        return None
    return answer.text
