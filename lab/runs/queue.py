"""The queue: one run per device, in order. It needs no server, since each run waits for its own turn."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from lab.runs import liveness
from lab.runs.folder import RunFolder, every
from lab.runs.records import ACTIVE, RunState


def lock(root: Path) -> FileLock:
    """Held to add a run, delete one or start one."""
    (root / "runs").mkdir(parents=True, exist_ok=True)
    return FileLock(root / "runs" / ".queue.lock", is_singleton=True)


def active(root: Path) -> dict[str, RunState]:
    states = {}
    for folder in every(root):
        with suppress(FileNotFoundError):  # Deleted since it was listed.
            states[folder.name] = liveness.state(folder)
    return {name: state for name, state in states.items() if state.status in ACTIVE}


def busy_devices(root: Path) -> set[str]:
    return {device for state in active(root).values() for device in state.devices}


def ahead_of(folder: RunFolder) -> str | None:
    """The run that this one must wait for, if any."""
    others = active(folder.root)
    mine = others.pop(folder.name, None)
    if mine is None:
        return None
    if parent := next((name for name in folder.spec().parents if name in others), None):
        return parent
    for name, other in sorted(others.items(), key=lambda item: item[1].queued):
        if not set(other.devices) & set(mine.devices):
            continue
        # A run that is itself waiting for a parent does not hold its place, or the two could deadlock.
        held_up = {*others, folder.name} & set(RunFolder(folder.path.with_name(name)).spec().parents)
        if other.status == "running" or ((other.queued, name) < (mine.queued, folder.name) and not held_up):
            return name
    return None
