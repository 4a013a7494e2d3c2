"""The queue: one run per device, in order. It needs no server: see `dispatcher`."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from lab.runs import liveness
from lab.runs.folder import RunFolder, every, folder_of
from lab.runs.records import ACTIVE, RunState

_CHANGED = ".queue.changed"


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


def stopped_parents(folder: RunFolder) -> list[RunFolder]:
    parents = filter(None, (folder_of(folder.root, name) for name in folder.spec().parents))
    return [parent for parent in parents if liveness.state(parent).status == "stopped"]


def announce(root: Path) -> None:
    """Have the dispatchers look at the queue again."""
    with suppress(OSError):  # They also look now and then unasked.
        (root / "runs" / _CHANGED).write_text(secrets.token_hex())


def announcement(root: Path) -> str:
    with suppress(FileNotFoundError):
        return (root / "runs" / _CHANGED).read_text()
    return ""


def ahead_of(name: str, states: Mapping[str, RunState], parents: Mapping[str, Sequence[str]]) -> str | None:
    """The run that this one must wait for, if any, given each active run's state and parents."""
    mine = states[name]
    if parent := next((parent for parent in parents[name] if parent in states), None):
        return parent
    for rival, other in sorted(
        states.items(), key=lambda item: (item[1].status != "running", item[1].queued)
    ):
        if rival == name or not set(other.devices) & set(mine.devices):
            continue
        # A run that is itself waiting for a parent does not hold its place, or the two could deadlock.
        held_up = any(parent in states for parent in parents[rival])
        if other.status == "running" or ((other.queued, rival) < (mine.queued, name) and not held_up):
            return rival
    return None
