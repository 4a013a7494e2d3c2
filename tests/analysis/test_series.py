import csv
import io
import math

import numpy as np
import pandas as pd
import pytest

from lab.analysis.curves.series import BUCKETS, History, Series, View, as_csv
from lab.analysis.curves.series_texts import Texts, best_and_worst, extremes
from lab.runs.records import Rollout
from lab.types import user_turn
from recorded_runs import log, log_losses, make_run


def series_of(values, pieces=1):
    series, steps = Series(), np.arange(len(values), dtype=float)
    for part in np.array_split(np.arange(len(values)), pieces):
        series.extend(steps[part], steps[part] / 10, np.asarray(values, float)[part])
    return series


@pytest.fixture
def noise():
    return np.random.default_rng(0).normal(size=100_000)


def test_a_short_series_is_drawn_whole(noise):
    assert series_of(noise[:500]).curve(View()).values.tolist() == noise[:500].tolist()


@pytest.mark.parametrize("pieces", [1, 7, 300])
def test_thinning_keeps_both_ends_and_every_spike_and_nan(noise, pieces):
    noise[[777, 31_337, 64_001, 90_210]] = 50, -50, math.nan, math.inf
    curve = series_of(noise, pieces).curve(View())
    drawn = dict(zip(curve.steps, curve.values, strict=True))
    assert len(drawn) <= 3 * BUCKETS + 2
    assert (drawn[777], drawn[31_337], drawn[0], drawn[99_999]) == (50, -50, noise[0], noise[-1])
    assert curve.steps[np.isnan(curve.values)].tolist() == [64_001, 90_210]


def test_thinning_as_points_arrive_equals_thinning_at_once(noise):
    at_once, growing = (series_of(noise, pieces).curve(View()) for pieces in (1, 313))
    assert growing.steps.tolist() == at_once.steps.tolist()


@pytest.mark.parametrize("view", [View(zoom=(5000, 5100)), View(axis="minutes", zoom=(500, 510))])
def test_zooming_in_brings_back_every_point(noise, view):
    assert series_of(noise).curve(view).values.tolist() == noise[4999:5102].tolist()


def test_smoothing_is_a_debiased_average_that_steps_over_nan():
    smoothed = series_of([4, 1, math.nan, 2]).curve(View(smoothing=0.5)).smoothed
    np.testing.assert_allclose(smoothed, [4, (2 + 1) / 1.5, math.nan, (1 + 0.5 + 2) / 1.75])


def test_smoothing_as_points_arrive_uses_all_of_them(noise):
    series, view = Series(), View(smoothing=0.99)
    for steps in np.array_split(np.arange(len(noise)), 9):
        series.extend(steps, steps, noise[steps])
        curve = series.curve(view)
    expected = pd.Series(noise).ewm(alpha=0.01).mean().to_numpy()
    np.testing.assert_allclose(curve.smoothed, expected[curve.steps.astype(int)], atol=1e-12)


def test_a_refresh_reads_only_what_is_new(tmp_path):
    folder = make_run(tmp_path, "run")
    log_losses(folder, range(1, 11))
    history = History(folder.metrics).refresh()
    # Were the file read again from its start, the damaged line would be lost.
    folder.metrics.path.write_bytes(b"#" + folder.metrics.path.read_bytes()[1:])
    log_losses(folder, [11])
    curve = history.refresh().series["loss"].curve(View())
    assert curve.steps.tolist() == list(range(1, 12))
    assert curve.minutes[[0, -1]].tolist() == [0, 1]


def test_a_resumed_run_charts_no_step_twice(tmp_path):
    folder = make_run(tmp_path, "run")
    log_losses(folder, [1, 2])
    checkpoint = folder.metrics.size()
    log(folder, {3: {"loss": 9, "lost": 1}})
    history = History(folder.metrics).refresh()
    folder.metrics.cut_to(checkpoint)
    log_losses(folder, [3, 4])
    assert history.refresh().series["loss"].curve(View()).values.tolist() == [1, 1 / 2, 1 / 3, 1 / 4]
    assert "lost" not in history.series


def test_the_csv_has_every_point_and_no_formula(tmp_path):
    folder = make_run(tmp_path, "run")
    log(folder, {step: {"loss": step, "=1+1": math.nan, "text": "x"} for step in range(2000)})
    rows = list(csv.DictReader(io.StringIO(as_csv({"run": History(folder.metrics).refresh()}))))
    assert len(rows) == 4000
    assert rows[10] == {"run": "run", "name": "loss", "step": "10", "minutes": "1.0", "value": "10.0"}
    assert (rows[-1]["name"], rows[-1]["value"]) == ("'=1+1", "NaN")
    assert as_csv({}).strip() == "run,name,step,minutes,value"


def test_only_each_steps_best_and_worst_rollouts_are_kept(tmp_path):
    journal = make_run(tmp_path, "run", "ppo").rollouts
    texts = Texts(journal, keep=extremes)
    for scores in ([5, 1, 9, 4, 6, 3, 7], [0, 8]):
        journal.append(Rollout(1, user_turn("Hi"), "text", True, score) for score in scores)
        best, worst = best_and_worst(texts.by_step()[1])
    assert [[rollout.score for rollout in half] for half in (best, worst)] == [[9, 8, 7], [0, 1, 3]]
