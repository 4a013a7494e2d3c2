"""Sums with their answers in a reference column, for trying GRPO on a task that can be checked."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

from lab.store.intake import Entry
from lab.types import digest, user_turn

_NUMBERS = range(10, 70)


def items() -> Iterator[Entry]:
    """Each pair of numbers is asked in one order only, so no test sum is a train sum turned round."""
    for pair in combinations_with_replacement(_NUMBERS, 2):
        first, second = sorted(pair, key=lambda number: digest(number, pair))
        yield Entry(user_turn(f"What is {first} + {second}?"), columns={"answer": str(first + second)})
