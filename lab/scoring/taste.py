"""A taste as a scorer."""

from collections.abc import Callable, Sequence

import numpy as np

from lab.scoring.specs import TasteSpec
from lab.types import Answer, Columns, Conversation, Progress, no_progress

Measure = Callable[[Sequence[str], Sequence[Conversation], Sequence[Answer]], np.ndarray]
"""Given the names of attributes, it gives a row per answer and a column per name."""


class TasteScorer:
    """The difference between two answers' scores is the log-odds that the votes would choose the first."""

    def __init__(self, spec: TasteSpec, measure: Measure) -> None:
        self.name, self.identity = spec.name, spec.identity
        self._weights, self._measure = dict(spec.weights), measure

    def score(
        self,
        prompts: Sequence[Conversation],
        answers: Sequence[Answer],
        progress: Progress = no_progress,
        columns: Sequence[Columns] = (),
    ) -> list[float]:
        values = self._measure(list(self._weights), prompts, answers)
        progress("Scoring", len(answers), len(answers))
        # Not a matrix product, whose rounding can depend on the row and so part two equal answers.
        return (values * np.array(list(self._weights.values()))).sum(1).tolist()
