"""Charts of metrics, with the controls that all of them share. Each choice is kept in the page's address."""

from collections.abc import Sequence
from typing import Literal

import streamlit as st

from dashboard_views import charts
from lab.analysis.curves.colours import PALETTE
from lab.analysis.curves.figures import PlottedRun, curves_figure
from lab.analysis.curves.labels import Chart
from lab.analysis.curves.series import MAX_SMOOTHING, View, as_csv
from lab.api.services.monitor import RunInfo


def plotted(run: RunInfo, colours: dict[str, str]) -> PlottedRun:
    return PlottedRun(run.name, run.spec.stage, colours.get(run.name, PALETTE[0]), run.series())


def controls(runs: Sequence[PlottedRun]) -> View:
    with st.container(horizontal=True, vertical_alignment="center", key="controls"):
        st.text("Smoothing", help="An exponential moving average. The faint line is what was logged.")
        smoothing = st.slider(
            "Smoothing", 0.0, MAX_SMOOTHING, 0.6, 0.01,
            key="smoothing", bind="query-params", label_visibility="collapsed", width=170,
        )  # fmt: skip
        axes: list[Literal["steps", "minutes"]] = ["steps", "minutes"]
        axis = st.segmented_control(
            "Horizontal axis", axes, default="steps", required=True, format_func=str.capitalize,
            key="axis", bind="query-params", label_visibility="collapsed", on_change=charts.set_zoom,
        )  # fmt: skip
        log_scale = st.toggle("Log scale", key="log", bind="query-params")
        st.space("stretch")
        if charts.zoom():
            st.button("Reset zoom", key="reset", icon=":material/zoom_out:", on_click=charts.set_zoom)
        st.download_button(
            "Download CSV",
            lambda: as_csv({run.name: run.series for run in runs}),
            f"{runs[0].name if len(runs) == 1 else 'runs'}.csv",
            "text/csv",
            key="csv",
            on_click="ignore",
            icon=":material/download:",
        )
    return View(smoothing, log_scale, axis, charts.zoom())


def show(drawn: Sequence[Chart], runs: Sequence[PlottedRun], view: View, key: str, height: int = 190) -> None:
    cards = [
        charts.ChartCard(
            chart.title,
            f"{chart.help}\nMetric: {', '.join(chart.metrics)}",
            curves_figure(chart, runs, view),
        )
        for chart in drawn
    ]
    revision = f"{[run.name for run in runs]} {view.axis} {view.log_scale}"
    charts.show(cards, key=key, revision=revision, linked=True, height=height)
