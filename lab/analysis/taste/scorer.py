"""A taste as a scorer."""

from collections.abc import Sequence

import numpy as np

from lab.analysis.checks.relevance import Similarity
from lab.analysis.taste.attributes import ATTRIBUTES, ON_TOPIC, measure
from lab.errors import LabError, unknown
from lab.scoring.specs import TasteSpec
from lab.types import Answer, Columns, Conversation, Progress, no_progress


class TasteScorer:
    """The difference between two answers' scores is the log-odds that the votes would choose the first."""

    def __init__(self, spec: TasteSpec, similarity: Similarity) -> None:
        self.name, self.identity = spec.name, str(spec)
        self._weights, self._similarity = dict(spec.weights), similarity
        for name in self._weights.keys() - ATTRIBUTES.keys():
            raise unknown("attribute", name, ATTRIBUTES, f"Choose from: {', '.join(ATTRIBUTES)}.")
        if ON_TOPIC in self._weights and spec.encoder not in ("", similarity.name):
            raise LabError(f"These weights of {spec.name} need the encoder {spec.encoder}. Set LAB_ENCODER.")

    def score(
        self,
        prompts: Sequence[Conversation],
        answers: Sequence[Answer],
        progress: Progress = no_progress,
        columns: Sequence[Columns] = (),
    ) -> list[float]:
        values = measure(list(self._weights), prompts, answers, self._similarity)
        progress("Scoring", len(answers), len(answers))
        # Not a matrix product, whose rounding can depend on the row and so part two equal answers.
        return (values * np.array(list(self._weights.values()))).sum(1).tolist()
