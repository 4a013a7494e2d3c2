import csv
import io
import math
import shutil

import numpy as np
import pandas as pd
import pytest

from lab.analysis.curves.follower import best_and_worst, follow
from lab.analysis.curves.series import BUCKETS, Series, View, as_csv
from lab.runs.records import Rollout, Sample
from lab.types import user_turn
from recorded_runs import log, log_losses, make_run


def series_of(values, pieces=1):
    series, steps = Series(), np.arange(len(values), dtype=float)
    for part in np.array_split(np.arange(len(values)), pieces):
        series.extend(steps[part], steps[part] / 10, np.asarray(values, float)[part])
    return series


def logged(folder):
    return follow(folder).metrics.read().series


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


@pytest.mark.parametrize("pieces", [1, 313])
def test_the_diagnoses_read_means_of_neighbouring_finite_values(noise, pieces):
    noise[:160] = math.nan
    steps, means = series_of(noise, pieces).binned()
    assert steps.tolist() == list(range(160 + 127, len(noise), 128))
    np.testing.assert_allclose(means, noise[160:].reshape(-1, 128).mean(1), atol=1e-12)


def test_a_line_is_read_only_once_it_is_whole(tmp_path):
    folder = make_run(tmp_path, "run")
    log_losses(folder, [1, 2])
    whole = folder.metrics.path.read_bytes()
    folder.metrics.path.write_bytes(whole[:-9])
    assert len(logged(folder)["loss"]) == 1
    folder.metrics.path.write_bytes(whole)
    assert len(logged(folder)["loss"]) == 2


def test_a_new_run_does_not_inherit_the_curves_of_a_deleted_one_of_its_name(tmp_path):
    for first_loss in (1, 2):
        shutil.rmtree(tmp_path / "runs", ignore_errors=True)
        folder = make_run(tmp_path, "run", created=first_loss)
        log(folder, {1: {"loss": first_loss}})
        log_losses(folder, [2, 3])
        assert logged(folder)["loss"].ends()[0] == first_loss


def test_a_resumed_run_forgets_the_texts_after_its_checkpoint(tmp_path):
    folder = make_run(tmp_path, "run")

    def answer(step, *texts):
        folder.samples.append(Sample(step, user_turn("Hi"), text, True) for text in texts)
        samples = follow(folder).samples.read()
        return list(samples.by_step), samples.first, samples.latest

    answer(0, "a")
    assert answer(0, "b") == ([0], ["a", "b"], ["a", "b"])
    checkpoint = folder.samples.size()
    assert answer(5, "lost") == ([0, 5], ["a", "b"], ["lost"])
    folder.samples.cut_to(checkpoint)
    assert answer(4, "kept", "too") == ([0, 4], ["a", "b"], ["kept", "too"])


def test_a_refresh_reads_only_what_is_new(tmp_path):
    folder = make_run(tmp_path, "run")
    log_losses(folder, range(1, 11))
    follow(folder).metrics.read()
    # Were the file read again from its start, the damaged line would be lost.
    folder.metrics.path.write_bytes(b"#" + folder.metrics.path.read_bytes()[1:])
    log_losses(folder, [11])
    curve = logged(folder)["loss"].curve(View())
    assert curve.steps.tolist() == list(range(1, 12))
    assert curve.minutes[[0, -1]].tolist() == [0, 1]


def test_a_resumed_run_charts_no_step_twice(tmp_path):
    folder = make_run(tmp_path, "run")
    log_losses(folder, [1, 2])
    checkpoint = folder.metrics.size()
    log(folder, {3: {"loss": 9, "lost": 1}})
    follow(folder).metrics.read()
    folder.metrics.cut_to(checkpoint)
    log_losses(folder, [3, 4])
    assert logged(folder)["loss"].curve(View()).values.tolist() == [1, 1 / 2, 1 / 3, 1 / 4]
    assert "lost" not in logged(folder)


def test_the_csv_has_every_point_and_no_formula(tmp_path):
    folder = make_run(tmp_path, "run")
    log(folder, {step: {"loss": step, "=1+1": math.nan, "text": "x"} for step in range(2000)})
    rows = list(csv.DictReader(io.StringIO(as_csv({"run": logged(folder)}))))
    assert len(rows) == 4000
    assert rows[10] == {"run": "run", "name": "loss", "step": "10", "minutes": "1.0", "value": "10.0"}
    assert (rows[-1]["name"], rows[-1]["value"]) == ("'=1+1", "NaN")
    assert as_csv({}).strip() == "run,name,step,minutes,value"


def test_only_each_steps_best_and_worst_rollouts_are_kept(tmp_path):
    folder = make_run(tmp_path, "run", "ppo")
    for scores in ([5, 1, 9, 4, 6, 3, 7], [0, 8]):
        folder.rollouts.append(Rollout(1, user_turn("Hi"), "text", True, score) for score in scores)
        kept = follow(folder).rollouts.read().by_step[1]
    assert len(kept) == 6
    best, worst = best_and_worst(kept)
    assert [[rollout.score for rollout in half] for half in (best, worst)] == [[9, 8, 7], [0, 1, 3]]
