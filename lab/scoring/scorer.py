"""What every scorer offers: a score for each answer, and how far one answer is ahead of another."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from lab.errors import LabError
from lab.inference.calls import Plan, Usage
from lab.types import Answer, Columns, Conversation, Progress, Prompt, as_text, no_progress


class Sample(NamedTuple):
    prompt: Conversation
    answer: Answer
    columns: Columns

    def __str__(self) -> str:
        return f"the prompt {as_text(self.prompt)[-200:]!r} with the answer {self.answer.spelled[:300]!r}"


class AnswerPair(NamedTuple):
    prompt: Prompt
    first: Answer
    second: Answer


class Preference(NamedTuple):
    value: float
    """How far the first answer is ahead: in score, or for a judge, in log-odds. NaN is no opinion."""
    reason: str = ""
    """The judge's, with the first answer shown as A."""
    swapped_reason: str = ""
    """With the second shown as A, where the order changed its mind."""

    def reasons(self, first: str, second: str) -> list[str]:
        """Given what to call the two answers."""
        said = (self.reason, first, second), (self.swapped_reason, second, first)
        return [f"With {a} as A and {b} as B: {reason}" for reason, a, b in said if reason]


class Scorer(ABC):
    usage: Usage | None = None
    """Its calls, if it is behind an endpoint."""

    def __init__(self, name: str, identity: str = "") -> None:
        self.name, self.identity = name, identity or name
        self._expected: Collection[str] = ()

    def expect_columns(self, names: Collection[str]) -> None:
        """Tell it the columns of all the prompts to come, since one batch may lack some."""
        self._require(names)
        self._expected = names

    def score(
        self,
        prompts: Sequence[Conversation],
        answers: Sequence[Answer],
        progress: Progress = no_progress,
        columns: Sequence[Columns] = (),
    ) -> list[float]:
        """One number per answer; higher is better. NaN is no opinion, and every other score is finite."""
        if not answers:
            return []
        self.expect_columns(sorted({*self._expected}.union(*columns)))
        rows = zip(prompts, answers, columns or [{}] * len(answers), strict=True)
        return self._score([Sample(*row) for row in rows], progress)

    def scores_of(
        self, answers: Iterable[tuple[Prompt, Answer]], progress: Progress
    ) -> dict[tuple[int, Answer], float]:
        """By the prompt's id and the answer, so that one that is in many pairs is scored once."""
        asked = {(prompt.id, answer): prompt for prompt, answer in answers}
        prompts, columns = [p.messages for p in asked.values()], [p.columns for p in asked.values()]
        scores = self.score(prompts, [answer for _, answer in asked], progress, columns)
        return dict(zip(asked, scores, strict=True))

    def margins(self, pairs: Sequence[AnswerPair], progress: Progress = no_progress) -> list[Preference]:
        score = self.scores_of(((prompt, answer) for prompt, *both in pairs for answer in both), progress)
        return [Preference(score[prompt.id, a] - score[prompt.id, b]) for prompt, a, b in pairs]

    def plans(self, pairs: Iterable[AnswerPair]) -> list[Plan]:
        """The calls to an endpoint that `margins` would make."""
        return []

    @abstractmethod
    def _score(self, samples: Sequence[Sample], progress: Progress) -> list[float]: ...

    def _require(self, columns: Collection[str]) -> None:  # noqa: B027
        """Refuse these columns if it needs another."""

    def _checked(self, value: Any, sample: Sample) -> float:
        with suppress(TypeError, ValueError):
            if math.isfinite(value):
                return float(value)
        raise LabError(
            f'The scorer "{self.name}" gave {value!r} for {sample}. '
            "It must give a finite number for every answer."
        )


def missing_column(scorer: str, wanted: str, names: Collection[str]) -> LabError:
    found = f"have only these: {', '.join(sorted(names))}" if names else "have no extra columns"
    return LabError(
        f'The scorer "{scorer}" needs {wanted}, and the prompts {found}. '
        "Import the prompts from a file that has it."
    )
