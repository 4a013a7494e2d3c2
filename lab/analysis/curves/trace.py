"""A run's history as the diagnoses read it, at a size that does not grow with the run."""

from dataclasses import dataclass

import numpy as np

from lab.analysis.curves.follower import follow
from lab.runs.folder import RunFolder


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


class Trace:
    def __init__(self, folder: RunFolder) -> None:
        self.spec, self.state, follower = folder.spec(), folder.recorded_state(), follow(folder)
        metrics = follower.metrics.read().series
        self.curves = {name: curve for name in metrics if len(curve := BinnedCurve(*metrics[name].binned()))}
        self.step = max((int(curve.steps[-1]) for curve in self.curves.values()), default=0)
        rollouts = follower.rollouts.read()
        texts = rollouts if rollouts.first else follower.samples.read()
        self.first_answers = texts.first
        self.answers = texts.latest
        """The latest step's rollouts, or in a stage that has none, its samples."""

    def curve(self, *names: str) -> BinnedCurve:
        """The first of the named curves that the run has, or an empty one."""
        found = (self.curves[name] for name in names if name in self.curves)
        return next(found, BinnedCurve(np.empty(0), np.empty(0)))
