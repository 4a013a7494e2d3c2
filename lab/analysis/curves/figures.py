"""Plotly figures of runs, shared by the dashboard and notebooks. They read well on light and dark."""

import html
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from lab.analysis.checks import harm
from lab.analysis.curves.colours import PALETTE, run_colours
from lab.analysis.curves.follower import follow
from lab.analysis.curves.labels import VALIDATION, Chart, label, sections
from lab.analysis.curves.series import Curve, Floats, Series, View
from lab.runs.folder import RunFolder
from lab.runs.records import StrengthTrials

if TYPE_CHECKING:
    from lab.analysis.rounds.history import TrainedRound
    from lab.analysis.verdicts.reward_report import Bin

GREY = "#8b919e"
RED = "#e5484d"
_GRID = "rgba(139, 145, 158, 0.18)"
_AXIS = {"gridcolor": _GRID, "zeroline": False, "automargin": True, "ticklabelstandoff": 4}
_LAYOUT = {
    "template": {},
    "paper_bgcolor": "rgba(0, 0, 0, 0)",
    "plot_bgcolor": "rgba(0, 0, 0, 0)",
    "font": {"size": 12, "color": GREY},
    "margin": {"l": 44, "r": 8, "t": 8, "b": 24},
    "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    "showlegend": True,
}
_SHARES = {"clipmin": -0.05, "clipmax": 1.05}  # Plotly would draw a flat 100% on an axis up to 200%.
_DASHED = {"color": GREY, "width": 1, "dash": "dash"}
_CROSSES = {
    "mode": "markers",
    "marker": {"symbol": "x", "size": 8, "color": RED},
    "yaxis": "y2",
    "hovertemplate": "NaN or infinite<extra></extra>",
}
_FEW_POINTS = 30
PlotlyTrace = dict[str, Any]


@dataclass(frozen=True)
class PlottedRun:
    """A run to draw."""

    name: str
    stage: str
    colour: str
    series: dict[str, Series]


def _figure(traces: Sequence[PlotlyTrace], x: dict[str, Any], y: dict[str, Any], **layout: Any) -> go.Figure:
    """A figure in the lab's style."""
    layout = {**_LAYOUT, "xaxis": {**_AXIS, **x}, "yaxis": {**_AXIS, **y}, **layout}
    return go.Figure(list(traces), layout)


