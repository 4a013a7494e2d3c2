"""What has been read of each run. All browsers share it, so a run's files are read once."""

import streamlit as st

from dashboard_views.gate import workspace
from lab.analysis.curves.figures import PALETTE, PlottedRun, run_colours
from lab.analysis.curves.series import History
from lab.analysis.curves.series_texts import Texts, extremes
from lab.runs import liveness
from lab.runs.folder import RunFolder


class Followed:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.spec = folder.spec()
        self.samples = Texts(folder.samples)
        self.rollouts = Texts(folder.rollouts, keep=extremes)
        self._history = History(folder.metrics)

    def source(self, colours: dict[str, str]) -> PlottedRun:
        colour = colours.get(self.spec.name, PALETTE[0])
        return PlottedRun(self.spec.name, self.spec.stage, colour, self._history.refresh())

    def signs(self) -> object:
        """Differs whenever the run's page would."""
        folder = self.folder
        try:
            return (
                liveness.state(folder),
                folder.metrics.size(),
                folder.samples.size(),
                folder.rollouts.size(),
            )
        except FileNotFoundError:
            return None


def follow(folder: RunFolder) -> Followed:
    # A deleted run's name can be used again, and the new run must not inherit its curves.
    return _followed(folder, str(folder.path), folder.spec().created)


def colours() -> dict[str, str]:
    return run_colours(workspace().path)


@st.cache_resource(max_entries=64, show_spinner=False)
def _followed(_folder: RunFolder, path: str, created: float) -> Followed:
    return Followed(_folder)
