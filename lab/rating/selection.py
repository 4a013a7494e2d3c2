"""Which of a round's candidates are worth a vote."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, count

from lab.types import Answer, Conversation

RANDOM_SHARE = 0.25
"""Of a round's pairs. Agreement and bias can be estimated only from pairs that nothing has picked."""
_NEARLY_THE_SAME = 0.9


@dataclass(frozen=True, eq=False)
class CandidatePair:
    prompt: Conversation
    first: Answer
    second: Answer
    gap: float
    """The first's lead in log p(answer) - log p_start(answer) under the best model. 0 before there is one."""
    prompt_id: int
    information: float = 0
    """What a vote on it would teach the learned judge, in bits, beside the more informative pairs."""


Selector = Callable[[CandidatePair], float]
"""The pairs with the highest values get the votes. Equal ones are drawn at random."""


def at_random(pair: CandidatePair) -> float:
    return 0


def most_informative(pair: CandidatePair) -> float:
    return pair.information


def widest_gap(pair: CandidatePair) -> float:
    """Where the model is surest, a vote against it teaches most (Muldrew et al. 2024, arXiv:2402.08114)."""
    return abs(pair.gap)


SELECTORS: dict[str, Selector] = {"informative": most_informative, "gap": widest_gap, "random": at_random}


def pairs_of(
    prompt_id: int,
    prompt: Conversation,
    rewards: dict[Answer, float],
    similarity: Callable[[Sequence[str], Sequence[str]], list[float]],
) -> Iterator[CandidatePair]:
    """Every two of a prompt's answers that are not nearly the same. `rewards` has their implicit rewards."""
    for first, second in combinations(rewards, 2):
        if first.calls != second.calls or similarity([first.text], [second.text])[0] < _NEARLY_THE_SAME:
            yield CandidatePair(prompt, first, second, rewards[first] - rewards[second], prompt_id)


def select(
    pairs: Sequence[CandidatePair], wanted: int, selector: Selector, seed: int
) -> list[tuple[CandidatePair, bool]]:
    """Up to `wanted` pairs in the order to ask, each with whether it was drawn at random."""
    rng = random.Random(seed)
    shuffled = rng.sample(pairs, len(pairs))
    values = {pair: selector(pair) for pair in shuffled}
    share = RANDOM_SHARE if len(set(values.values())) > 1 else 1
    drawn = _take(shuffled, round(share * wanted), [])
    picked = _take(sorted(shuffled, key=values.__getitem__, reverse=True), wanted - len(drawn), drawn)
    # Shuffled, so that a round that ends early has the same mix.
    chosen = [*((pair, True) for pair in drawn), *((pair, share == 1) for pair in picked)]
    return rng.sample(chosen, len(chosen))


def _take(
    ordered: Sequence[CandidatePair], wanted: int, taken: Sequence[CandidatePair]
) -> list[CandidatePair]:
    """Whole answers come before any that are cut off, then new prompts. No answer is in two pairs."""
    used = {answer for pair in taken for answer in _answers(pair)}
    asked = Counter(pair.prompt_id for pair in taken)
    found: list[CandidatePair] = []
    for whole in (True, False):
        waiting = [pair for pair in ordered if (pair.first.ended and pair.second.ended) == whole]
        for turn in count():
            for pair in waiting:
                if len(found) < wanted and asked[pair.prompt_id] == turn and not used & _answers(pair):
                    found.append(pair)
                    used |= _answers(pair)
                    asked[pair.prompt_id] += 1
            if len(found) >= wanted or not (waiting := [p for p in waiting if not used & _answers(p)]):
                break
    return found


def _answers(pair: CandidatePair) -> set[tuple[int, Answer]]:
    return {(pair.prompt_id, pair.first), (pair.prompt_id, pair.second)}
