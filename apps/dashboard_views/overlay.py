"""Which of these runs does best, and what did it do differently?"""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from dashboard_views import charts, curves, run_cache, session, settings, status
from dashboard_views.gate import workspace
from dashboard_views.markup import empty, explained, heading, section, show, table, tag
from dashboard_views.run_cache import Followed
from dashboard_views.runs import no_runs
from lab.analysis.curves import labels
from lab.analysis.curves.figures import PlottedRun, reward_kl_figure
from lab.runs import liveness
from lab.runs.folder import find

_DEFAULT_RUNS = 4


def page() -> None:
    root, runs = workspace().path, []
    redraw = st.container()
    colours = run_cache.colours()
    show(
        heading(
            "Overlay", "Runs on the same axes. The address of this page keeps the view, so it can be shared."
        )
    )
    if colours:
        left, right = st.columns(2)
        runs = [run_cache.follow(find(root, name)) for name in _choose_runs(left, list(reversed(colours)))]
    with redraw:
        session.redraw_on_change(lambda: ([run.signs() for run in runs], run_cache.colours()))
    if not runs:
        show(empty("No run is chosen", "Pick one or more above.") if colours else no_runs())
        return

    sources = [run.source(colours) for run in runs]
    logged = {name for source in sources for name in source.history.series}
    leads = [
        name for source in sources for name in labels.lead_metrics(source.stage, source.history.series)[:4]
    ]
    chosen = right.multiselect(
        "Charts",
        labels.plain_names(logged),
        format_func=lambda metric: labels.label(metric).title,
        key="charts",
        bind="query-params",
        placeholder="The main ones",
    )
    metrics = chosen or list(dict.fromkeys(leads))[:6]
    _show_results(runs, sources, metrics, colours)
    if not metrics:
        show(empty("No figures yet", "These runs have not logged a step. Their curves appear by themselves."))
    else:
        view = curves.controls(sources)
        curves.show([labels.chart_of(metric) for metric in metrics], sources, view, "overlay", height=250)
        if figure := reward_kl_figure(sources, view):
            help = "Higher at the same drift is better: more reward for less change.\nMetrics: reward, kl"
            card = charts.ChartCard.of("Reward against drift (KL)", help, figure)
            charts.show([card], key="frontier", revision=str([source.name for source in sources]), height=300)
    if len(runs) > 1:
        show(section("Settings that differ"), settings.differences([run.folder for run in runs], colours))


def _choose_runs(place: DeltaGenerator, newest_first: list[str]) -> list[str]:
    """The address always names them, even the default ones, or a link would show other runs tomorrow."""

    def go() -> None:
        st.query_params["runs"] = st.session_state["chosen-runs"] or ""

    if "runs" not in st.query_params:
        st.query_params["runs"] = _alike(newest_first)
    asked = dict.fromkeys(st.query_params.get_all("runs"))
    st.session_state["chosen-runs"] = [name for name in asked if name in newest_first]
    return place.multiselect("Runs", newest_first, key="chosen-runs", on_change=go, placeholder="Choose runs")


def _alike(newest_first: list[str]) -> list[str]:
    """The newest run, and the latest others of its stage."""
    stages = {name: find(workspace().path, name).spec().stage for name in newest_first}
    return [name for name in newest_first if stages[name] == stages[newest_first[0]]][:_DEFAULT_RUNS]


def _show_results(
    runs: list[Followed], sources: list[PlottedRun], metrics: list[str], colours: dict[str, str]
) -> None:
    """Each run's latest figures, with the best of each column in bold."""
    logged = {name for source in sources for name in source.history.series}
    columns = [
        labels.VALIDATION + name if labels.VALIDATION + name in logged else name for name in metrics[:5]
    ]
    rows: list[list[str]] = [
        [status.model_link(run.spec.name, colours), status.status_pill(liveness.state(run.folder))]
        for run in runs
    ]
    for metric in columns:
        found = [source.history.series.get(metric) for source in sources]
        values = [series.ends()[1] if series else None for series in found]
        best = labels.best(metric, [value for value in values if value is not None])
        for row, value in zip(rows, values, strict=True):
            text = "–" if value is None else labels.show_value(metric, value)
            row.append(tag("span.change.good", text) if best is not None and value == best else text)
    titles = [explained(labels.label(metric).title, labels.explain(metric)) for metric in columns]
    show(table(["Run", "Status", *titles], rows))
