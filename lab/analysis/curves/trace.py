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


@dataclass(frozen=True)
class Trace:
    stage: str
    curves: dict[str, BinnedCurve]
    first_answers: list[str]
    answers: list[str]
    """The latest step's rollouts, or in a stage that has none, its samples."""
    step: int
    total_steps: int
    validation_size: int
    beta: float
    group_size: int
    """How many of a batch's rollouts answer the same prompt."""
    rewards: list[str]
    """The names of the parts of its reward."""
    steered: bool
    """Whether it began from a steering vector, and so had learned before its first step."""

    def curve(self, *names: str) -> BinnedCurve:
        """The first of the named curves that the run has, or an empty one."""
        found = (self.curves[name] for name in names if name in self.curves)
        return next(found, BinnedCurve(np.empty(0), np.empty(0)))


def trace_of(folder: RunFolder) -> Trace:
    spec, state, follower = folder.spec(), folder.recorded_state(), follow(folder)
    metrics = follower.metrics.read().series
    curves = {name: curve for name in metrics if len(curve := BinnedCurve(*metrics[name].binned()))}
    rollouts = follower.rollouts.read()
    texts = rollouts if rollouts.first else follower.samples.read()
    return Trace(
        spec.stage,
        curves,
        texts.first,
        texts.latest,
        step=max((int(curve.steps[-1]) for curve in curves.values()), default=0),
        total_steps=state.total_steps,
        validation_size=spec.data.validation,
        beta=spec.config.get("beta") or 0.1,
        group_size=spec.config.get("num_generations") or 1,
        rewards=spec.rewards,
        steered="rows_steered" in state.summary,
    )
