"""Can this reward model be trusted?"""

import subprocess
import sys
import threading
from collections.abc import Iterator

import streamlit as st
from markupsafe import Markup

from dashboard_views import charts, formatting, run_cache, session
from dashboard_views.gate import workspace
from dashboard_views.markup import (
    answer,
    callout,
    empty,
    exchange,
    heading,
    interval,
    joined,
    link,
    section,
    show,
    tag,
    tile,
    tiles,
)
from lab.analysis.curves.figures import PALETTE, calibration_figure
from lab.analysis.verdicts.matchup import span
from lab.analysis.verdicts.reward_report import RewardReport
from lab.runs import liveness
from lab.runs.folder import every
from lab.store import evaluations
from lab.types import Estimate
from lab.workflows.evaluate import reports


class _Measuring:
    """`lab evaluate` in a process of its own, since the dashboard never loads a model."""

    def __init__(self, run: str, dataset: str) -> None:
        self.line, self.ended = "Loading the model", False
        command = ["-m", "lab", "evaluate", run, "--dataset", dataset, "--workspace", str(workspace().path)]
        threading.Thread(target=self._follow, args=([sys.executable, *command],), daemon=True).start()

    def _follow(self, command: list[str]) -> None:
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as child:
            for line in child.stderr or ():
                self.line = line.strip() or self.line
        self.ended = True


_measuring: dict[str, _Measuring] = {}


def page() -> None:
    db = workspace()._db

    def look() -> object:
        return evaluations.every(db), _finished(), [(job.line, job.ended) for job in _measuring.values()]

    session.redraw_on_change(look, seconds=2)
    known = {_title(report.scorer, report.dataset): report for report in reports(db)}
    waiting = {_title(f"reward:{run}", dataset): (run, dataset) for run, dataset in _finished()}
    if not known and not waiting:
        advice = "Train a reward model on your votes. Its report says whether it knows more than length does."
        button = session.rating_button("Train a reward model", "train")
        show(
            heading("Reward models"),
            empty("No reward models yet", advice, button, "lab evaluate SCORER --dataset NAME"),
        )
        return
    title, choice = st.columns([2, 1], vertical_alignment="bottom")
    chosen = session.choose(choice, "Report", list({**known, **waiting}), key="report")
    report = known.get(chosen)
    with title:
        show(heading(chosen, _subtitle(report) if report else "A reward model"))
    if report:
        _show_report(report)
    else:
        _show_unmeasured(*waiting[chosen])


def _title(scorer: str, dataset: str) -> str:
    return f"{scorer.removeprefix('reward:')} on {dataset}"


def about(run: str) -> Iterator[Markup]:
    """What is known of a finished reward run, for its page."""
    report = next((report for report in reports(workspace()._db) if report.scorer == f"reward:{run}"), None)
    if report:
        more = link("See the report", "rewards", report=_title(run, report.dataset))
        yield callout("good" if report.beats_length else "warn", None, f"{report.sentence} " + more)
    elif dataset := dict(_finished()).get(run):
        more = link("Measure it", "rewards", report=_title(run, dataset))
        yield callout("plain", None, "This reward model has not been measured on test prompts. " + more)


def _finished() -> list[tuple[str, str]]:
    """The finished reward runs, with their datasets."""
    specs = ((folder, folder.spec()) for folder in every(workspace().path))
    return [
        (spec.name, spec.dataset)
        for folder, spec in specs
        if spec.stage == "reward" and spec.dataset and liveness.state(folder).status == "finished"
    ]


def _show_unmeasured(run: str, dataset: str) -> None:
    job = _measuring.get(run)
    if job and not job.ended:
        show(empty("Measuring", job.line))
        return
    advice = "Its report gives its accuracy on test prompts, beside what length alone would get."
    failure = callout("bad", "It could not be measured", job.line) if job else None
    show(failure, empty("Not measured yet", advice, command=f"lab evaluate {run} --dataset {dataset}"))
    if session.is_admin() and st.container(horizontal_alignment="center").button(
        "Measure it now", type="primary"
    ):
        _measuring[run] = _Measuring(run, dataset)
        st.rerun()


def _subtitle(report: RewardReport) -> Markup:
    prompts = formatting.count(report.prompts, f"{report.scope} prompt")
    pairs = f"{formatting.count(report.pairs, 'pair')} from {prompts}"
    return joined([pairs, f"votes by {report.voters}", f"measured {formatting.ago(report.created)}"])


def _show_report(report: RewardReport) -> None:
    colour = run_cache.colours().get(report.scorer.removeprefix("reward:"), PALETTE[0])
    show(
        callout("good" if report.beats_length else "warn", None, tag("span.verdict", report.sentence)),
        *(callout("warn", None, warning) for warning in report.warnings),
        tiles(_figures(report, colour)),
    )
    help = "A trustworthy score is right as often as it is sure, so its points lie on the dashed line."
    card = charts.ChartCard.of("Calibration", help, calibration_figure(report.calibration, colour))
    charts.show([card], key="calibration", revision=f"{report.created}", height=260)
    if not session.is_admin():
        show(session.admins_only("Other people's votes"))
        return
    cards = (
        exchange(
            pair.prompt,
            answer("Won the vote", pair.chosen.text, pair.chosen.ended),
            answer(f"Scored {-pair.gap:.2g} higher", pair.rejected.text, pair.rejected.ended),
        )
        for pair in report.worst
    )
    note = (
        "Either the model has missed something, or the vote was wrong."
        if report.worst
        else "It got none wrong."
    )
    show(section("The pairs that it gets most wrong", note), *cards)


def _figures(report: RewardReport, colour: str) -> Iterator[Markup]:
    accuracy = Estimate(report.accuracy, report.low, report.high)
    note = interval(accuracy, colour) + f"95% interval: {span(accuracy)}"
    yield tile(
        "Accuracy", f"{accuracy.value:.0%}", note, "How often the winner scores higher.\nKey: accuracy"
    )
    help = "The accuracy of always picking the longer answer.\nKey: length_baseline"
    yield tile("The longer answer wins", f"{report.length_baseline:.0%}", "what length alone gets", help)
    correlation = "–" if report.length_correlation is None else f"{report.length_correlation:+.2f}"
    help = "Spearman's correlation of a pair's gap in score with its gap in length.\nKey: length_correlation"
    yield tile("Score follows length", correlation, "0 is none, ±1 is length alone", help)
    help = "The mean gap between how sure it is and how often it is right.\nKey: calibration_error"
    yield tile("Calibration error", f"{report.calibration_error:.0%}", "lower is better", help)
