"""Verdicts and reward reports, as the dashboard shows them."""

from lab.analysis import report
from lab.analysis.verdicts.result import Result, result_of
from lab.analysis.verdicts.reward_report import RewardReport
from lab.api.workspace import Workspace
from lab.store import arena, comparisons
from lab.store.comparisons import Setup
from lab.workflows import evaluate

__all__ = ["Results", "Setup"]


class Results:
    def __init__(self, workspace: Workspace) -> None:
        self._db = workspace._db

    def comparisons(self, *, arenas: bool) -> list[Setup]:
        """Newest first."""
        return [setup for setup in comparisons.every(self._db) if arenas or setup.scorer]

    def fingerprint(self, setup: Setup) -> int:
        """Cheaper than the result, and different whenever that would be."""
        votes = (comparisons.scorer_outcomes if setup.scorer else arena.tickets)(self._db, setup.id)
        return hash((repr(setup), *votes))

    def result(self, setup: Setup) -> Result:
        return result_of(self._db, setup)

    def report_html(self, result: Result) -> str:
        return report.page(result, self._db.root)

    def reward_reports(self) -> list[RewardReport]:
        return evaluate.reports(self._db)
