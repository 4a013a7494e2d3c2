import json
import math
import shutil

import pytest

from lab.analysis.curves import labels
from lab.analysis.curves.colours import PALETTE, run_colours
from lab.analysis.curves.figures import (
    PlottedRun,
    curves_figure,
    reward_kl_figure,
    run_figure,
)
from lab.analysis.curves.follower import follow
from lab.analysis.curves.series import View
from recorded_runs import log, log_losses, make_run


def plotted(folder, colour="#123456"):
    return PlottedRun(folder.name, folder.spec().stage, colour, follow(folder).metrics.read().series)


def test_every_logged_metric_is_in_exactly_one_chart():
    logged = ["loss", "eval_loss", "rewards/chosen", "rewards/rejected", "eval_mine", "system/ram_gb"]
    sections = labels.sections("dpo", logged)
    assert {name: [chart.metrics for chart in charts] for name, charts in sections.items()} == {
        "Main": [("loss",), ("rewards/chosen", "rewards/rejected")],
        "More": [("mine",)],
        "System": [("system/ram_gb",)],
    }


def test_no_two_metrics_share_a_title_so_that_a_picker_tells_them_apart():
    titles = [metric.title for metric in labels._LABELS.values()]
    assert len(set(titles)) == len(titles)


def test_each_part_of_a_summed_reward_has_a_main_chart():
    parts = ["rewards/shorter/mean", "rewards/reward:taste/mean"]
    assert set(parts) < set(labels.lead_metrics("ppo", ["reward", "kl", *parts]))
    assert labels.lead_metrics("ppo", ["reward", "kl", parts[0]]) == ["reward", "kl"]


def test_a_users_own_trainer_is_read_as_the_stage_that_it_resembles():
    logged = ["loss", "epoch", "rewards/accuracies", "eval_rewards/accuracies"]
    assert labels.headline_metrics("custom", logged)[:2] == ["eval_rewards/accuracies", "loss"]
    assert labels.lead_metrics("custom", ["bleu", "system/ram_gb"]) == ["bleu"]


@pytest.mark.parametrize(
    ("metric", "value", "shown"),
    [("eval_accuracy", 0.875, "87.5%"), ("loss", 0.69315, "0.693"), ("loss", 12345.6, "12,346"),
     ("loss", -0.0, "0"), ("accuracy", math.nan, "NaN"), ("loss", -math.inf, "infinite")],
)  # fmt: skip
def test_values_read_plainly(metric, value, shown):
    assert labels.show_value(metric, value) == shown


def test_nan_steps_are_marked_and_the_json_is_strict(tmp_path):
    folder = make_run(tmp_path, "run")
    log(folder, {1: {"loss": 1}, 2: {"loss": math.nan}, 3: {"loss": math.inf}, 4: {"loss": 0.5}})
    for figure in run_figure(folder), curves_figure(labels.chart_of("loss"), [plotted(folder)], View()):
        (crosses,) = figure.select_traces({"name": "NaN or infinite"})
        assert list(crosses.x) == [2, 3]
        json.loads(figure.to_json(), parse_constant=pytest.fail)


def test_a_runs_figure_has_its_main_curves_with_validation(tmp_path):
    folder = make_run(tmp_path, "run")
    assert run_figure(folder).layout.annotations[0].text == "No steps yet"
    log_losses(folder, range(1, 5))
    log(folder, {4: {"eval_loss": 0.3, "grad_norm": 1}})
    figure = run_figure(folder)
    assert [title.text for title in figure.layout.annotations] == ["Loss", "Reward margin"]
    assert [trace.name for trace in figure.data if trace.showlegend] == ["Training", "Validation"]
    assert {trace.line.color for trace in figure.data} == {run_colours(tmp_path)["run"]}


def test_runs_have_distinct_colours_that_newer_runs_do_not_change(tmp_path):
    for number in range(len(PALETTE)):
        make_run(tmp_path, f"run-{number}", created=number)
    before = run_colours(tmp_path)
    assert sorted(before.values()) == sorted(PALETTE)
    shutil.rmtree(tmp_path / "runs" / f"run-{len(PALETTE) - 1}")
    make_run(tmp_path, "another", created=99)
    make_run(tmp_path, "more", created=100)
    assert all(run_colours(tmp_path).get(name, colour) == colour for name, colour in before.items())


def test_reward_against_kl_puts_ppo_and_grpo_on_one_scale(tmp_path):
    runs = [make_run(tmp_path, stage, stage) for stage in ("ppo", "grpo", "dpo")]
    for folder, kl in zip(runs[:2], (4, 0.25), strict=True):
        log(folder, {1: {"reward": 0.7, "kl": kl, "completions/mean_length": 16}})
    figure = reward_kl_figure([plotted(folder) for folder in runs], View())
    assert [(t.name, list(t.x), list(t.y)) for t in figure.data] == [
        ("ppo", [4], [0.7]),
        ("grpo", [4], [0.7]),
    ]
    assert reward_kl_figure([plotted(runs[2])], View()) is None


def test_reward_and_kl_are_smoothed_alike(tmp_path):
    folder = make_run(tmp_path, "ppo", "ppo")
    log(folder, {step: {"reward": step, "kl": 2 * step} for step in range(1, 9)})
    (line,) = reward_kl_figure([plotted(folder)], View(smoothing=0.9)).data
    assert line.y[-1] < 6
    assert list(line.x) == pytest.approx(list(2 * line.y))


def test_an_overlays_legend_names_each_run_once_and_hides_its_validation_with_it(tmp_path):
    runs = [make_run(tmp_path, name) for name in ("one", "two")]
    for folder in runs:
        log(folder, {1: {"loss": 1, "eval_loss": 2}})
    figure = curves_figure(labels.chart_of("loss"), [plotted(folder) for folder in runs], View())
    assert [line.name for line in figure.data if line.showlegend is not False] == ["one", "two", "Validation"]
    assert [line.name for line in figure.select_traces({"legendgroup": "one"})] == ["one", "one, validation"]
