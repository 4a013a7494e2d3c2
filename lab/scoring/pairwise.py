"""The pairwise protocol, and asking any scorer which of two answers is better."""

from collections.abc import Iterable, Sequence
from math import isnan, log
from typing import NamedTuple, Protocol, runtime_checkable

from lab.inference.calls import Plan, Usage
from lab.scoring.scorer import Scorer
from lab.types import Answer, Progress, Prompt, no_progress

_SUREST = 0.999


class AnswerPair(NamedTuple):
    prompt: Prompt
    first: Answer
    second: Answer


class Preference(NamedTuple):
    value: float
    """For the first answer: a probability from a pairwise scorer, and a margin from `margins`."""
    reason: str = ""
    """The judge's, with the first answer shown as A."""
    swapped_reason: str = ""
    """With the second shown as A, where the order changed its mind."""

    def reasons(self, first: str, second: str) -> list[str]:
        """Given what to call the two answers."""
        said = (self.reason, first, second), (self.swapped_reason, second, first)
        return [f"With {a} as A and {b} as B: {reason}" for reason, a, b in said if reason]


@runtime_checkable
class PairwiseScorer(Protocol):
    usage: Usage | None
    """Its calls, if it is behind an endpoint."""

    def prefer(self, pairs: Sequence[AnswerPair], progress: Progress) -> list[Preference]: ...

    def unasked(self, pairs: Iterable[AnswerPair]) -> int:
        """How many calls `prefer` would make."""


def plans(scorer: Scorer, pairs: Iterable[AnswerPair]) -> list[Plan]:
    """The calls to an endpoint that `margins` would make."""
    if isinstance(scorer, PairwiseScorer) and scorer.usage:
        return [Plan(scorer.usage, scorer.unasked(pairs))]
    return []


def margins(
    scorer: Scorer, pairs: Sequence[AnswerPair], progress: Progress = no_progress
) -> list[Preference]:
    """How far each pair's first answer is ahead: in score, or for a pairwise scorer, in log-odds.

    It is NaN where the scorer has no opinion of the pair, or of one of the two.
    """
    if not pairs:
        return []
    if isinstance(scorer, PairwiseScorer):
        return [said._replace(value=_log_odds(said.value)) for said in scorer.prefer(pairs, progress)]
    # A ranking puts one text in many pairs, and it is scored once.
    prompts = {
        (pair.prompt.id, answer): pair.prompt for pair in pairs for answer in (pair.first, pair.second)
    }
    scores = scorer.score(
        [prompt.messages for prompt in prompts.values()],
        [answer for _, answer in prompts],
        progress,
        [prompt.columns for prompt in prompts.values()],
    )
    score = dict(zip(prompts, scores, strict=True))
    return [Preference(score[prompt.id, first] - score[prompt.id, second]) for prompt, first, second in pairs]


def _log_odds(probability: float) -> float:
    if isnan(probability):
        return probability
    clipped = min(max(probability, 1 - _SUREST), _SUREST)
    return log(clipped / (1 - clipped))
