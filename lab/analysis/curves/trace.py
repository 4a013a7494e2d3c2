"""A run's history in bounded space, kept up to date by reading only what was appended."""

import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from lab.runs.folder import RunFolder
from lab.runs.journal import Cursor, Journal
from lab.runs.records import Point, RunSpec

_MOST_POINTS = 1024
_MOST_ANSWERS = 256


@dataclass(frozen=True)
class BinnedCurve:
    """One metric's finite values. In a long run each is the mean of several neighbouring steps."""

    steps: np.ndarray
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    @property
    def window(self) -> int:
        """How many points stand for the start of the curve, and for its end."""
        return max(2, len(self) // 4)

    @property
    def early(self) -> float:
        return float(self.values[: self.window].mean())

    @property
    def late(self) -> float:
        return float(self.values[-self.window :].mean())

    @property
    def noise(self) -> float:
        """The standard error of `late - early`, from the jumps between points, which a trend barely moves."""
        return float(np.sqrt(np.mean(np.diff(self.values) ** 2) / self.window))

    @property
    def rose(self) -> bool:
        return len(self) >= 4 and self.late - self.early > 2 * self.noise

    @property
    def fell(self) -> bool:
        return len(self) >= 4 and self.early - self.late > 2 * self.noise


@dataclass(frozen=True)
class Trace:
    """What the diagnoses read."""

    stage: str
    curves: dict[str, BinnedCurve]
    first_answers: list[str]
    answers: list[str]
    """The latest round of rollouts, or in a stage that has none, of samples."""
    step: int
    total_steps: int
    validation_size: int
    beta: float

    def curve(self, *names: str) -> BinnedCurve:
        """The first of the named curves that the run has, or an empty one."""
        found = (self.curves[name] for name in names if name in self.curves)
        return next(found, BinnedCurve(np.empty(0), np.empty(0)))


def trace_of(folder: RunFolder) -> Trace:
    spec = folder.spec()
    return _follower(folder.path, spec.created).trace(spec)


class _Thinned:
    """Means of equal runs of values. The runs double in length whenever there are too many."""

    def __init__(self) -> None:
        self._steps: list[int] = []
        self._means: list[float] = []
        self._width, self._in_last = 1, 1

    def add(self, step: int, value: float) -> None:
        if self._in_last < self._width:
            self._in_last += 1
            self._steps[-1] = step
            self._means[-1] += (value - self._means[-1]) / self._in_last
            return
        if len(self._means) == _MOST_POINTS:
            self._steps = self._steps[1::2]
            self._means = [(a + b) / 2 for a, b in zip(self._means[::2], self._means[1::2], strict=True)]
            self._width *= 2
        self._steps.append(step)
        self._means.append(value)
        self._in_last = 1

    def curve(self) -> BinnedCurve:
        return BinnedCurve(np.array(self._steps), np.array(self._means))


class _Rounds:
    """The first and the latest round of answers in a journal."""

    def __init__(self, journal: Journal[Any]) -> None:
        self._journal, self._cursor, self._step = journal, Cursor(), -1
        self.first: list[str] = []
        self.latest: list[str] = []

    def catch_up(self) -> None:
        answers, self._cursor, afresh = self._journal.read_from(self._cursor)
        if afresh:
            self.first, self.latest, self._step = [], [], -1
        for answer in answers:
            if answer.step != self._step:
                self.latest, self._step = [], answer.step
                self.first = self.first or self.latest
            if len(self.latest) < _MOST_ANSWERS:
                self.latest.append(answer.text)


class _Follower:
    def __init__(self, path: Path) -> None:
        self._folder = RunFolder(path)
        self._lock = threading.Lock()
        self._cursor = Cursor()
        self._metrics: dict[str, _Thinned] = {}
        self._samples, self._rollouts = _Rounds(self._folder.samples), _Rounds(self._folder.rollouts)

    def trace(self, spec: RunSpec) -> Trace:
        with self._lock:
            self._catch_up()
            curves = {name: thinned.curve() for name, thinned in self._metrics.items()}
            rounds = self._rollouts if self._rollouts.first else self._samples
            first, latest = list(rounds.first), list(rounds.latest)
        return Trace(
            spec.stage,
            curves,
            first,
            latest,
            step=max((int(curve.steps[-1]) for curve in curves.values()), default=0),
            total_steps=self._folder.recorded_state().total_steps,
            validation_size=spec.data.validation,
            beta=spec.config.get("beta") or 0.1,
        )

    def _catch_up(self) -> None:
        points, self._cursor, afresh = self._folder.metrics.read_from(self._cursor)
        if afresh:
            self._metrics.clear()
        self._add(points)
        self._samples.catch_up()
        self._rollouts.catch_up()

    def _add(self, points: Iterable[Point]) -> None:
        for point in points:
            for name, value in point.values.items():
                if isinstance(value, int | float) and math.isfinite(value):
                    if name not in self._metrics:
                        self._metrics[name] = _Thinned()
                    self._metrics[name].add(point.step, value)


@lru_cache(maxsize=64)
def _follower(path: Path, created: float) -> _Follower:
    # `created` tells a run from a deleted one of the same name.
    return _Follower(path)
