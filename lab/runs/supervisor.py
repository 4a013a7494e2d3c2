"""The small process behind each run: it starts the trainer, and records how that ended."""

import sys
import time
from contextlib import suppress
from pathlib import Path
from subprocess import Popen, TimeoutExpired

import psutil

from lab.runs import control, failures, liveness, processes
from lab.runs.folder import RunFolder
from lab.runs.launchers import launcher_of
from lab.runs.records import ACTIVE

_POLL_SECONDS = 0.5
_EXIT_SECONDS = 30


def supervise(folder: RunFolder) -> None:
    liveness.start_heartbeat(folder)
    trainer = _start_trainer(folder)
    _watch(folder, trainer)
    if folder.stop_request.exists():
        folder.end("stopped")
    else:
        folder.end("failed", failures.of_exit(trainer.returncode))


def _start_trainer(folder: RunFolder) -> Popen[bytes]:
    command, env = launcher_of(folder.spec().config).command(folder)
    with folder.locked():
        trainer = processes.spawn(command, folder.log, env)
        folder.update(trainer=liveness.identify(trainer.pid))
    return trainer


def _watch(folder: RunFolder, trainer: Popen[bytes]) -> None:
    seen: set[psutil.Process] = set()
    last_active = time.monotonic()
    while True:
        try:
            trainer.wait(_POLL_SECONDS)
            break
        except TimeoutExpired:
            seen.update(processes.descendants(trainer.pid))
        state = folder.recorded_state()
        if state.status in ACTIVE:
            last_active = time.monotonic()
        if control.must_end_now(folder, state) or time.monotonic() - last_active > _EXIT_SECONDS:
            with suppress(TimeoutExpired):
                trainer.wait(launcher_of(folder.spec().config).grace_seconds)
            break
    processes.end(trainer.pid, seen)
    trainer.wait()


if __name__ == "__main__":
    supervise(RunFolder(Path(sys.argv[1])))
