"""Copying a workspace while it is in use."""

import os
import shutil
import sqlite3
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lab import drafts
from lab.errors import LabError
from lab.runs import folder as run_folders
from lab.runs.folder import RunFolder
from lab.runs.records import ACTIVE
from lab.store.database import Database
from lab.types import Progress, no_progress

_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Backup:
    path: Path
    runs: int
    size: int
    """In bytes."""


def backup(db: Database, target: str | os.PathLike[str], progress: Progress = no_progress) -> Backup:
    """Make `target` a workspace of its own. It appears only once it is whole."""
    path, root = Path(target).expanduser().resolve(), db.root.resolve()
    if path.is_relative_to(root):
        raise LabError(f"{path} is inside the workspace. Choose a folder outside it.")
    try:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise LabError(f"{path} already exists, and a backup replaces nothing. Choose a new folder.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with drafts.scratch_in(path.parent) as scratch:
            _copy_workspace(db, draft := scratch / "workspace", progress)
            draft.replace(path)
    except (OSError, sqlite3.OperationalError) as error:
        raise LabError(
            f"Cannot write the backup {path}: {getattr(error, 'strerror', None) or error}. Check that the "
            "disk has space and can be written to."
        ) from error
    size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
    return Backup(path, len(run_folders.every(path)), size)


def _copy_workspace(db: Database, target: Path, progress: Progress) -> None:
    target.mkdir()
    progress("Copying the database", 0, 0)
    db.copy_to(target / db.path.name)
    runs = run_folders.every(db.root)
    for done, run in enumerate(runs):
        progress("Copying runs", done, len(runs))
        _copy_run(run, RunFolder(target / "runs" / run.name))
    for entry in _entries(db.root):
        if entry.name != "runs" and not entry.name.startswith(db.path.name):
            _copy(entry, target / entry.name)


def _copy_run(run: RunFolder, copy: RunFolder) -> None:
    """The state first, so that it promises nothing that the copy lacks; the journals last, so that
    they reach at least as far as any checkpoint."""
    copy.path.mkdir(parents=True)
    signals = {run.heartbeat, run.stop_request}
    for phase in range(3):
        for entry in _entries(run.path):
            if entry not in signals and phase == (2 if entry.suffix == ".jsonl" else entry.is_dir()):
                _copy(entry, copy.path / entry.name)
    if not (run.exists() and copy.exists()):  # It was deleted meanwhile.
        shutil.rmtree(copy.path)
        return
    if (state := copy.recorded_state()).status == "damaged":
        return
    # The processes belong to the original, even where the copy is later restored in its place.
    copy.update(trainer=None, supervisor=None)
    if state.status in ACTIVE:
        copy.note(f"This is a copy, taken while the run was {state.status}.")
        copy.end("stopped")


def _copy(source: Path, target: Path) -> None:
    """A folder is copied again if it changed meanwhile, as when a checkpoint replaces an older one."""
    if not source.is_dir():
        with suppress(FileNotFoundError):
            if source.is_file():
                shutil.copy2(source, target)
        return
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        before = _listing(source)
        with suppress(FileNotFoundError):
            target.mkdir(exist_ok=True)
            copied = _listing(target)
            for name in copied.keys() - before.keys():
                (target / name).unlink()
            for name in (name for name in before if copied.get(name) != before[name]):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source / name, target / name)
            if _listing(source) == before:
                _drop_empty_folders(target)
                return
        time.sleep(0.1)
    raise LabError(f"{source} changes faster than it can be copied. Stop its run, or raise save_steps.")


def _entries(folder: Path) -> list[Path]:
    """What the folder holds, less locks and temporary files, whose names start with a dot."""
    with suppress(FileNotFoundError):
        return [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
    return []


def _listing(folder: Path) -> dict[Path, tuple[int, int]]:
    """The size and time of every file under the folder."""
    listing = {}
    for entry in _entries(folder):
        with suppress(FileNotFoundError):
            if entry.is_dir():
                listing.update({entry.name / name: stamp for name, stamp in _listing(entry).items()})
            elif entry.is_file():
                status = entry.stat()
                listing[Path(entry.name)] = (status.st_size, status.st_mtime_ns)
    return listing


def _drop_empty_folders(folder: Path) -> None:
    for inner, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):
            Path(inner).rmdir()
