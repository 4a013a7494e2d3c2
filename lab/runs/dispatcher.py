"""One small process holds the waiting runs, starts each in its turn, and ends with the last.

A run inherits its submitter's environment, which may hold keys and so is never written down. Runs
submitted from different environments therefore have a dispatcher each.
"""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from lab.runs import failures, liveness, processes, queue
from lab.runs.folder import RunFolder, write_json
from lab.runs.launchers import launcher_of
from lab.runs.records import Process, RunState
from lab.types import digest

_POLL_SECONDS = 0.25
_HEARTBEAT_SECONDS = 30
_RESERVE_BYTES = 1 << 16
_SET_BY_THE_SHELL = {"_", "OLDPWD", "SHLVL"}


def ensure(root: Path) -> Process:
    """The dispatcher for this environment, started if need be. Call it with the queue's lock held."""
    environment = {name: value for name, value in os.environ.items() if name not in _SET_BY_THE_SHELL}
    key = digest(str(root.resolve()), sys.executable, str(Path.cwd()), environment)[:12]
    record = root / "runs" / f".dispatcher-{key}"
    with suppress(FileNotFoundError, ValueError):
        if liveness.find_process(known := Process(**json.loads(record.read_bytes()))):
            return known
    started = _spawn("lab.runs.dispatcher", record, root / "runs" / ".dispatcher.log")
    write_json(record, asdict(started))
    return started


def dispatch(record: Path) -> None:
    root = record.parent.parent
    while record.parent.exists():
        with queue.lock(root):
            announcement, blockers = queue.announcement(root), _start_those_due(root)
            if not blockers:
                record.unlink(missing_ok=True)
                return
        # Reading every run is costly, so until something changes, only those in the way are watched.
        deadline = time.monotonic() + _HEARTBEAT_SECONDS
        with suppress(FileNotFoundError):
            while time.monotonic() < deadline and queue.announcement(root) == announcement:
                if any(
                    liveness.state(RunFolder(root / "runs" / name)).status != status
                    for name, status in blockers.items()
                ):
                    break
                time.sleep(_POLL_SECONDS)


def _start_those_due(root: Path) -> dict[str, str]:
    """It gives the runs that the rest wait for, each with its status."""
    states, me = queue.active(root), liveness.identify()
    blockers: dict[str, str] = {}
    folders = {name: RunFolder(root / "runs" / name) for name in states}
    parents = {name: folder.spec().parents for name, folder in folders.items()}
    for name, state in sorted(states.items(), key=lambda item: item[1].queued):
        holder = state.supervisor and (state.supervisor.host, state.supervisor.pid)
        if state.status != "queued" or holder != (me.host, me.pid):
            continue
        try:
            if stopped := queue.stopped_parents(folders[name]):
                needed = f"{stopped[0].name}, which was stopped"
                folders[name].note(f"It stopped because it needs {needed}. Resuming it resumes both.")
                folders[name].update(status="stopped", phase="", ended=time.time(), supervisor=None)
                del states[name]
            elif ahead := queue.ahead_of(name, states, parents):
                blockers[ahead] = states[ahead].status
                _keep_waiting(folders[name], state, ahead)
            else:
                states[name] = _start(folders[name])
        except OSError as error:
            with suppress(OSError):
                folders[name].update(
                    status="failed",
                    error=failures.of_error(error),
                    remedy=failures.remedy_of(error),
                    supervisor=None,
                )
    return blockers


def _keep_waiting(folder: RunFolder, state: RunState, ahead: str) -> None:
    with suppress(OSError):  # A full disk may have room again by this run's turn.
        folder.heartbeat.touch()
        if state.phase != (phase := f"Waiting for {ahead}"):
            folder.update(phase=phase)


def _start(folder: RunFolder) -> RunState:
    status = "queued" if launcher_of(folder.spec().config).has_scheduler else "running"
    with folder.locked():
        folder.reserve.write_bytes(os.urandom(_RESERVE_BYTES))
        folder.heartbeat.touch()
        supervisor = _spawn("lab.runs.supervisor", folder.path, folder.log)
        return folder.update(status=status, phase="Starting", started=time.time(), supervisor=supervisor)


def _spawn(module: str, argument: Path, log: Path) -> Process:
    child = processes.spawn(["-m", module, str(argument)], log)
    started = liveness.identify(child.pid)
    threading.Thread(target=child.wait, daemon=True).start()  # Leaves no zombie in a long-lived process.
    return started


if __name__ == "__main__":
    dispatch(Path(sys.argv[1]))
