"""Scorers that need no set-up: two checks for criteria, and simple tastes for trying the lab out."""

import re
from collections.abc import Callable, Sequence
from statistics import fmean

from lab.scoring.grounding import grounded
from lab.scoring.same_language import same_language

SENTIMENT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_WORD = re.compile(r"\w+")


def shorter(completions: list[str]) -> list[float]:
    return [-len(text) / 100 for text in completions]


def longer(completions: list[str]) -> list[float]:
    return [len(text) / 100 for text in completions]


def plain(completions: list[str]) -> list[float]:
    """Short words. An answer with no words scores like one with very long ones."""
    return [5 - fmean(map(len, _WORD.findall(text) or ["x" * 15])) for text in completions]


def you(completions: list[str]) -> list[float]:
    """Speaks to the reader."""
    return [len(re.findall(r"\byour?\b", text, re.IGNORECASE)) for text in completions]


FUNCTIONS: dict[str, Callable[..., Sequence[float | None]]] = {
    function.__name__: function for function in (shorter, longer, plain, you, same_language, grounded)
}
ALIASES = {"sentiment": f"reward:{SENTIMENT_MODEL}?label=POSITIVE&input=response"}
REFERENCE = "reference"
NAMES = [*ALIASES, *FUNCTIONS, REFERENCE]
