"""A taste as a scorer."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from lab.scoring import wording
from lab.scoring.scorer import Sample, Scorer
from lab.scoring.specs import TasteSpec
from lab.types import Answer, Columns, Conversation, Progress

CRITERION = "criterion:"
"""Begins the name of a criterion's weight."""
_FEWEST_IN_A_LOOP = 5

Measure = Callable[[Sequence[str], Sequence[Conversation], Sequence[Answer]], np.ndarray]
"""Given the names of attributes, it gives a row per answer and a column per name."""
Passes = Callable[[Sequence[Conversation], Sequence[Answer], Progress, Sequence[Columns]], np.ndarray]
Embed = Callable[[Sequence[str], Progress], np.ndarray]


class TasteScorer(Scorer):
    """The difference between two answers' scores is about the log-odds that the first would be chosen."""

    def __init__(self, spec: TasteSpec, measure: Measure, passes: Passes, embed: Embed | None) -> None:
        super().__init__(spec.name, spec.identity)
        self._spec, self._measure, self._passes, self._embed = spec, measure, passes, embed

    def _score(self, samples: Sequence[Sample], progress: Progress) -> list[float]:
        spec, (prompts, answers, columns) = self._spec, zip(*samples, strict=True)
        names = [name for name in spec.weights if not name.startswith(CRITERION)]
        limits = np.array([spec.limits.get(name, (-np.inf, np.inf)) for name in names]).reshape(-1, 2)
        scores = _weighed(
            self._measure(names, prompts, answers).clip(*limits.T), [spec.weights[n] for n in names]
        )
        if spec.criteria:
            weights = [spec.weights[CRITERION + criterion["name"]] for criterion in spec.criteria]
            scores += _weighed(self._passes(prompts, answers, progress, columns) != 0, weights)
        if spec.direction and self._embed:
            embedded = self._embed([answer.text for answer in answers], progress)
            scores += _weighed(embedded.reshape(len(answers), -1), spec.direction)
        if spec.worst is not None:
            scores = np.where(
                [is_broken(answer) for answer in answers], spec.worst, _above(scores, spec.worst)
            )
            scores[[answer.only_calls for answer in answers]] = math.nan
        return scores.tolist()


def is_broken(answer: Answer) -> bool:
    """Whether it says nothing, or loops: half of its pairs of words are repeats."""
    words = wording.words(wording.fold(answer.text))
    pairs = list(pairwise(words))
    return not any(map(str.isalnum, answer.text)) or len(pairs) >= max(2 * len(set(pairs)), _FEWEST_IN_A_LOOP)


def _weighed(values: np.ndarray, weights: Sequence[float]) -> np.ndarray:
    """Not a matrix product, whose rounding can depend on the row and so part two equal answers."""
    return (values * np.array(weights)).sum(1)


def _above(scores: np.ndarray, worst: float) -> np.ndarray:
    """Scores below any that were seen are squeezed into the gap above `worst`, in the same order."""
    gaps = scores - worst
    return worst + np.where(gaps >= 1, gaps, 1 / (2 - gaps.clip(max=1)))
