"""The named attributes of an answer. Counts are logged, so that no one answer outweighs the rest."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lab.analysis.checks.relevance import Similarity, relevance
from lab.analysis.taste import words
from lab.analysis.variety import UNSPACED, repetition
from lab.types import Answer, Conversation

ON_TOPIC = "on_topic"
_WORD = re.compile(rf"[{UNSPACED}]|[^\W\d_{UNSPACED}]+(?:'[a-z]+)?")
_LIST_MARK = r"^[ \t]*(?:[-*+•][ \t]|\d{1,2}(?:[.)][ \t]|、))"
_ENGLISH_SHARE = 0.05  # English prose has about a quarter.


class _Text(NamedTuple):
    text: str
    words: list[str]
    ended: bool
    relevance: float


class Attribute(NamedTuple):
    title: str
    more: str
    """What a positive weight rewards."""
    less: str
    measure: Callable[[_Text], float]
    english_only: bool = False


def _uses(listed: frozenset[str]) -> Callable[[_Text], float]:
    return lambda answer: math.log1p(sum(word in listed for word in answer.words))


def _matches(pattern: str) -> Callable[[_Text], float]:
    found = re.compile(pattern, re.MULTILINE).findall
    return lambda answer: math.log1p(len(found(answer.text)))


def _tone(answer: _Text) -> float:
    """A negation among the two words before turns a word round."""
    positive = [
        (word in words.POSITIVE) == words.NEGATIONS.isdisjoint(answer.words[max(index - 2, 0) : index])
        for index, word in enumerate(answer.words)
        if word in words.POSITIVE or word in words.NEGATIVE
    ]
    return math.log1p(positive.count(True)) - math.log1p(positive.count(False))


def _numbers(answer: _Text) -> float:
    return math.log1p(len(re.findall(r"\d[\d.,]*", re.sub(_LIST_MARK, "", answer.text, flags=re.MULTILINE))))


def _word_length(answer: _Text) -> float:
    """With two words of average length added, which keeps an empty or one-word answer from an extreme."""
    return (sum(min(len(word), 15) for word in answer.words) + 9) / (len(answer.words) + 2)


ATTRIBUTES = {
    "length": Attribute("Length", "longer answers", "shorter answers", lambda a: math.log(len(a.text) + 10)),
    "tone": Attribute("Positive tone", "a positive tone", "a negative tone", _tone, english_only=True),
    "lists": Attribute("Lists", "lists", "prose over lists", _matches(_LIST_MARK)),
    ON_TOPIC: Attribute("On topic", "staying on topic", "less echo of the prompt", lambda a: a.relevance),
    "finished": Attribute("Finished", "finished answers", "cut-off answers", lambda a: a.ended),
    "repetition": Attribute(
        "Repetition", "repetition", "less repetition", lambda a: math.sqrt(repetition([a.text]))
    ),
    "long_words": Attribute("Long words", "long words", "short words", _word_length, english_only=True),
    "you": Attribute(
        "Saying “you”",
        "speaking to the reader",
        "an impersonal voice",
        _uses(words.READER),
        english_only=True,
    ),
    "hedging": Attribute("Hedging", "hedging", "less hedging", _uses(words.HEDGES), english_only=True),
    "apologies": Attribute(
        "Apologies", "apologies", "fewer apologies", _uses(words.APOLOGIES), english_only=True
    ),
    "numbers": Attribute("Numbers", "numbers", "fewer numbers", _numbers),
    "questions": Attribute("Questions", "questions", "fewer questions", _matches(r"[?？؟]+")),
    "exclamations": Attribute("Exclamations", "exclamations", "fewer exclamations", _matches(r"[!！]+")),
    "markdown": Attribute(
        "Markdown", "headings, bold and code", "unformatted text", _matches(r"^#{1,6} |^```|\*\*[^*\n]+\*\*")
    ),
}


def measure(
    names: Sequence[str], prompts: Sequence[Conversation], answers: Sequence[Answer], similarity: Similarity
) -> np.ndarray:
    """A row per answer, and a column per name."""
    close = relevance(similarity, prompts, answers) if answers and ON_TOPIC in names else [0.0] * len(answers)
    texts = (_Text(a.text, _words_of(a), a.ended, c) for a, c in zip(answers, close, strict=True))
    rows = [[ATTRIBUTES[name].measure(text) for name in names] for text in texts]
    return np.array(rows, dtype=float).reshape(len(answers), len(names))


def is_english(answers: Sequence[Answer]) -> bool:
    common = [word in words.COMMON for answer in answers for word in _words_of(answer)[:100]]
    return sum(common) >= _ENGLISH_SHARE * len(common)


def _words_of(answer: Answer) -> list[str]:
    return _WORD.findall(answer.text.lower().replace("’", "'"))
