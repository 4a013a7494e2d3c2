"""Storing runs in the current format: those of a workspace that is opened, or the one given to a worker."""

import json
from contextlib import suppress
from pathlib import Path

from lab.errors import LabError
from lab.runs import formats, liveness
from lab.runs.folder import RunFolder, every, write_bytes, write_json
from lab.runs.records import ACTIVE


def migrate_runs(root: Path) -> None:
    """An active run is left until it ends, since the release that is training it cannot read a new format."""
    for folder in every(root):
        with suppress(OSError):  # A disk that is full or read-only can still be read.
            if _is_outdated(folder) and liveness.state(folder).status not in ACTIVE:
                migrate_run(folder)


def migrate_run(folder: RunFolder) -> None:
    """run.json goes last, so a migration that is killed is done again from the start."""
    if not _is_outdated(folder):
        return
    with folder.locked():
        spec = json.loads(folder.spec_file.read_bytes())
        for name, content in formats.migrate(spec, folder.path).items():
            (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
            write_bytes(folder.path / name, content)
        write_json(folder.spec_file, spec)


def _is_outdated(folder: RunFolder) -> bool:
    """A damaged run is left as it is, and one from a later release is refused."""
    try:
        ahead = formats.format_of(json.loads(folder.spec_file.read_bytes())) - formats.CURRENT
    except (ValueError, TypeError, AttributeError):
        return False
    if ahead > 0:
        raise LabError(f"{folder.path} was written by a newer RLHF Lab. Upgrade the lab to open it.")
    return ahead < 0 and folder.spec().stage != "unknown"
