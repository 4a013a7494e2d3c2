"""The small process behind each run: it starts the trainer, and records how that ended."""

import sys
import time
from pathlib import Path
from subprocess import Popen, TimeoutExpired

import psutil

from lab.runs import devices, failures, liveness, processes
from lab.runs.folder import RunFolder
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
    config, wanted = folder.spec().config, folder.recorded_state().devices
    uuids = {device.name: device.uuid for device in devices.available()}
    env = {"CUDA_VISIBLE_DEVICES": ",".join(filter(None, map(uuids.get, wanted)))}
    command = ["-m", "lab.worker", str(folder.path)]
    if config["strategy"] != "single":
        count = config["num_processes"] or len(wanted)
        rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        command = ["-m", "torch.distributed.run", f"--nproc-per-node={count}", *rendezvous, *command]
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
        # Until it trains there is nothing to save, so there is no reason to keep the user waiting.
        impatient = folder.stop_request.exists() and (not state.training or folder.stop_request.read_text())
        if impatient or time.monotonic() - last_active > _EXIT_SECONDS:
            break
    processes.end(trainer.pid, seen)
    trainer.wait()


if __name__ == "__main__":
    supervise(RunFolder(Path(sys.argv[1])))
