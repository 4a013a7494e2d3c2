"""Asking any scorer which of two answers is better."""

import math
from collections.abc import Sequence

from lab.scoring.llm import Judge
from lab.scoring.scorer import Scorer
from lab.types import Answer, Conversation, Progress, digest

_SUREST = 0.999


def gaps(
    scorer: Scorer, pairs: Sequence[tuple[Conversation, Answer, Answer]], progress: Progress
) -> list[float]:
    """How far each pair's first answer is ahead: in score, or for an `llm:` judge, in log-odds."""
    if not pairs:
        return []
    if isinstance(scorer, Judge):
        prompts, firsts, seconds = zip(*pairs, strict=True)
        chances = (
            min(max(p, 1 - _SUREST), _SUREST) for p in scorer.prefer(prompts, firsts, seconds, progress)
        )
        return [math.log(chance / (1 - chance)) for chance in chances]
    # A ranking puts one text in many pairs, and it is scored once.
    keys = [digest(prompt) for prompt, _, _ in pairs]
    texts = {(key, answer): pair[0] for key, pair in zip(keys, pairs, strict=True) for answer in pair[1:]}
    scores = scorer.score(list(texts.values()), [answer for _, answer in texts], progress)
    score = dict(zip(texts, scores, strict=True))
    return [
        score[key, first] - score[key, second] for key, (_, first, second) in zip(keys, pairs, strict=True)
    ]
