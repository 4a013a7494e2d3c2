"""From a comparison's votes to one outcome for each prompt and pair of models."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations
from statistics import fmean

from lab.openings import conversation_numbers
from lab.rating.pair_labels import compared
from lab.store.assignments import Assignment
from lab.store.comparisons import Outcome, PromptAnswers
from lab.types import Vote

_LEFT_SHARE = {"first": 1.0, "second": 0.0, "tie": 0.5}


def schedule(answered: Sequence[PromptAnswers]) -> list[tuple[PromptAnswers, int, int]]:
    """Every prompt with every pair of models, in the order that the arena serves them."""
    pairs = list(combinations(range(len(answered[0].answers)), 2))
    # Each pass takes one pair from every prompt, so that a rater does not meet an answer twice running.
    return [
        (shown, *pairs[(index + turn) % len(pairs)])
        for turn in range(len(pairs))
        for index, shown in enumerate(answered)
    ]


def votes_of(votes: Iterable[Vote]) -> list[Outcome]:
    """The outcomes of an arena's votes, with the model on the left first."""
    return [
        Outcome(vote.prompt_id, left, right, _LEFT_SHARE[side])
        for vote in votes
        for left, right, side in compared(vote)
    ]


def identical_ties(answered: Sequence[PromptAnswers], seen: Iterable[Vote | Assignment]) -> list[Outcome]:
    """A tie for each pair of identical answers that the arena has got past. Nobody is shown them.

    Counting them all from the start would drag an early win rate towards a half.
    """
    judged = {(pair.prompt_id, *sorted(pair.shown)) for pair in seen}
    ties: list[Outcome] = []
    passed, waiting = 0, False
    for shown, first, second in schedule(answered):
        if not shown.differ(first, second):
            ties.append(Outcome(shown.prompt.id, first, second, 0.5))
        elif (shown.prompt.id, first, second) in judged:
            passed, waiting = len(ties), False
        else:
            waiting = True
    return ties[:passed] if waiting else ties


def mean_by_prompt(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """One outcome for each prompt and pair, with the earlier model first."""
    values = defaultdict(list)
    for outcome in outcomes:
        first, second = sorted((outcome.first, outcome.second))
        values[outcome.prompt_id, first, second].append(share_of(first, outcome))
    return [Outcome(*item, fmean(shares)) for item, shares in values.items()]


def units_of(answered: Sequence[PromptAnswers]) -> dict[int, int]:
    """By prompt id, a number that the prompts of one conversation share."""
    numbers = conversation_numbers([shown.prompt.messages for shown in answered])
    return {shown.prompt.id: number for shown, number in zip(answered, numbers, strict=True)}


def share_of(model: int, outcome: Outcome) -> float:
    return outcome.value if outcome.first == model else 1 - outcome.value
