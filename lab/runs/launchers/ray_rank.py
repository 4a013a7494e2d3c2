"""One rank of a run on Ray: an actor that starts `lab.worker` with the variables that torchrun would set."""

import os
import socket
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import ray

from lab.runs import installed, processes
from lab.runs.folder import RunFolder

_FENCE_SECONDS = 0.5


class Host(NamedTuple):
    node: str
    address: str
    port: int
    gpus: list[str]
    sees_run: bool
    software: Mapping[str, str] = {}
    """Empty from a node whose lab is too old to say."""


class Rank:
    """Its worker is tethered to it, and so ends when the actor, its node or the driver does."""

    def __init__(self, run: str) -> None:
        self._folder = RunFolder(Path(run))
        self._worker: subprocess.Popen[bytes] | None = None

    def host(self) -> Host:
        with socket.create_server((address := ray.util.get_node_ip_address(), 0)) as probe:
            port = probe.getsockname()[1]
        node, gpus = ray.get_runtime_context().get_node_id(), list(map(str, ray.get_gpu_ids()))
        return Host(node, address, port, gpus, self._folder.exists(), installed.software())

    def start(self, env: dict[str, str], attempt: int) -> None:
        command = ["-m", "lab.runs.tether", str(os.getpid()), "-m", "lab.worker", str(self._folder.path)]
        self._worker = processes.spawn(command, self._folder.log, env)
        threading.Thread(target=self._fence, args=(attempt,), daemon=True).start()

    def exit_code(self) -> int | None:
        return self._worker.poll() if self._worker else None

    def end(self) -> None:
        if self._worker and self._worker.poll() is None:
            processes.end(self._worker.pid)
            self._worker.wait()

    def _fence(self, attempt: int) -> None:
        """A node that has lost the head may still have the disk, and must not write beside its successor."""
        while self.exit_code() is None:
            with suppress(OSError):
                if self._folder.recorded_state().attempt > attempt:
                    self.end()
            time.sleep(_FENCE_SECONDS)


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
