"""What a dataset's votes reward."""

from typing import TYPE_CHECKING

from lab.api.workspace import Workspace
from lab.load import load_taste

if TYPE_CHECKING:
    from lab.analysis.taste.report import Taste


class Tastes:
    def __init__(self, workspace: Workspace) -> None:
        self._db = workspace._db

    def of(self, dataset: str) -> "Taste":
        return load_taste(self._db, dataset)
