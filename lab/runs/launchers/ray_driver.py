"""`python -m lab.runs.launchers.ray_driver RUN_FOLDER` trains a run on Ray, restarting it if need be.

Ray places one actor per rank. Each starts `lab.worker` with the variables that torchrun would set.
"""

import os
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from lab.errors import LabError
from lab.runs import checkpoints, control, failures, processes, queue
from lab.runs.folder import RunFolder
from lab.runs.launchers.cluster import ON_GPUS, request_in_words
from lab.runs.launchers.ray_survey import connect
from lab.runs.records import ACTIVE

_POLL_SECONDS = 0.25
_END_SECONDS = 10
_SENT = ("LAB_", "HF_TOKEN", "HF_HUB_OFFLINE", "WANDB_")
"""The submitter's variables that go to the workers. The rest are each node's own."""


class Host(NamedTuple):
    node: str
    address: str
    port: int
    gpus: list[str]
    sees_run: bool


class Rank:
    """An actor. Its worker is tethered to it, and so ends when the actor, its node or the driver does."""

    def __init__(self, run: str) -> None:
        self._folder = RunFolder(Path(run))
        self._worker: subprocess.Popen[bytes] | None = None

    def host(self) -> tuple[Any, ...]:
        with socket.create_server((address := ray.util.get_node_ip_address(), 0)) as probe:
            port = probe.getsockname()[1]
        node, gpus = ray.get_runtime_context().get_node_id(), list(map(str, ray.get_gpu_ids()))
        return node, address, port, gpus, self._folder.exists()

    def start(self, env: dict[str, str]) -> None:
        command = ["-m", "lab.runs.tether", str(os.getpid()), "-m", "lab.worker", str(self._folder.path)]
        self._worker = processes.spawn(command, self._folder.log, env)

    def exit_code(self) -> int | None:
        return self._worker.poll() if self._worker else None

    def end(self) -> None:
        if self._worker and self._worker.poll() is None:
            processes.end(self._worker.pid)
            self._worker.wait()


def drive(folder: RunFolder) -> None:
    config, cuda = folder.spec().config, folder.recorded_state().devices == [ON_GPUS]
    connect()
    for restart in range(1, config["max_restarts"] + 2):
        if not (loss := _attempt(folder, cuda)) or _is_over(folder) or folder.stop_request.exists():
            return
        if restart > config["max_restarts"]:
            raise LabError(f"It lost a worker, and has had its max_restarts={config['max_restarts']}. {loss}")
        start = checkpoints.latest(folder)
        folder.note(
            f"It lost a worker at step {folder.recorded_state().step}, and restarted from step "
            f"{start.step if start else 0} (restart {restart} of {config['max_restarts']})."
        )
        folder.update(training=False, seconds_left=None)


def rank_variables(hosts: Sequence[Host], *, distributed: bool) -> list[dict[str, str]]:
    """The ranks on a node see all of the run's GPUs there, which NCCL needs for peer-to-peer copies."""
    found = []
    for rank, host in enumerate(hosts):
        local = [other for other in range(len(hosts)) if hosts[other].node == host.node]
        visible = ",".join(gpu for other in local for gpu in hosts[other].gpus)
        env: dict[str, object] = {"RANK": rank, "CUDA_VISIBLE_DEVICES": visible}
        if distributed:
            env |= {"WORLD_SIZE": len(hosts), "LOCAL_RANK": local.index(rank), "LOCAL_WORLD_SIZE": len(local)}
            env |= {"MASTER_ADDR": hosts[0].address, "MASTER_PORT": hosts[0].port}
        found.append({name: str(value) for name, value in env.items()})
    return found


def _attempt(folder: RunFolder, cuda: bool) -> str | None:
    """It gives the cause if a worker was lost. On return, none of its workers is left."""
    config = folder.spec().config
    workers, cpus = config["num_processes"] or 1, config["cpus_per_worker"]
    with ExitStack() as ending:
        group = ray.util.placement_group([{"CPU": cpus, "GPU": int(cuda)}] * workers, "PACK")
        ending.callback(ray.util.remove_placement_group, group)
        ready = group.ready()
        folder.update(phase=f"Waiting for room on the Ray cluster: {request_in_words(workers, cpus, cuda)}")
        while not ray.wait([ready], timeout=_POLL_SECONDS)[0]:
            if _is_over(folder):
                return None
        _leave_queue(folder)
        actor: Any = ray.remote(num_cpus=cpus, num_gpus=int(cuda))(Rank)
        placed = (PlacementGroupSchedulingStrategy(group, index) for index in range(workers))
        ranks = [actor.options(scheduling_strategy=one).remote(str(folder.path)) for one in placed]
        ending.callback(_end, ranks)
        try:
            return _train(folder, ranks, cpus)
        except RayError as error:
            traceback.print_exc()
            return f"Ray lost the worker or its node ({type(error).__name__}). Resume it to carry on."


def _train(folder: RunFolder, ranks: Sequence[Any], cpus: int) -> str | None:
    if not (hosts := _results(folder, [rank.host.remote() for rank in ranks])):
        return None
    hosts = [Host(*host) for host in hosts]
    for host in (host for host in hosts if not host.sees_run):
        raise LabError(
            f"The Ray node {host.address} does not see {folder.path}. Mount it there, then resume."
        )
    sent = {name: value for name, value in os.environ.items() if name.startswith(_SENT)}
    sent["OMP_NUM_THREADS"] = str(cpus)
    own = rank_variables(hosts, distributed=folder.spec().config["strategy"] != "single")
    _results(folder, [rank.start.remote(sent | env) for rank, env in zip(ranks, own, strict=True)])
    # A worker that has recorded the end may still be closing its trackers, so it is waited for.
    while codes := _results(folder, [rank.exit_code.remote() for rank in ranks]):
        if failed := [code for code in codes if code]:
            return failures.of_exit(min(failed))  # A signal before the exits that it caused.
        if None not in codes:
            break
        time.sleep(_POLL_SECONDS)
    return None


def _results(folder: RunFolder, calls: list[Any]) -> list[Any]:
    """Empty if the run is to end at once."""
    while not control.must_end_now(folder, folder.recorded_state()):
        if not ray.wait(calls, num_returns=len(calls), timeout=_POLL_SECONDS)[1]:
            return list(ray.get(calls))
    return []


def _is_over(folder: RunFolder) -> bool:
    state = folder.recorded_state()
    return state.status not in ACTIVE or control.must_end_now(folder, state)


def _leave_queue(folder: RunFolder) -> None:
    with queue.lock(folder.root), folder.locked() as state:
        if state.status == "queued":
            folder.update(status="running", started=time.time(), devices=[])
        folder.update(phase="Starting")
        queue.announce(folder.root)


def _end(ranks: Sequence[Any]) -> None:
    with suppress(RayError):
        ray.wait([rank.end.remote() for rank in ranks], num_returns=len(ranks), timeout=_END_SECONDS)


if __name__ == "__main__":
    run = RunFolder(Path(sys.argv[1]))
    try:
        drive(run)
    except Exception as error:
        traceback.print_exc()
        run.end("failed", failures.of_error(error))
