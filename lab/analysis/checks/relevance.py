"""How close an answer stays to its prompt."""

import math
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from lab.types import Answer, Conversation, Progress, no_progress

_GRAM = 4


class Similarity(Protocol):
    name: str

    def __call__(self, firsts: Sequence[str], seconds: Sequence[str]) -> list[float]:
        """The cosine similarity of each pair of texts."""


@runtime_checkable
class Encoder(Similarity, Protocol):
    def embed(self, texts: Sequence[str], progress: Progress = no_progress) -> np.ndarray:
        """[texts, 3, width]: unit vectors from an early layer, a middle layer and the output."""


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
