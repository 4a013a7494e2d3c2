"""A run's history in bounded space, kept up to date by reading only what was appended."""

import math
import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from lab.runs.folder import RunFolder
from lab.runs.journal import Cursor
from lab.runs.records import Point, Rollout, RunSpec, Sample

_MOST_POINTS = 1024
_MOST_ANSWERS = 256


@dataclass(frozen=True)
class Curve:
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
    curves: dict[str, Curve]
    answers: list[Sample | Rollout] = field(default_factory=list)
    """The latest rollouts, or in a stage that has none, the latest round of samples."""
    step: int = 0
    total_steps: int = 0
    validation_size: int = 0

    def curve(self, *names: str) -> Curve:
        """The first of the named curves that the run has, or an empty one."""
        found = (self.curves[name] for name in names if name in self.curves)
        return next(found, Curve(np.empty(0), np.empty(0)))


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

    def curve(self) -> Curve:
        return Curve(np.array(self._steps), np.array(self._means))


class _Follower:
    def __init__(self, path: Path) -> None:
        self._folder = RunFolder(path)
        self._lock = threading.Lock()
        self._metrics_at = self._samples_at = self._rollouts_at = Cursor()
        self._metrics: dict[str, _Thinned] = {}
        self._samples: deque[Sample] = deque(maxlen=_MOST_ANSWERS)
        self._rollouts: deque[Rollout] = deque(maxlen=_MOST_ANSWERS)

    def trace(self, spec: RunSpec) -> Trace:
        with self._lock:
            self._catch_up()
            curves = {name: thinned.curve() for name, thinned in self._metrics.items()}
            answers: list[Sample | Rollout] = [*(self._rollouts or self._samples)]
        return Trace(
            spec.stage,
            curves,
            [answer for answer in answers if answer.step == answers[-1].step],
            step=max((int(curve.steps[-1]) for curve in curves.values()), default=0),
            total_steps=self._folder.recorded_state().total_steps,
            validation_size=spec.data.validation,
        )

    def _catch_up(self) -> None:
        points, self._metrics_at, afresh = self._folder.metrics.read_from(self._metrics_at)
        if afresh:
            self._metrics.clear()
        self._add(points)
        samples, self._samples_at, afresh = self._folder.samples.read_from(self._samples_at)
        if afresh:
            self._samples.clear()
        self._samples.extend(samples)
        rollouts, self._rollouts_at, afresh = self._folder.rollouts.read_from(self._rollouts_at)
        if afresh:
            self._rollouts.clear()
        self._rollouts.extend(rollouts)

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
