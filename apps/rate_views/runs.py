"""The Train tab's list of runs: follow, stop and resume."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import gradio as gr

from lab import Run, Workspace
from lab.analysis.curves import labels
from lab.runs import control, liveness
from lab.runs.records import ACTIVE, RunState
from rate_views.calls import dashboard_url
from rate_views.widgets import explained, on, panel, parts

_SHOWN = 6
_FIGURES = 2
# The page asks only while the list is on screen.
_SCRIPT = """
setInterval(() => element.offsetParent && !document.hidden && trigger('tick'), 1500);
element.onclick = ({ target }) => target.dataset.act && trigger('submit', { ...target.dataset });
"""


@dataclass(frozen=True)
class RunCard:
    name: str
    about: str
    state: RunState
    figures: dict[str, tuple[str, str]]
    """For each leading metric, its title and latest value."""
    active: bool
    stopping: bool
    resumable: bool
    comparable: bool
    scores: bool


class RunsPanel:
    def __init__(self, workspace: Workspace, tab: gr.Tab) -> None:
        self._workspace = workspace
        self._list = panel(js_on_load=_SCRIPT)
        problem = panel()
        on([tab.select, self._list.tick], self.list_runs, None, self._list)
        self.refresh_after(on(self._list.submit, explained(self.control_run), None, problem))

    def refresh_after(self, event: Any) -> None:
        event.then(self.list_runs, None, self._list, show_progress="hidden")

    def list_runs(self) -> str:
        cards = []
        for run in self._workspace.runs():
            with suppress(FileNotFoundError):  # Deleted since it was listed.
                cards.append(_card(run))
        shown = [card for place, card in enumerate(cards) if card.active or place < _SHOWN]
        return str(parts.run_cards(shown, dashboard_url(), len(cards) - len(shown)))

    def control_run(self, clicked: gr.EventData) -> str:
        run = self._workspace.run(str(clicked.run))
        if clicked.act == "resume":
            run.resume()
        else:
            control.stop(run._folder, now=clicked.act == "end")  # Unlike `run.stop`, this does not wait.
        return ""


def _card(run: Run) -> RunCard:
    spec, state = run._folder.spec(), liveness.state(run._folder)
    active, ours = state.status in ACTIVE, spec.stage != "custom"
    start = f" from {PurePath(spec.model).name}" if spec.model else ""
    logged = {name: value for name, value in state.summary.items() if isinstance(value, int | float)}
    leading = labels.headline_metrics(spec.stage, logged)[:_FIGURES]
    return RunCard(
        run.name,
        about=f"{labels.stage_title(spec.stage)}{start} on {spec.dataset}" if ours else "Your own trainer",
        state=state,
        figures={name: (labels.label(name).title, labels.show_value(name, logged[name])) for name in leading},
        active=active,
        stopping=active and run._folder.stop_request.exists(),
        resumable=ours and state.status in ("stopped", "failed"),
        comparable=ours and state.status == "finished",
        scores=spec.stage == "reward",
    )
