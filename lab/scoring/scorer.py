"""The pointwise protocol that every scorer offers, and the scorer that wraps a Python function."""

import asyncio
import inspect
import math
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, runtime_checkable

from lab.errors import LabError
from lab.types import Answer, Columns, Conversation, Message, Progress, as_text, no_progress, without_weights

_BATCH = 256
_OWN_KEYWORDS = ("prompts", "completions", "messages", "ended")


class Scorer(Protocol):
    name: str

    def score(
        self,
        prompts: Sequence[Conversation],
        answers: Sequence[Answer],
        progress: Progress = no_progress,
        columns: Sequence[Columns] = (),
    ) -> list[float]:
        """One number per answer; higher is better. `columns` are each prompt's, where it has any.

        NaN is no opinion: a function gave None, or a judge no grade. Every other score is finite.
        """
        ...


@runtime_checkable
class _ReadsColumns(Protocol):
    def expect_columns(self, names: Collection[str]) -> list[str]: ...


class _Sample(NamedTuple):
    prompt: Conversation
    answer: Answer
    columns: Columns


def expect_columns(scorer: Scorer, names: Collection[str]) -> list[str]:
    """Tell a scorer the columns of all the prompts to come, since one batch may lack some.

    Refuses a scorer that needs another column, and returns warnings about those that it cannot be given.
    """
    return scorer.expect_columns(names) if isinstance(scorer, _ReadsColumns) else []


def missing_column(scorer: str, wanted: str, names: Collection[str]) -> LabError:
    found = f"have only these: {', '.join(sorted(names))}" if names else "have no extra columns"
    return LabError(
        f'The scorer "{scorer}" needs {wanted}, and the prompts {found}. '
        "Import the prompts from a file that has it."
    )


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
    """A function with TRL's reward signature: `f(prompts, completions, **kwargs)` gives a score each.

    It gets strings, and by keyword, `messages` (each whole prompt), `ended` and a list per column. One that
    annotates `completions` as a list of lists, as those in `trl.rewards` do, gets lists of messages instead.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name = name
        self._function = function
        self._expected: Collection[str] = ()
        parameters = inspect.signature(function).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        annotation = next((str(p.annotation) for p in named if p.name == "completions"), "")
        self._conversational = "list[list[" in annotation.lower().replace("typing.", "")
        self._takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._named = {p.name for p in named}
        self._required = [p.name for p in named if p.default is p.empty and p.name not in _OWN_KEYWORDS]
        # A column must not replace the instance of a method, or what a functools.partial has bound.
        self._reserved = {*_OWN_KEYWORDS, "self", *getattr(function, "keywords", ())}
        if not self._takes_all and not {"prompts", "completions"} & self._named:
            raise LabError(f'The scorer "{name}" must be written as {name}(prompts, completions, **kwargs).')

    @property
    def named_columns(self) -> list[str]:
        """Those of the expected columns that the function has a parameter for."""
        return sorted(self._named.intersection(self._expected) - self._reserved)

    def expect_columns(self, names: Collection[str]) -> list[str]:
        self._require(names)
        self._expected = names
        return [
            f'The scorer "{self.name}" does not get the column "{name}", since that keyword has another '
            "meaning. If it needs the column, rename it in the file and import that again."
            for name in names
            if name in self._reserved and (self._takes_all or name in self._named - set(_OWN_KEYWORDS[:2]))
        ]

    def score(
        self,
        prompts: Sequence[Conversation],
        answers: Sequence[Answer],
        progress: Progress = no_progress,
        columns: Sequence[Columns] = (),
    ) -> list[float]:
        names = sorted({*self._expected}.union(*columns))
        if answers:
            self._require(names)
        prompts = list(map(without_weights, prompts))
        samples = [
            _Sample(prompt, answer, {name: own.get(name) for name in names if name not in self._reserved})
            for prompt, answer, own in zip(prompts, answers, columns or [{}] * len(answers), strict=True)
        ]
        scores: list[float] = []
        for start in range(0, len(samples), _BATCH):
            scores += self._score_batch(samples[start : start + _BATCH])
            progress("Scoring", len(scores), len(samples))
        return scores

    def _require(self, names: Collection[str]) -> None:
        for name in self._required:
            if name not in names:
                raise missing_column(self.name, f'the column "{name}"', names)

    def _score_batch(self, samples: Sequence[_Sample]) -> list[float]:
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
            math.nan if value is None else checked(self.name, value, sample.prompt, sample.answer)
            for value, sample in zip(values, samples, strict=True)
        ]

    def _first_failure(self, samples: Sequence[_Sample]) -> str:
        for sample in samples:
            try:
                self._call([sample])
            except Exception:
                named = {name: value for name, value in sample.columns.items() if name in self._named}
                return sample_text(sample.prompt, sample.answer) + (
                    f", given {named!r:.300}" if named else ""
                )
        return f"a batch that starts with {sample_text(samples[0].prompt, samples[0].answer)}"

    def _call(self, samples: Sequence[_Sample]) -> Any:
        conversational = self._conversational
        arguments = {
            **{name: [sample.columns[name] for sample in samples] for name in samples[0].columns},
            "prompts": [s.prompt if conversational else as_text(s.prompt) for s in samples],
            "completions": [
                [Message(role="assistant", content=s.answer.text)] if conversational else s.answer.text
                for s in samples
            ],
            "messages": [sample.prompt for sample in samples],
            "ended": [sample.answer.ended for sample in samples],
        }
        values = self._function(**{k: v for k, v in arguments.items() if self._takes_all or k in self._named})
        if inspect.iscoroutine(values):
            with ThreadPoolExecutor(1) as thread:  # A notebook's own event loop is already running.
                values = thread.submit(asyncio.run, values).result()
        return list(values) if inspect.isgenerator(values) else values
