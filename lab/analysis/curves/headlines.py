"""The few figures that say how a run turned out, the most telling first."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from lab.analysis.curves import labels
from lab.analysis.curves.series import Series
from lab.runs.folder import RunFolder

_AVERAGED_SHARE = 4  # The last quarter of a noisy metric's values,
_MOST_AVERAGED = 50  # but no more than these.
_KEPT = "The model that the run kept, against its starting model, on prompts that it did not train on."


@dataclass(frozen=True)
class Headline:
    title: str
    value: str
    help: str
    basis: str = ""
    """How it was measured, where that is not simply the latest value of the model as it stands."""
    metric: str | None = None
    number: float = math.nan


def headlines(folder: RunFolder, series: Mapping[str, Series]) -> Iterator[Headline]:
    """Training measures the model at strength 1, so what was measured of the kept model comes first."""
    kept, tried = folder.strength(), folder.strength_trials()
    gain = next((trial.gain for trial in tried.trials if trial.strength == kept), None) if tried else None
    if tried and gain is not None:
        yield Headline(
            tried.gain_title, f"{gain:.0%}", f"{_KEPT} A half is no gain.", f"at strength {kept:g}"
        )
    elif kept not in (None, 1):
        yield Headline("Strength", f"{kept:g}", "The share of training's change that the model keeps.")
    for metric in labels.headline_metrics(folder.spec().stage, series):
        number, count = recent(metric, series[metric])
        basis = [f"mean of the last {count}"] if count > 1 else []
        if kept not in (None, 1):
            basis.append("at strength 1")
        value = labels.show_value(metric, number)
        yield Headline(
            labels.label(metric).title, value, labels.explain(metric), ", ".join(basis), metric, number
        )


def recent(metric: str, series: Series) -> tuple[float, int]:
    """Its latest value, and how many values that is the mean of. One batch's figure is mostly chance."""
    noisy = labels.label(metric).smooth
    count = max(1, min(len(series) // _AVERAGED_SHARE, _MOST_AVERAGED)) if noisy else 1
    return series.recent_mean(count), count


def validated(summary: Mapping[str, object]) -> dict[str, Series]:
    """For a run too long to read: its last validation metrics, which are not those of one batch."""
    found = {}
    for metric, value in summary.items():
        if metric.startswith(labels.VALIDATION) and isinstance(value, int | float):
            found[metric] = Series()
            found[metric].extend(np.zeros(1), np.zeros(1), np.array([value], dtype=float))
    return found
