"""Scorers that need no set-up: simple tastes, for trying the lab out."""

import re
from collections.abc import Callable
from statistics import fmean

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


FUNCTIONS: dict[str, Callable[..., list[float]]] = {f.__name__: f for f in (shorter, longer, plain, you)}
ALIASES = {"sentiment": f"reward:{SENTIMENT_MODEL}?label=POSITIVE&input=response"}
REFERENCE = "reference"
NAMES = [*ALIASES, *FUNCTIONS, REFERENCE]
