"""Migrating a workspace's runs when it is opened."""

from contextlib import suppress
from pathlib import Path

from lab.runs import formats, liveness
from lab.runs.folder import every
from lab.runs.records import ACTIVE


def migrate_runs(root: Path) -> None:
    """An active run is left until it ends, since the release that is training it cannot read a new format."""
    for folder in every(root):
        with suppress(OSError):  # A disk that is full or read-only can still be read.
            if folder.format() != formats.CURRENT and liveness.state(folder).status not in ACTIVE:
                folder.migrate()
