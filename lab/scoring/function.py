"""A Python function as a scorer."""

import asyncio
import inspect
import math
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from lab.errors import LabError
from lab.scoring.scorer import Sample, Scorer, missing_column
from lab.types import Answer, Message, Progress, as_text, tools_of, without

_BATCH = 256
_OWN_KEYWORDS = ("prompts", "completions", "messages", "ended")
_TOOL_KEYWORDS = ("tool_calls", "tools")
"""A column with one of these names keeps it."""


class FunctionScorer(Scorer):
    """A function with TRL's reward signature: `f(prompts, completions, **kwargs)` gives a score each.

    It gets strings, and by keyword, `messages` (each whole prompt), `ended` and a list per column. One that
    annotates `completions` as a list of lists, as those in `trl.rewards` do, gets lists of messages instead.
    It also gets each prompt's `tools` and each answer's `tool_calls`. It never gets reasoning.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        super().__init__(name)
        self._function = function
        parameters = inspect.signature(function).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        annotation = next((str(p.annotation) for p in named if p.name == "completions"), "")
        self._conversational = "list[list[" in annotation.lower().replace("typing.", "")
        self._takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._named = {p.name for p in named}
        self._required = [
            p.name for p in named if p.default is p.empty and p.name not in (*_OWN_KEYWORDS, *_TOOL_KEYWORDS)
        ]
        # A column must not replace the instance of a method, or what a functools.partial has bound.
        self._reserved = {*_OWN_KEYWORDS, "self", *getattr(function, "keywords", ())}
        if not self._takes_all and not {"prompts", "completions"} & self._named:
            raise LabError(f'The scorer "{name}" must be written as {name}(prompts, completions, **kwargs).')

    @property
    def named_columns(self) -> list[str]:
        """Those of the expected columns that the function has a parameter for."""
        return sorted(self._named.intersection(self._expected) - self._reserved)

    @property
    def hidden_columns(self) -> list[str]:
        """Those that it could take, if their names had no other meaning."""
        takes = self._reserved if self._takes_all else self._named - {"prompts", "completions"}
        return sorted(self._reserved.intersection(takes, self._expected))

    def _score(self, samples: Sequence[Sample], progress: Progress) -> list[float]:
        scores: list[float] = []
        for start in range(0, len(samples), _BATCH):
            scores += self._score_batch(samples[start : start + _BATCH])
            progress("Scoring", len(scores), len(samples))
        return scores

    def _require(self, columns: Collection[str]) -> None:
        for name in self._required:
            if name not in columns:
                raise missing_column(self.name, f'the column "{name}"', columns)

    def _score_batch(self, samples: Sequence[Sample]) -> list[float]:
        try:
            values = self._call(samples)
        except Exception as error:
            culprit = self._first_failure(samples)
            raise LabError(f'The scorer "{self.name}" raised {error!r} on {culprit}.') from error
        if not hasattr(values, "__len__") or len(values) != len(samples):
            raise LabError(
                f'The scorer "{self.name}" was given {len(samples)} completions and returned '
                f"{repr(values)[:80]}. It must return a list with one number for each."
            )
        return [
            math.nan if value is None else self._checked(value, sample)
            for value, sample in zip(values, samples, strict=True)
        ]

    def _first_failure(self, samples: Sequence[Sample]) -> str:
        for sample in samples:
            try:
                self._call([sample])
            except Exception:
                named = {name: sample.columns.get(name) for name in self.named_columns}
                return f"{sample}, given {named!r:.300}" if named else str(sample)
        return f"a batch that starts with {samples[0]}"

    def _call(self, samples: Sequence[Sample]) -> Any:
        names = [name for name in self._expected if name not in self._reserved]
        arguments: dict[str, list[Any]] = {name: [s.columns.get(name) for s in samples] for name in names}
        messages = [without(s.prompt, "weight", "tools", "reasoning_content", "blank") for s in samples]
        turns, texts = [_final_turn(s.answer) for s in samples], [s.answer.text for s in samples]
        arguments |= {"messages": messages, "ended": [sample.answer.ended for sample in samples]}
        arguments.setdefault("tool_calls", [turn.get("tool_calls", []) for turn in turns])
        arguments.setdefault("tools", [tools_of(sample.prompt) for sample in samples])
        if self._conversational:
            arguments |= {"prompts": messages, "completions": [[turn] for turn in turns]}
        else:
            arguments |= {"prompts": list(map(as_text, messages)), "completions": texts}
        values = self._function(**{k: v for k, v in arguments.items() if self._takes_all or k in self._named})
        if inspect.iscoroutine(values):
            with ThreadPoolExecutor(1) as thread:  # A notebook's own event loop is already running.
                values = thread.submit(asyncio.run, values).result()
        return list(values) if inspect.isgenerator(values) else values


def _final_turn(answer: Answer) -> Message:
    """As in TRL, arguments are an object. Those that are not JSON stay text."""
    calls = tuple(replace(call, as_object=call.values is not None, blank="") for call in answer.calls)
    return Answer(answer.text, calls=calls).message
