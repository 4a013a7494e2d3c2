"""Charts of metrics, with the controls that all of them share. Each choice is kept in the page's address."""

from collections.abc import Sequence
from typing import Literal

import streamlit as st

from dashboard_views import charts
from lab.analysis.curves.figures import PlottedRun, curves_figure
from lab.analysis.curves.labels import Chart
from lab.analysis.curves.series import MAX_SMOOTHING, View, as_csv


def controls(sources: Sequence[PlottedRun]) -> View:
    histories = {source.name: source.history for source in sources}
    with st.container(horizontal=True, vertical_alignment="center", key="controls"):
        st.text("Smoothing", help="A moving average. The faint line behind it is what was logged.")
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
            lambda: as_csv(histories),
            f"{sources[0].name if len(sources) == 1 else 'runs'}.csv",
            "text/csv",
            key="csv",
            on_click="ignore",
            icon=":material/download:",
        )
    return View(smoothing, log_scale, axis, charts.zoom())


def show(
    drawn: Sequence[Chart], sources: Sequence[PlottedRun], view: View, key: str, height: int = 190
) -> None:
    cards = [
        charts.ChartCard.of(
            chart.title,
            f"{chart.help}\nMetric: {', '.join(chart.metrics)}",
            curves_figure(chart, sources, view),
        )
        for chart in drawn
    ]
    revision = f"{[source.name for source in sources]} {view.axis} {view.log_scale}"
    charts.show(cards, key=key, revision=revision, linked=True, height=height)
