"""The pairwise protocol, and asking any scorer which of two answers is better."""

from collections.abc import Sequence
from math import log
from typing import Protocol, runtime_checkable

from lab.scoring.scorer import Scorer
from lab.types import Answer, Conversation, Progress, digest, no_progress

_SUREST = 0.999


@runtime_checkable
class PairwiseScorer(Protocol):
    def prefer(
        self,
        prompts: Sequence[Conversation],
        firsts: Sequence[Answer],
        seconds: Sequence[Answer],
        progress: Progress,
    ) -> list[float]:
        """The probability that each first answer is the better one."""


def margins(
    scorer: Scorer, pairs: Sequence[tuple[Conversation, Answer, Answer]], progress: Progress = no_progress
) -> list[float]:
    """How far each pair's first answer is ahead: in score, or for a pairwise scorer, in log-odds."""
    if not pairs:
        return []
    if isinstance(scorer, PairwiseScorer):
        prompts, firsts, seconds = zip(*pairs, strict=True)
        clipped = (
            min(max(p, 1 - _SUREST), _SUREST) for p in scorer.prefer(prompts, firsts, seconds, progress)
        )
        return [log(p / (1 - p)) for p in clipped]
    # A ranking puts one text in many pairs, and it is scored once.
    keys = [digest(prompt) for prompt, _, _ in pairs]
    texts = {(key, answer): pair[0] for key, pair in zip(keys, pairs, strict=True) for answer in pair[1:]}
    scores = scorer.score(list(texts.values()), [answer for _, answer in texts], progress)
    score = dict(zip(texts, scores, strict=True))
    return [
        score[key, first] - score[key, second] for key, (_, first, second) in zip(keys, pairs, strict=True)
    ]
