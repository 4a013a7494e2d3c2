"""Whether a run that says it is active still is."""

import shutil
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import psutil

from lab.errors import Remedy
from lab.runs.folder import RunFolder
from lab.runs.records import ACTIVE, Process, RunState

_HEARTBEAT_SECONDS = 2
# Generous, because a network disk caches file times and clocks differ between hosts.
_TIMEOUT_SECONDS = 90
_LAUNCH_SECONDS = 10
_FULL_BYTES = 1 << 16


def identify(pid: int | None = None) -> Process:
    process = psutil.Process(pid)
    return Process(socket.gethostname(), process.pid, _start_time(process))


def find_process(process: Process | None) -> psutil.Process | None:
    """The live process, if it is on this host."""
    if process is None or process.host != socket.gethostname():
        return None
    with suppress(psutil.Error):
        found = psutil.Process(process.pid)
        if abs(_start_time(found) - process.started) < 0.5 and found.status() != psutil.STATUS_ZOMBIE:
            return found
    return None


def state(folder: RunFolder) -> RunState:
    """The run's state, as failed if it claims to be active and nothing of it is left."""
    for _ in range(2):  # It may have ended properly between the first read and the check.
        recorded = folder.recorded_state()
        if not _abandoned(folder, recorded):
            return recorded
    full = shutil.disk_usage(folder.path).free < _FULL_BYTES
    error = (
        "The disk is full. Free some space." if full else "The process was killed, or its machine restarted."
    )
    remedy = None if folder.spec().stage == "custom" else Remedy("Carry on", "resume", folder.name)
    return replace(recorded, status="failed", phase="", seconds_left=None, error=error, remedy=remedy)


def start_heartbeat(folder: RunFolder, training: Callable[[], bool] = lambda: True) -> Callable[[], None]:
    """Show other hosts that this process lives, until it exits or the returned function is called.

    If `training` turns false before that, the run is recorded as failed.
    """
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):
                if not training() and not done.is_set():
                    folder.end("failed", "The trainer was interrupted or raised an error. See where it ran.")
                    return
                folder.heartbeat.touch()

    folder.heartbeat.touch()
    threading.Thread(target=beat, daemon=True).start()
    return done.set


def _abandoned(folder: RunFolder, recorded: RunState) -> bool:
    processes = [process for process in (recorded.supervisor, recorded.trainer) if process]
    if recorded.status not in ACTIVE:
        return False
    if not processes:  # It is waiting to be started by hand, unless it was written and never launched.
        return not recorded.queued and time.time() - folder.spec().created > _LAUNCH_SECONDS
    if all(process.host == socket.gethostname() for process in processes):
        return not any(map(find_process, processes))
    heard = folder.heartbeat.stat().st_mtime if folder.heartbeat.exists() else 0
    return time.time() - heard > _TIMEOUT_SECONDS


def _start_time(process: psutil.Process) -> float:
    # On Linux the start time is derived from the boot time, which moves whenever the clock is set.
    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)
