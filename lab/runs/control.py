"""Starting, stopping, resuming and deleting runs."""

import shutil
import threading
import time

from lab.errors import LabError
from lab.runs import liveness, processes, queue
from lab.runs.folder import RunFolder, every
from lab.runs.records import ACTIVE

_POLL_SECONDS = 0.1


def launch(folder: RunFolder, devices: list[str]) -> None:
    """Put the run in the queue. It then needs nothing from the caller."""
    with folder.locked():
        folder.stop_request.unlink(missing_ok=True)
        phase, supervisor = "Waiting to be started on each machine", None
        if folder.spec().config["num_nodes"] == 1:
            child = processes.spawn(["-m", "lab.runs.supervisor", str(folder.path)], folder.log)
            phase, supervisor = "", liveness.identify(child.pid)
            threading.Thread(target=child.wait, daemon=True).start()  # Leaves no zombie in a long-lived app.
        folder.update(
            status="queued",
            phase=phase,
            queued=time.time(),
            devices=devices,
            supervisor=supervisor,
            trainer=None,
            training=False,
            ended=None,
            error=None,
        )


def stop(folder: RunFolder, *, now: bool = False) -> None:
    """Ask the run to save and stop, or with `now`, end it where it is."""
    state = liveness.state(folder)
    if state.status not in ACTIVE:
        return
    folder.stop_request.write_text("now" if now else "")
    if state.supervisor is None and state.trainer is None:
        folder.end("stopped")
    orphan = None if liveness.find_process(state.supervisor) else liveness.find_process(state.trainer)
    if now and orphan and state.supervisor:
        processes.end(orphan.pid)
        folder.end("stopped")


def wait_for_exit(folder: RunFolder) -> None:
    """Return when the run is over and the processes that the lab started for it are gone."""
    while (state := liveness.state(folder)).status in ACTIVE or liveness.find_process(state.supervisor):
        time.sleep(_POLL_SECONDS)


def resume(folder: RunFolder, devices: list[str]) -> None:
    status = liveness.state(folder).status
    if status == "finished":
        raise LabError(f'"{folder.name}" has finished. To train further, start a run with it as the model.')
    if status in ACTIVE:
        return
    while (
        liveness.find_process(folder.recorded_state().supervisor) and liveness.state(folder).status == status
    ):
        time.sleep(_POLL_SECONDS)
    with queue.lock(folder.root):
        if liveness.state(folder).status not in ACTIVE:
            launch(folder, devices)


def delete(folder: RunFolder) -> None:
    if liveness.state(folder).status in ACTIVE:
        raise LabError(f'"{folder.name}" is still active. Stop it first with: lab stop {folder.name}')
    wait_for_exit(folder)
    with queue.lock(folder.root):
        if children := [other.name for other in every(folder.root) if folder.name in other.spec().parents]:
            raise LabError(f'"{folder.name}" is needed by {", ".join(children)}. Delete those first.')
        # Renamed first, so that nobody lists a run that is half gone.
        shutil.rmtree(folder.path.rename(folder.path.with_name(f".deleted-{time.time_ns()}")))