def curves_figure(chart: Chart, runs: Sequence[PlottedRun], view: View) -> go.Figure:
    """One chart for one run or several. Steps whose value was NaN or infinite are marked with a cross."""
    lead = label(chart.metrics[0])
    traces = _traces(chart, runs, view)
    legend = {trace["name"] for trace in traces if trace.get("showlegend", True)} != {"Training"}
    unit = "Step " if view.axis == "steps" else "Minute "
    x = {"tickprefix": unit, "showtickprefix": "first", "showgrid": False, "tickangle": 0}
    large = any((np.abs(trace["y"]) >= 1000).any() for trace in traces)
    y: dict[str, Any] = {"type": "log" if view.log_scale else "linear", "hoverformat": ",.4~g"}
    y |= {"exponentformat": "B" if large else "e", "minorloglabels": "complete"}
    if lead.share:
        y |= {"tickformat": ".1~%", "hoverformat": ".1~%"}
    if lead.share and not view.log_scale:
        y["autorangeoptions"] = _SHARES
    chance = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": lead.chance, "y1": lead.chance}
    return _figure(
        traces,
        {**x, "range": view.zoom, "hoverformat": ",.6~g", "spikethickness": 1, "spikecolor": GREY},
        y,
        yaxis2={"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
        shapes=[] if lead.chance is None else [{**chance, "line": _DASHED}],
        hovermode="x unified",
        showlegend=legend,
    )


def reward_kl_figure(runs: Sequence[PlottedRun], view: View) -> go.Figure | None:
    """The reward-KL frontier, as in Gao et al. 2022 (arXiv:2210.10760). None if no run logs both."""
    traces = []
    for run in runs:
        series = run.series
        if "reward" not in series or "kl" not in series:
            continue
        reward = series["reward"].curve(View(view.smoothing))
        kl = series["kl"].at(reward.steps, view.smoothing)
        # PPO sums KL over an answer. TRL's trainers log it per token.
        if run.stage != "ppo" and "completions/mean_length" in series:
            kl *= series["completions/mean_length"].at(reward.steps, view.smoothing)
        line = _line(run.name, kl, reward.smoothed, run.colour, mode="lines+markers", line={"width": 1})
        hover = "Step %{customdata}: reward %{y:.3g} at KL %{x:.3g}"
        traces.append({**line, "customdata": reward.steps.tolist(), "hovertemplate": hover})
    x = {"title": {"text": "KL from the starting model, per answer", "standoff": 4}}
    return _figure(traces, x, {"title": {"text": "Reward"}}) if traces else None


def strength_figure(tried: StrengthTrials, kept: float | None, colour: str) -> go.Figure:
    """Gain against harm, with a point per strength. Where gain was not measured, strength stands in."""
    trials, measured = tried.trials, tried.trials[0].gain is not None
    harms = np.array([harm.worst_harm(trial.checks) for trial in trials])
    lows, highs = np.array([harm.worst_harm_interval(trial.checks) for trial in trials]).T
    above, below = np.maximum(highs - harms, 0).tolist(), np.maximum(harms - lows, 0).tolist()
    gains = np.array([trial.gain if measured else trial.strength for trial in trials])
    points = {
        **_line("Strengths", harms, gains, colour),
        "mode": "lines+markers+text",
        "line": {"width": 1, "color": GREY},
        "marker": {
            "size": [15 if trial.strength == kept else 10 for trial in trials],
            "symbol": ["x" if harm.failures(trial.checks) else "circle" for trial in trials],
            "color": [RED if harm.failures(trial.checks) else colour for trial in trials],
            "opacity": 1,
        },
        "error_x": {"array": above, "arrayminus": below, "thickness": 1, "color": GREY},
        "text": [f"{trial.strength:g}{' (kept)' if trial.strength == kept else ''}" for trial in trials],
        "textposition": "top center",
        "cliponaxis": False,
        "hovertemplate": "Strength %{text}: %{y:.0%}, at %{x:.1f} times the tolerance<extra></extra>",
    }
    reach = max(1, harms.max(), highs.max())
    x = {"title": {"text": "Harm, where 1 is the limit"}, "range": [-0.08 * reach, 1.12 * reach]}
    y = {"title": {"text": html.escape(tried.gain_title) if measured else "Strength"}, "tickformat": ".0%"}
    return _figure([points], x, y, showlegend=False).add_vline(1, line=_DASHED)


def gain_figure(rounds: Sequence["TrainedRound"], colour: str) -> go.Figure:
    """Each round's win rate with its interval, against the votes that it trained on."""
    gains = [(one, gain) for one in rounds if (gain := one.gain)]
    points, x = _round_points([one for one, _ in gains], [0.5, *(gain.value for _, gain in gains)], colour)
    above, below = [gain.high - gain.value for _, gain in gains], [gain.value - gain.low for _, gain in gains]
    points["error_y"] = {"array": [0, *above], "arrayminus": [0, *below], "thickness": 1, "color": colour}
    y = {"tickformat": ".0%", "hoverformat": ".0%", "range": [0, 1.02]}
    return _figure([points], x, y, showlegend=False).add_hline(0.5, line=_DASHED)


def harm_figure(rounds: Sequence["TrainedRound"], colour: str) -> go.Figure:
    checked = [one for one in rounds if one.harm is not None]
    harms = [0, *(one.harm or 0 for one in checked)]
    points, x = _round_points(checked, harms, colour)
    points["marker"]["color"] = [colour, *(colour if one.passed else RED for one in checked)]
    y = {"hoverformat": ".1f", "range": [-0.05, 1.15 * max(1, *harms)]}
    return _figure([points], x, y, showlegend=False).add_hline(1, line=_DASHED)


def _round_points(
    rounds: Sequence["TrainedRound"], values: Sequence[float], colour: str
) -> tuple[PlotlyTrace, dict[str, Any]]:
    """The first value is the starting model's. The axis counts rounds if one of them added no votes."""
    votes = [0, *(one.report.trained_on for one in rounds)]
    by_votes = all(np.diff(votes) > 0)
    places = votes if by_votes else [0, *(one.number for one in rounds)]
    axis = {"title": {"text": "Votes spent" if by_votes else "Round", "standoff": 4}, "showgrid": False}
    points = {
        **_line("Rounds", np.array(places), np.array(values), colour),
        "mode": "lines+markers",
        "marker": {"size": 9, "color": colour, "opacity": 1},
        "text": ["The starting model", *(f"Round {one.number}" for one in rounds)],
        "customdata": votes,
        "hovertemplate": "%{text}: %{y}, from %{customdata} votes<extra></extra>",
    }
    return points, axis if by_votes else {**axis, "dtick": 1}


def calibration_figure(bins: Sequence["Bin"], colour: str) -> go.Figure:
    """A reliability diagram (Guo et al. 2017, arXiv:1706.04599): accuracy against confidence."""
    predicted, observed = np.array([(b.predicted, b.observed) for b in bins]).T
    ends = np.array([0.5, 1])
    ideal = _line("Perfectly calibrated", ends, ends, GREY, hoverinfo="skip", line=_DASHED)
    most = max(b.pairs for b in bins)
    measured = {
        **_line("Measured; a larger dot holds more pairs", predicted, observed, colour),
        "mode": "lines+markers",
        "marker": {"size": [7 + 15 * (b.pairs / most) ** 0.5 for b in bins], "color": colour, "opacity": 1},
        "customdata": [b.pairs for b in bins],
        "hovertemplate": "Confidence %{x:.0%}, accuracy %{y:.0%}, on %{customdata} pairs<extra></extra>",
    }
    x, y = ({"title": {"text": text}, "tickformat": ".0%"} for text in ("Confidence", "Accuracy"))
    return _figure([measured, ideal], x, y)


def run_figure(folder: RunFolder) -> go.Figure:
    """The main curves of one run, as they stand."""
    stage = folder.spec().stage
    series = follow(folder).metrics.read().series
    run = PlottedRun(folder.name, stage, run_colours(folder.root).get(folder.name, PALETTE[0]), series)
    charts = sections(stage, series)["Main"][:6]
    if not charts:
        waiting = {"text": "No steps yet", "showarrow": False, "font": {"size": 16}}
        return _figure([], {"visible": False}, {"visible": False}, annotations=[waiting], height=120)
    columns = min(len(charts), 2 if len(charts) == 4 else 3)
    rows = -(-len(charts) // columns)
    figure = make_subplots(rows, columns, subplot_titles=[html.escape(chart.title) for chart in charts])
    named: set[str] = set()
    for index, chart in enumerate(charts):
        cell = {"row": index // columns + 1, "col": index % columns + 1}
        for trace in _traces(chart, [run], View(smoothing=0.6)):
            if trace.pop("yaxis", None):  # A subplot has no second axis to hold the crosses.
                trace["y"] = [0] * len(trace["x"])
            if trace.get("showlegend", True):
                trace["showlegend"] = trace["name"] not in named
                named.add(trace["name"])
            figure.add_trace(go.Scatter(trace), **cell)
        figure.update_yaxes(_AXIS, tickformat=".0%" if label(chart.metrics[0]).share else None, **cell)
    figure.update_xaxes(_AXIS, showgrid=False)
    figure.update_xaxes(title_text="Step", row=rows)
    figure.update_annotations(font_size=14)
    figure.update_layout(_LAYOUT, height=260 * rows + 80, margin_t=70, legend_y=1 + 0.14 / rows)
    return figure.update_layout(template=go.layout.Template(), overwrite=True)


def _traces(chart: Chart, runs: Sequence[PlottedRun], view: View) -> list[PlotlyTrace]:
    """Among several lines, validation shares its line's entry in the legend, which would fill the chart."""
    traces: list[PlotlyTrace] = []
    crowded, key = len(runs) > 1 or len(chart.metrics) > 1, []
    for run in runs:
        prefix = run.name if len(runs) > 1 else ""
        for index, metric in enumerate(chart.metrics):
            logged = [name for name in (metric, VALIDATION + metric) if name in run.series]
            for name in logged:
                title, curve = _trace_title(chart, prefix, name), run.series[name].curve(view)
                drawn = _curve_traces(name, title, curve, GREY if index else run.colour, view)
                if crowded and name != logged[0]:
                    title, drawn[0]["showlegend"] = _trace_title(chart, prefix, metric), False
                    nowhere = np.full(1, np.nan)
                    key = [_line("Validation", nowhere, nowhere, GREY, mode="lines+markers", **_dotted(GREY))]
                traces += [{**trace, "legendgroup": title} for trace in drawn]
    return traces + key


def _trace_title(chart: Chart, run: str, metric: str) -> str:
    plain = metric.removeprefix(VALIDATION)
    which = plain.rpartition("/")[2].capitalize() if len(chart.metrics) > 1 else run
    if plain == metric:
        return which or "Training"
    return f"{which}, validation" if which else "Validation"


def _curve_traces(metric: str, title: str, curve: Curve, colour: str, view: View) -> list[PlotlyTrace]:
    x = curve.steps if view.axis == "steps" else curve.minutes
    smooth = view.smoothing > 0 and label(metric).smooth
    style = _dotted(colour) if metric.startswith(VALIDATION) else {}
    mode = "lines+markers" if len(x) <= (1 if smooth else _FEW_POINTS) else "lines"
    main = _line(title, x, curve.smoothed if smooth else curve.values, colour, mode=mode, **style)
    traces = [main]
    if smooth:
        faint = {"opacity": 0.25, "line": {"width": 1, "color": colour}, "showlegend": False}
        traces.insert(0, _line(f"{title}, unsmoothed", x, curve.values, colour, **faint))
    if len(broken := x[np.isnan(curve.values)]):
        heights = np.full(len(broken), 0.04)
        traces.append(_line("NaN or infinite", broken, heights, RED, uid=f"{main['uid']}-broken", **_CROSSES))
    return traces


def _dotted(colour: str) -> PlotlyTrace:
    return {
        "line": {"width": 1.5, "dash": "dot", "color": colour},
        "marker": {"size": 7, "symbol": "diamond", "color": colour},
    }


def _line(name: str, x: Floats, y: Floats, colour: str, **style: Any) -> PlotlyTrace:
    return {
        "type": "scatter",
        "name": html.escape(name, quote=False),  # Plotly reads a name as HTML.
        "uid": f"line{zlib.crc32(name.encode())}",  # A hidden line stays hidden when others join it.
        "x": x,
        "y": y,
        "mode": "lines",
        "line": {"width": 2, "color": colour},
        "marker": {"size": 5, "color": colour},
        **style,
    }
