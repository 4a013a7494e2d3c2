"""A taste as a scorer."""

from collections.abc import Callable, Sequence

import numpy as np

from lab.scoring.scorer import Sample, Scorer
from lab.scoring.specs import TasteSpec
from lab.types import Answer, Conversation, Progress

Measure = Callable[[Sequence[str], Sequence[Conversation], Sequence[Answer]], np.ndarray]
"""Given the names of attributes, it gives a row per answer and a column per name."""


class TasteScorer(Scorer):
    """The difference between two answers' scores is the log-odds that the votes would choose the first."""

    def __init__(self, spec: TasteSpec, measure: Measure) -> None:
        super().__init__(spec.name, spec.identity)
        self._weights, self._measure = dict(spec.weights), measure

    def _score(self, samples: Sequence[Sample], progress: Progress) -> list[float]:
        prompts, answers, _ = zip(*samples, strict=True)
        values = self._measure(list(self._weights), prompts, answers)
        # Not a matrix product, whose rounding can depend on the row and so part two equal answers.
        return (values * np.array(list(self._weights.values()))).sum(1).tolist()
