"""How good each candidate's answers are, by the criteria and the learned judge."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from lab.scoring.criteria import Criteria, passes_all
from lab.types import Answer, Progress, Prompt

Samples = Sequence[tuple[Prompt, Sequence[Answer]]]
Judge = Callable[[Samples, Progress], Sequence[Sequence[float]]]
_JUDGE_BESIDE_CRITERIA = 0.25


@dataclass(frozen=True)
class Attempt:
    prompt: Prompt
    answer: Answer | None
    """None if the model refused, or the prompt was too long for it."""
    copied: bool = False
    """Whether it repeats the answer of one of its examples."""

    @property
    def is_whole(self) -> bool:
        return bool(self.answer and self.answer.ended and self.answer.spelled.strip())


@dataclass(frozen=True)
class Mark:
    value: float = 0.0
    passed: bool = False
    """Whether the answer is whole and meets every criterion."""


def marks(
    attempts: Sequence[Attempt], criteria: Criteria, judge: Judge | None, progress: Progress
) -> list[Mark]:
    """An answer that is missing, empty or cut off gets nothing, since it would pass most rules."""
    whole = {at: (one.prompt, one.answer) for at, one in enumerate(attempts) if one.answer and one.is_whole}
    found = [Mark()] * len(attempts)
    if not whole:
        return found
    prompts, answers = zip(*whole.values(), strict=True)
    passes = criteria.passes([p.messages for p in prompts], answers, progress, [p.columns for p in prompts])
    passed, fresh = passes_all(passes), np.array([not attempts[at].copied for at in whole])
    # Most of the mark is for passing all. The rest tells apart candidates that never do.
    values = 0.75 * (passed & fresh) + 0.25 * (1 - (passes == 0).sum(axis=1) / max(len(criteria), 1))
    if judge:
        values += (_JUDGE_BESIDE_CRITERIA if len(criteria) else 1) * _liked(prompts, answers, judge, progress)
    for at, value, met in zip(whole, values, passed, strict=True):
        found[at] = Mark(float(value), bool(met))
    return found


def _liked(
    prompts: Sequence[Prompt], answers: Sequence[Answer], judge: Judge, progress: Progress
) -> np.ndarray:
    """Each answer's chance of beating another answer to its prompt."""
    places = defaultdict(list)
    for at, prompt in enumerate(prompts):
        places[prompt.id].append(at)
    samples = [(prompts[own[0]], [answers[at] for at in own]) for own in places.values()]
    liked = np.zeros(len(answers))
    for own, scores in zip(places.values(), judge(samples, progress), strict=True):
        liked[own] = expit(np.subtract.outer(scores, scores)).mean(axis=1)
    return liked
