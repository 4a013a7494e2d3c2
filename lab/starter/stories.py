"""Short stories from a seeded grammar: enough to pretrain, fine-tune and align a tiny model in minutes.

The grammar is model-written and the stories are generated from it. No person rated them: each vote
is a rule that prefers the happy ending, and is marked as a scorer's.
"""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from lab.starter import grammar
from lab.store.intake import Candidate, Document, Entry, NewVote
from lab.types import user_turn

T = TypeVar("T")

RATER = "happy-ending"
TEXT_CHARACTERS = 1_000_000
DEMONSTRATIONS = 1600
PAIRS = 600
_SOURCE = "stories"
_SLOT = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Story:
    """One beginning, and two ways that it may end."""

    beginning: str
    happy_ending: str
    sad_ending: str

    def told(self, *, happy: bool) -> str:
        return f"{self.beginning} {self.happy_ending if happy else self.sad_ending}"


def story(rng: random.Random, name: str, animal: str, *, long: bool = False) -> Story:
    """Three to five sentences with either ending, or up to eight if `long`."""
    friend = _pick(rng, [other for other in grammar.NAMES if other != name])
    plot = _pick(rng, grammar.PLOTS)
    words = {slot: _pick(rng, options) for slot, options in grammar.WORDS.items()}
    words |= grammar.PRONOUNS[grammar.NAMES[name]]
    words |= {"name": name, "animal": animal, "home": grammar.ANIMALS[animal]}
    words["friend"] = f"{friend} the {_pick(rng, [other for other in grammar.ANIMALS if other != animal])}"
    sentences = [_pick(rng, grammar.OPENINGS)]
    if long:
        sentences += [_pick(rng, part) for part in (grammar.HABITS, grammar.SCENES) if rng.random() < 0.6]
    sentences.append(_pick(rng, plot.problems))
    if rng.random() < 0.7:
        sentences.append(_pick(rng, plot.attempts))
    if long and rng.random() < 0.5:
        sentences.append(_pick(rng, grammar.PAUSES))
    closes = rng.random() < 0.8
    happy = [_pick(rng, plot.successes), *[_pick(rng, grammar.HAPPY_CLOSINGS)] * closes]
    sad = [_pick(rng, plot.failures), *[_pick(rng, grammar.SAD_CLOSINGS)] * closes]
    return Story(*(" ".join(_filled(s, words) for s in part) for part in (sentences, happy, sad)))


def items(seed: int = 0) -> Iterator[Entry | Document]:
    """The texts, then demonstrations, then pairs. No subject has both a demonstration and a pair."""
    rng = random.Random(seed)
    subjects = sorted(
        ((name, animal) for name in grammar.NAMES for animal in grammar.ANIMALS), key=lambda _: rng.random()
    )
    written = 0
    while written < TEXT_CHARACTERS:
        text = story(rng, *_pick(rng, subjects), long=True).told(happy=rng.random() < 0.5)
        written += len(text)
        yield Document(text)
    for index, (name, animal) in enumerate(subjects[: DEMONSTRATIONS + PAIRS]):
        prompt, one = user_turn(f"Tell me a story about {name} the {animal}"), story(rng, name, animal)
        if index < DEMONSTRATIONS:
            text = one.told(happy=rng.random() < 0.5)
            yield Entry(prompt, (Candidate(text, source=_SOURCE, demonstration=True),))
        else:
            both = tuple(Candidate(one.told(happy=happy), source=_SOURCE) for happy in (True, False))
            yield Entry(prompt, both, (NewVote(((0,), (1,)), RATER, "scorer"),))


def _pick(rng: random.Random, options: Sequence[T]) -> T:
    # Of a generator's methods, only `random` is promised to give the same values in every Python.
    return options[int(rng.random() * len(options))]


def _filled(sentence: str, words: Mapping[str, str]) -> str:
    text = _SLOT.sub(lambda slot: words[slot[1]], sentence)
    text = re.sub(r"\b([Aa]) (?=[aeiou])", r"\1n ", text)
    return text[0].upper() + text[1:]
