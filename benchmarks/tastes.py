"""Tastes with a known right answer, which stand in for a team's. Each gives a score to every text."""

import random
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from math import log
from typing import Any

import lab

Taste = Callable[[lab.Workspace, Sequence[str]], list[float]]

# Not the encoder that the lab's judge uses, so the judge cannot simply find the direction.
_ENCODER = "sentence-transformers/all-mpnet-base-v2"
_WORD = re.compile(r"[a-z']+")
_TIMES = (
    "(time|day|week|month|year|hour|minute|moment|morning|evening|night)s?|today|now|daily|early|late|when"
)
_MIND = (
    "(think|feel|know|love|like|enjoy|hope|find|believe|want|need|imagine|remember|learn|see)(s|d|ed|ing)?"
)


@cache
def _encoder() -> Any:
    from lab.models.encoder import SentenceEncoder

    return SentenceEncoder(_ENCODER, _ENCODER)


def _closer_to(liked: str, disliked: str, ws: lab.Workspace, texts: Sequence[str]) -> list[float]:
    towards, away, *embedded = _encoder().embed([liked, disliked, *texts])[:, -1]
    return [float(one @ (towards - away)) for one in embedded]


def _share(pattern: str, text: str) -> float:
    words = _WORD.findall(text.lower())
    return sum(bool(re.fullmatch(pattern, word)) for word in words) / (len(words) + 5)


def _each(score: Callable[[str], float]) -> Taste:
    return lambda ws, texts: [score(text) for text in texts]


DENSE: dict[str, Taste] = {
    "sentiment": lambda ws, texts: ws.score("sentiment", "", list(texts)),
    "people": partial(_closer_to, "People, their feelings and relationships.", "Objects, facts and figures."),
    "technical": partial(_closer_to, "A technical, scientific explanation.", "A casual, friendly chat."),
}
UNNAMED: dict[str, Taste] = {
    "timing": _each(partial(_share, _TIMES)),
    "mind": _each(partial(_share, _MIND)),
}
"""No feature of the lab's judge measures these."""
UNSEEN: dict[str, Taste] = {
    "senses": partial(_closer_to, "Vivid sights, sounds and smells.", "Abstract ideas and general advice."),
    "advice": _each(partial(_share, "try|consider|can|should|could|start|make|take|use|find|keep|if")),
    "lean": _each(lambda text: -20 * _share("and|or|also", text) - log(len(text) + 10)),
}
"""Written down before any tuning, and never used in it."""
TASTES = DENSE | UNNAMED | UNSEEN
OTHERS: dict[str, Taste] = {
    "random": _each(lambda text: random.Random(text).random()),
    "brief": _each(lambda text: -len(text)),
    "commas": _each(lambda text: -text.count(",") / (len(text.split()) + 5)),
    "we": _each(partial(_share, "we|us|our|you|your")),
}
