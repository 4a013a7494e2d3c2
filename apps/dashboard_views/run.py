"""Is this run working?"""

import math
from collections.abc import Iterator

import streamlit as st
from markupsafe import Markup

from dashboard_views import (
    actions,
    curves,
    formatting,
    lineage,
    rewards,
    run_cache,
    session,
    settings,
    status,
    texts,
    verdicts,
)
from dashboard_views.gate import workspace
from dashboard_views.markup import bar, callout, dot, empty, joined, link, show, tag, tile, tiles, with_code
from dashboard_views.run_cache import Followed
from dashboard_views.runs import no_runs
from lab.analysis.curves import labels
from lab.analysis.curves.diagnoses import diagnose
from lab.analysis.curves.figures import PlottedRun
from lab.analysis.curves.series import Series
from lab.runs import folder as folders
from lab.runs import liveness
from lab.runs.records import ACTIVE, RunState


def page() -> None:
    root = workspace().path
    name = st.query_params.get("name") or next(reversed(run_cache.colours()), None)
    if not (folder := folders.folder_of(root, name or "")):
        # A link can be followed before its run has been made.
        session.redraw_on_change(run_cache.colours)
        if name is None:
            show(no_runs())
            return
        folder = folders.find(root, name)
    run = run_cache.follow(folder)
    reading_log = st.session_state.get("tab", st.query_params.get("tab")) == "Log"
    session.redraw_on_change(lambda: (run.signs(), reading_log and folder.log_tail()))
    state, colours = liveness.state(folder), run_cache.colours()
    source = run.source(colours)

    title, buttons = st.columns([2, 1], vertical_alignment="center")
    with title:
        name_line = tag("h1", dot(source.colour), source.name, status.status_pill(state))
        show(tag("header", name_line, tag("p.muted", _origin(run, colours))))
    with buttons:
        actions.show_buttons(folder, run.spec, state)
    show(
        *actions.problem(folder.name, state),
        *_findings(run, state),
        tiles([_progress(state, source), *_results(source)]),
    )
    _show_tabs(run, state, source)


def _origin(run: Followed, colours: dict[str, str]) -> Markup:
    spec = run.spec
    model = joined(["from", status.model_link(spec.model, colours)], " ") if spec.model else None
    amount = f"{spec.data.train:,} {spec.data.unit} of" if spec.data.unit else None
    dataset = (
        joined([amount, link(spec.dataset, "data", dataset=spec.dataset)], " ") if spec.dataset else None
    )
    held = f"{spec.data.validation:,} more for validation" if spec.data.validation else None
    what = joined([labels.stage_title(spec.stage), model], " ")
    return joined([what, joined([dataset, held], ", and "), formatting.ago(spec.created)])


def _findings(run: Followed, state: RunState) -> Iterator[Markup]:
    """What a reader must know before the curves, the gravest first."""
    if state.status == "failed":
        where = f" at step {state.step:,}" if state.step else ""
        yield callout("bad", f"The run failed{where}", state.error or "Its log may say why.")
    for diagnosis in diagnose(run.folder):
        yield callout(
            "warn",
            diagnosis.title,
            diagnosis.evidence,
            tag("b", "What to change: ") + with_code(diagnosis.advice),
        )
    yield from (rewards if run.spec.stage == "reward" else verdicts).about(run.spec.name)
    if notes := list(dict.fromkeys([*run.spec.data.warnings, *state.notes])):
        yield tag(".note", *(tag("p", note) for note in notes))


def _progress(state: RunState, source: PlottedRun) -> Markup:
    doing = state.phase if state.status == "running" and state.seconds_left is not None else None
    return tag(
        ".tile",
        tag(".muted", doing or "Progress"),
        tag(".figure.small", status.timing(state) or f"{status.share_done(state):.0%}"),
        bar(status.share_done(state), source.colour),
        tag(".note", status.steps_done(state)),
    )


def _results(source: PlottedRun) -> Iterator[Markup]:
    series = source.history.series
    for metric in labels.headline_metrics(source.stage, series)[:4]:
        label = labels.label(metric)
        latest = labels.show_value(metric, series[metric].ends()[1])
        yield tile(label.title, latest, _change(metric, series[metric]), labels.explain(metric))


def _change(metric: str, series: Series) -> Markup:
    first, latest = series.ends()
    if len(series) < 2 or not math.isfinite(latest - first):
        return tag("span", f"at step {series.last_step():,}" if series.last_step() else "before training")
    if labels.show_value(metric, first) == labels.show_value(metric, latest):
        return tag("span", "as when first measured")
    better = labels.label(metric).better
    tone = "plain" if better is None else "good" if (latest > first) == (better == "higher") else "bad"
    arrow = tag(f"span.change.{tone}", "▲ up" if latest > first else "▼ down")
    return arrow + f" from {labels.show_value(metric, first)}"


def _show_tabs(run: Followed, state: RunState, source: PlottedRun) -> None:
    stage = run.spec.stage
    sections = labels.sections(stage, source.history.series)
    # The tabs depend on the stage alone: a tab that appeared mid-run would move the reader's place.
    extra = {"ppo": ["Rollouts", "Samples"], "grpo": ["Rollouts", "Samples"], "reward": [], "custom": []}
    names = ["Curves", *extra.get(stage, ["Samples"]), "More curves", "System", "Settings", "Lineage", "Log"]
    tabs = st.tabs(names, key="tab", on_change="rerun", bind="query-params")
    name, tab = next((name, tab) for name, tab in zip(names, tabs, strict=True) if tab.open)
    with tab:
        match name:
            case "Samples":
                texts.show_samples(run, state, source.colour)
            case "Rollouts":
                texts.show_rollouts(run)
            case "Settings":
                settings.show_settings(run.folder, state)
            case "Lineage":
                lineage.show_lineage(run.folder)
            case "Log" if not session.is_admin():
                show(session.admins_only("Logs"))
            case "Log":
                log = run.folder.log_tail()
                show(
                    tag(".card.log", tag("", log))
                    if log
                    else empty("The log is empty", "Nothing has been printed.")
                )
            case _:
                _show_curves(
                    sections[{"Curves": "Main", "More curves": "More"}.get(name, name)], source, state
                )


def _show_curves(charts: list[labels.Chart], source: PlottedRun, state: RunState) -> None:
    if charts:
        curves.show(charts, [source], curves.controls([source]), key=f"curves-{st.session_state.tab}")
    elif state.status in ACTIVE:
        show(empty("Waiting for the first figures", "They appear here by themselves, with no reload."))
    else:
        show(
            empty(
                "No figures",
                "The run logged none of these.",
                link("Read its log", "run", button=True, name=source.name, tab="Log"),
            )
        )
