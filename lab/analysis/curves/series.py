"""A run's metrics as curves, kept up to date at a cost that follows what is new, not the run's length."""

import math
import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lab.data.rows import guard_formula
from lab.runs.journal import Cursor, Journal
from lab.runs.records import Point

Floats = NDArray[np.float64]
Places = NDArray[np.intp]

BUCKETS = 400
"""A thinned curve keeps up to three points from each: more than a chart has pixels across."""
MAX_SMOOTHING = 0.99
# At the most smoothing, anything older than this many points weighs less than 1e-17.
_MEMORY_POINTS = 4000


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
        self._room = np.empty(16)
        self.array = self._room[:0]

    def extend(self, values: Floats) -> None:
        start, end = len(self.array), len(self.array) + len(values)
        if end > len(self._room):
            self._room = np.concatenate([self.array, np.empty(end)])
        self._room[start:end] = values
        self.array = self._room[:end]


class Series:
    """Every value of one metric."""

    def __init__(self) -> None:
        self._steps, self._minutes, self._values = _Column(), _Column(), _Column()
        self._kept: Places = np.empty(0, np.intp)
        self._smoothed: dict[float, _Column] = {}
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
            places = np.concatenate([self._kept, np.arange(start, len(self))])
            self._kept = thin(places, self._values.array[places])

    def ends(self) -> tuple[float, float]:
        """The first value and the latest."""
        return float(self._values.array[0]), float(self._values.array[-1])

    def last_step(self) -> int:
        return int(self._steps.array[-1])

    def at(self, steps: Floats, smoothing: float = 0.0) -> Floats:
        """The value in force at each step, which is NaN before the first."""
        with self._lock:
            places = np.searchsorted(self._steps.array, steps, side="right") - 1
            values = self._smooth(smoothing) if smoothing else self._values.array
            return np.where(places >= 0, _finite(values[places]), np.nan)

    def curve(self, view: View) -> Curve:
        with self._lock:
            places = self._kept if view.zoom is None else self._within(view.axis, *view.zoom)
            values = _finite(self._values.array[places])
            smoothed = self._smooth(view.smoothing)[places] if view.smoothing else values
            smoothed = np.where(np.isnan(values), np.nan, smoothed)
            return Curve(self._steps.array[places], self._minutes.array[places], values, smoothed)

    def table(self) -> pd.DataFrame:
        """Every point, unthinned."""
        with self._lock:
            columns = {"step": self._steps.array.astype(int), "minutes": self._minutes.array.round(4)}
            return pd.DataFrame({**columns, "value": self._values.array})

    def _within(self, axis: str, low: float, high: float) -> Places:
        along = (self._steps if axis == "steps" else self._minutes).array
        # One point beyond each edge lets the line run off the chart instead of stopping short.
        start = max(int(np.searchsorted(along, low)) - 1, 0)
        values = self._values.array[start : np.searchsorted(along, high, side="right") + 1]
        return start + thin(np.arange(len(values)), values)

    def _smooth(self, weight: float) -> Floats:
        """A debiased exponential moving average of all the points, not only of those that thinning keeps."""
        column = self._smoothed.pop(weight, None) or _Column()
        self._smoothed = dict([*self._smoothed.items(), (weight, column)][-3:])
        done = len(column.array)
        if done < len(self):
            start = max(0, done - _MEMORY_POINTS)
            recent = pd.Series(_finite(self._values.array[start:]))
            column.extend(recent.ewm(alpha=1 - weight, ignore_na=True).mean().to_numpy()[done - start :])
        return column.array


def thin(places: Places, values: Floats) -> Places:
    """Of rising `places`, both ends and each bucket's lowest, highest and first non-finite value."""
    if len(places) == 0 or places[-1] < 2 * BUCKETS:
        return places
    buckets = places >> math.ceil(math.log2((places[-1] + 1) / BUCKETS))
    starts = np.flatnonzero(np.diff(buckets, prepend=-1))
    sizes = np.diff(starts, append=len(places))
    values = _finite(values)
    marks = [values == np.repeat(extreme.reduceat(values, starts), sizes) for extreme in (np.fmin, np.fmax)]
    kept = [np.array([0, len(places) - 1])]
    for mark in (*marks, np.isnan(values)):
        marked = np.flatnonzero(mark)
        kept.append(marked[np.diff(buckets[marked], prepend=-1) > 0])
    return places[np.unique(np.concatenate(kept))]


class History:
    """All of a run's series, by metric name. Any number of threads may share one."""

    def __init__(self, journal: Journal[Point]) -> None:
        self.series: dict[str, Series] = {}
        self._journal = journal
        self._cursor = Cursor()
        self._began: float | None = None
        self._lock = threading.Lock()

    def refresh(self) -> "History":
        """Take in what has been logged since the last call."""
        with self._lock:
            points, self._cursor, afresh = self._journal.read_from(self._cursor)
            series = {} if afresh else dict(self.series)
            if afresh:
                self._began = None
            rows: dict[str, list[tuple[float, float, float]]] = defaultdict(list)
            for point in points:
                self._began = point.time if self._began is None else self._began
                for name, value in point.values.items():
                    if isinstance(value, int | float):
                        rows[name].append((point.step, (point.time - self._began) / 60, value))
            for name, new in rows.items():
                series.setdefault(name, Series()).extend(*np.array(new, dtype=float).T)
            self.series = series
        return self


def as_csv(histories: Mapping[str, History]) -> str:
    """Every point of each named run, a row each."""
    tables = [
        series.table().assign(run=run, name=guard_formula(name))
        for run, history in histories.items()
        for name, series in history.series.items()
    ]
    columns = ["run", "name", "step", "minutes", "value"]
    table = pd.concat(tables) if tables else pd.DataFrame(columns=columns)
    return table.to_csv(columns=columns, index=False, na_rep="NaN")


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)
