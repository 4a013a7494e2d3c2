"""What the apps and commands need beyond the public API. It is not public: any release may change it."""

from lab.api.workspace import Workspace


class Service:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._db, self._root = workspace, workspace._db, workspace.path
