"""A run's sample answers and rollouts by step, followed as they are written."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from lab.runs.journal import Cursor, Journal
from lab.runs.records import Rollout, Sample

T = TypeVar("T", Sample, Rollout)
_EXTREMES = 3


class Texts(Generic[T]):
    """`keep` picks which of one step's records stay in memory. Any number of threads may share one."""

    def __init__(self, journal: Journal[T], keep: Callable[[list[T]], list[T]] = list) -> None:
        self._journal: Journal[T] = journal
        self._keep: Callable[[list[T]], list[T]] = keep
        self._by_step: dict[int, list[T]] = {}
        self._cursor = Cursor()
        self._lock = threading.Lock()

    def by_step(self) -> dict[int, list[T]]:
        with self._lock:
            records, self._cursor, afresh = self._journal.read_from(self._cursor)
            if afresh:
                self._by_step = {}
            new: dict[int, list[T]] = {}
            for record in records:
                new.setdefault(record.step, []).append(record)
            self._by_step |= {step: self._keep(self._by_step.get(step, []) + new[step]) for step in new}
            return dict(self._by_step)


def best_and_worst(rollouts: list[Rollout]) -> tuple[list[Rollout], list[Rollout]]:
    """The best from the top and the worst from the bottom. PPO marks its own by keeping their tokens."""
    detailed = [rollout for rollout in rollouts if rollout.tokens]
    ranked = sorted(detailed or rollouts, key=lambda rollout: -rollout.score)
    top = min(_EXTREMES, (len(ranked) + 1) // 2)
    return ranked[:top], ranked[top:][::-1][:_EXTREMES]


def extremes(rollouts: list[Rollout]) -> list[Rollout]:
    best, worst = best_and_worst(rollouts)
    return best + worst
