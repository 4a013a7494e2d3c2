"""One metric as a curve, kept up to date at a cost that follows what is new, not the run's length."""

import csv
import io
import math
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lab.data.rows import escape_formula

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

BUCKETS = 400
"""A thinned curve keeps up to three points from each: more than a chart has pixels across."""
MAX_SMOOTHING = 0.99
# At the most smoothing, anything older than this many points weighs less than 1e-17.
_MEMORY_POINTS = 4000
_BINS = 1024


@dataclass(frozen=True)
class View:
    """How curves are drawn."""

    smoothing: float = 0.0
    """The weight of the past in a moving average, from 0 to `MAX_SMOOTHING`."""
    log_scale: bool = False
    axis: Literal["steps", "minutes"] = "steps"
    zoom: tuple[float, float] | None = None
    """The part of the axis to show, thinned by itself and so in more detail."""


@dataclass(frozen=True)
class Curve:
    """The points worth drawing. A value that was NaN or infinite is NaN."""

    steps: Floats
    minutes: Floats
    values: Floats
    smoothed: Floats


class _Column:
    """An array that grows at its end without being copied each time."""

    def __init__(self) -> None:
        self._buffer = np.empty(16)
        self.array = self._buffer[:0]

    def extend(self, values: Floats) -> None:
        start, end = len(self.array), len(self.array) + len(values)
        if end > len(self._buffer):
            self._buffer = np.concatenate([self.array, np.empty(end)])
        self._buffer[start:end] = values
        self.array = self._buffer[:end]


class Series:
    """Every value of one metric."""

    def __init__(self) -> None:
        self._steps, self._minutes, self._values = _Column(), _Column(), _Column()
        self._kept: Indices = np.empty(0, np.intp)
        self._smoothed: dict[float, _Column] = {}
        self._bins = np.empty((3, 0))  # Each bin's last step, sum and count.
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._values.array)

    def extend(self, steps: Floats, minutes: Floats, values: Floats) -> None:
        with self._lock:
            start = len(self)
            self._steps.extend(steps)
            self._minutes.extend(minutes)
            self._values.extend(values)
            # Buckets only ever merge in pairs, so the extremes of the old extremes are still the extremes.
            indices = np.concatenate([self._kept, np.arange(start, len(self))])
            self._kept = thin(indices, self._values.array[indices])
            self._add_to_bins(np.stack([steps, values, np.ones(len(values))])[:, np.isfinite(values)])

    def ends(self) -> tuple[float, float]:
        """The first value and the latest."""
        return float(self._values.array[0]), float(self._values.array[-1])

    def recent_mean(self, count: int) -> float:
        return float(self._values.array[-count:].mean())

    def last_step(self) -> int:
        return int(self._steps.array[-1])

    def at(self, steps: Floats, smoothing: float = 0.0) -> Floats:
        """The value in force at each step, which is NaN before the first."""
        with self._lock:
            indices = np.searchsorted(self._steps.array, steps, side="right") - 1
            values = self._smooth(smoothing) if smoothing else self._values.array
            return np.where(indices >= 0, _finite(values[indices]), np.nan)

    def curve(self, view: View) -> Curve:
        with self._lock:
            indices = self._kept if view.zoom is None else self._within(view.axis, *view.zoom)
            values = _finite(self._values.array[indices])
            smoothed = self._smooth(view.smoothing)[indices] if view.smoothing else values
            smoothed = np.where(np.isnan(values), np.nan, smoothed)
            return Curve(self._steps.array[indices], self._minutes.array[indices], values, smoothed)

    def binned(self) -> tuple[Indices, Floats]:
        """The finite values with their steps. In a long run, each is the mean of several neighbours."""
        steps, sums, counts = self._bins
        return steps.astype(np.intp), sums / counts

    def points(self) -> Iterator[tuple[float, float, float]]:
        """Every step, minute and value, unthinned."""
        with self._lock:
            return zip(self._steps.array, self._minutes.array, self._values.array, strict=True)

    def _add_to_bins(self, new: Floats) -> None:
        if new.size:
            steps, sums, counts = np.hstack([self._bins, new])
            starts = np.flatnonzero(np.diff(_buckets(counts.cumsum().astype(np.intp) - 1, _BINS), prepend=-1))
            totals = np.add.reduceat([sums, counts], starts, axis=1)
            self._bins = np.vstack([np.maximum.reduceat(steps, starts), totals])

    def _within(self, axis: str, low: float, high: float) -> Indices:
        along = (self._steps if axis == "steps" else self._minutes).array
        # One point beyond each edge lets the line run off the chart instead of stopping short.
        start = max(int(np.searchsorted(along, low)) - 1, 0)
        values = self._values.array[start : np.searchsorted(along, high, side="right") + 1]
        return start + thin(np.arange(len(values)), values)

    def _smooth(self, weight: float) -> Floats:
        """A debiased exponential moving average of all the points, not only of those that thinning keeps."""
        import pandas as pd  # Deferred, since every command imports this module.

        column = self._smoothed.pop(weight, None) or _Column()
        self._smoothed = dict([*self._smoothed.items(), (weight, column)][-3:])
        done = len(column.array)
        if done < len(self):
            start = max(0, done - _MEMORY_POINTS)
            recent = pd.Series(_finite(self._values.array[start:]))
            column.extend(recent.ewm(alpha=1 - weight, ignore_na=True).mean().to_numpy()[done - start :])
        return column.array


def thin(indices: Indices, values: Floats) -> Indices:
    """Of rising `indices`, both ends and each bucket's lowest, highest and first non-finite value."""
    if len(indices) == 0 or indices[-1] < 2 * BUCKETS:
        return indices
    buckets = _buckets(indices, BUCKETS)
    starts = np.flatnonzero(np.diff(buckets, prepend=-1))
    sizes = np.diff(starts, append=len(indices))
    values = _finite(values)
    marks = [values == np.repeat(extreme.reduceat(values, starts), sizes) for extreme in (np.fmin, np.fmax)]
    kept = [np.array([0, len(indices) - 1])]
    for mark in (*marks, np.isnan(values)):
        marked = np.flatnonzero(mark)
        kept.append(marked[np.diff(buckets[marked], prepend=-1) > 0])
    return indices[np.unique(np.concatenate(kept))]


def as_csv(runs: Mapping[str, Mapping[str, Series]]) -> str:
    """Every point of each named run, one per row."""
    rows = (
        (run, escape_formula(name), int(step), round(minute, 4), "NaN" if math.isnan(value) else value)
        for run, metrics in runs.items()
        for name, series in metrics.items()
        for step, minute, value in series.points()
    )
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return "run,name,step,minutes,value\n" + text.getvalue()


def _buckets(indices: Indices, most: int) -> Indices:
    """Each index's bucket. Their width is the smallest power of two that makes at most `most` of them."""
    return indices >> (int(indices[-1]) // most).bit_length()


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)
