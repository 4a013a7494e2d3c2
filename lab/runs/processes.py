"""Starting the lab's own child processes, and ending them with all that they started."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

_PACKAGE_HOME = str(Path(__file__).parents[2])


def environment(env: Mapping[str, str] | None = None) -> dict[str, str]:
    """For a child that is to import this same lab."""
    found = {**os.environ, "PYTHONUNBUFFERED": "1", "PYTHONSAFEPATH": "1", **(env or {})}
    if not _PACKAGE_HOME.endswith("-packages"):
        paths = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), _PACKAGE_HOME]
        found["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, paths)))
    return found


def spawn(
    arguments: Sequence[str], log: Path, env: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Run this Python with no tie to the caller's terminal. A file, unlike a pipe, never fills up."""
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=environment(env),
            start_new_session=True,
        )


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def end(leader: int, seen: Iterable[psutil.Process] = ()) -> None:
    """Kill a spawned process, its group, and descendants that left the group or lost their parent."""
    others = [*seen, *descendants(leader)]
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
    for process in others:
        with suppress(psutil.Error):
            process.kill()  # psutil refuses if the pid now belongs to another process.
