"""The pointwise protocol that every scorer offers, and the scorer that wraps a Python function."""

import asyncio
import inspect
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from lab.errors import LabError
from lab.types import Answer, Columns, Conversation, Message, Progress, as_text, no_progress

_BATCH = 256


class Scorer(Protocol):
    name: str

    def score(
        self,
        prompts: Sequence[Conversation],
        answers: Sequence[Answer],
        progress: Progress = no_progress,
        columns: Sequence[Columns] = (),
    ) -> list[float]:
        """One finite number per answer; higher is better. `columns` are each prompt's, where it has any."""
        ...


def sample_text(prompt: Conversation, answer: Answer) -> str:
    """Names the sample behind a scorer's failure."""
    return f"the prompt {as_text(prompt)[-200:]!r} with the answer {answer.text[:300]!r}"


def checked(name: str, value: Any, prompt: Conversation, answer: Answer) -> float:
    try:
        score = math.nan if isinstance(value, str) else float(value)
    except (TypeError, ValueError):
        score = math.nan
    if not math.isfinite(score):
        raise LabError(
            f'The scorer "{name}" gave {value!r} for {sample_text(prompt, answer)}. '
            "It must give a finite number for every answer."
        )
    return score


class FunctionScorer:
    """A function with TRL's reward signature: `f(prompts, completions, **kwargs)` gives a number each.

    It gets strings, and by keyword, `messages` (each whole prompt) and `ended`. One that was written
    for TRL's conversational form fails on strings, and is given lists of messages instead.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name = name
        self._function = function
        self._conversational: bool | None = None
        """Unknown until a call has succeeded."""
        parameters = inspect.signature(function).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        self._keywords = None if takes_all else set(parameters)
        if not takes_all and not {"prompts", "completions"} & set(parameters):
            raise LabError(f'The scorer "{name}" must be written as {name}(prompts, completions, **kwargs).')

    def score(
        self,
        prompts: Sequence[Conversation],
        answers: Sequence[Answer],
        progress: Progress = no_progress,
        columns: Sequence[Columns] = (),
    ) -> list[float]:
        scores: list[float] = []
        for start in range(0, len(answers), _BATCH):
            scores += self._score_batch(prompts[start : start + _BATCH], answers[start : start + _BATCH])
            progress("Scoring", len(scores), len(answers))
        return scores

    def _score_batch(self, prompts: Sequence[Conversation], answers: Sequence[Answer]) -> list[float]:
        try:
            values = self._call(prompts, answers)
        except Exception as error:
            culprit = self._first_failure(prompts, answers)
            raise LabError(f'The scorer "{self.name}" raised {error!r} on {culprit}.') from error
        if not hasattr(values, "__len__") or len(values) != len(answers):
            raise LabError(
                f'The scorer "{self.name}" was given {len(answers)} completions and returned '
                f"{repr(values)[:80]}. It must return a list with one number for each."
            )
        return [checked(self.name, *row) for row in zip(values, prompts, answers, strict=True)]

    def _first_failure(self, prompts: Sequence[Conversation], answers: Sequence[Answer]) -> str:
        for prompt, answer in zip(prompts, answers, strict=True):
            try:
                self._call([prompt], [answer])
            except Exception:
                return sample_text(prompt, answer)
        return f"a batch that starts with {sample_text(prompts[0], answers[0])}"

    def _call(self, prompts: Sequence[Conversation], answers: Sequence[Answer]) -> Any:
        try:
            values = self._call_as(bool(self._conversational), prompts, answers)
        except (TypeError, AttributeError, IndexError) as error:
            if self._conversational is not None:
                raise
            try:
                values = self._call_as(True, prompts, answers)
            except Exception:
                raise error from None
            self._conversational = True
        self._conversational = bool(self._conversational)
        return values

    def _call_as(
        self, conversational: bool, prompts: Sequence[Conversation], answers: Sequence[Answer]
    ) -> Any:
        arguments = {
            "prompts": [prompt if conversational else as_text(prompt) for prompt in prompts],
            "completions": [
                [Message(role="assistant", content=a.text)] if conversational else a.text for a in answers
            ],
            "messages": list(prompts),
            "ended": [answer.ended for answer in answers],
        }
        values = self._function(**{k: v for k, v in arguments.items() if k in (self._keywords or [k])})
        if inspect.iscoroutine(values):
            with ThreadPoolExecutor(1) as thread:  # A notebook's own event loop is already running.
                values = thread.submit(asyncio.run, values).result()
        return list(values) if inspect.isgenerator(values) else values
