"""How close an answer stays to its prompt."""

import math
from collections.abc import Sequence
from typing import Protocol

from lab.types import Answer, Conversation

_GRAM = 4


class Similarity(Protocol):
    name: str

    def __call__(self, firsts: Sequence[str], seconds: Sequence[str]) -> list[float]:
        """The cosine similarity of each pair of texts."""


class WordOverlap:
    """Shared character 4-grams. It needs no model, and cannot see a paraphrase."""

    name = "word overlap"

    def __call__(self, firsts: Sequence[str], seconds: Sequence[str]) -> list[float]:
        pairs = zip(map(_grams, firsts), map(_grams, seconds), strict=True)
        return [len(one & other) / max(math.sqrt(len(one) * len(other)), 1) for one, other in pairs]


def relevance(
    similarity: Similarity, prompts: Sequence[Conversation], answers: Sequence[Answer]
) -> list[float]:
    """The latest user turn comes first, since an encoder reads only the start of a long text."""
    asked = [
        "\n".join(turn["content"] for turn in prompt[::-1] if turn["role"] == "user") for prompt in prompts
    ]
    return similarity(asked, [answer.text for answer in answers])


def _grams(text: str) -> set[str]:
    folded = " ".join(text.casefold().split())
    return {folded[start : start + _GRAM] for start in range(len(folded) - _GRAM + 1)}
