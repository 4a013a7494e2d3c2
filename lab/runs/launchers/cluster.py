"""Runs on the Ray cluster in RAY_ADDRESS. The lab only connects to it, and only from child processes."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from lab.errors import LabError
from lab.runs import devices, installed, processes
from lab.runs.folder import RunFolder
from lab.runs.launchers.base import Command, Launcher, check_hardware

if TYPE_CHECKING:
    from lab.config.stages import RunConfig

ON_CPUS, ON_GPUS = "ray:cpu", "ray:cuda"
"""A run holds one of these until Ray has found it room, so runs ask in the order that they were queued."""
_ENV = {"RAY_USAGE_STATS_ENABLED": "0"}
_CONNECT_SECONDS = 10
_SURVEY_SECONDS = 120
_REMEMBER_SECONDS = 20  # So that a sweep surveys once.
_START_ONE = "The lab starts no cluster of its own: see docs/gpus.md."


@dataclass(frozen=True)
class Node:
    name: str
    cpus: float
    gpus: float
    problem: str
    """Why it cannot train this workspace's runs, or nothing."""
    software: dict[str, str] = field(default_factory=dict)
    gpu_gb: float = 0
    """The memory of its smallest GPU."""
    scaled: bool = False
    """Whether an autoscaler runs it. Ray 2.61's does not report which kinds of node it could add."""


class RayLauncher(Launcher):
    has_scheduler = restarts = True
    grace_seconds = 30

    def place(self, root: Path, config: "RunConfig") -> list[str]:
        if find_spec("ray") is None:
            raise LabError("launcher=ray needs the lab's ray extra. Install it with: pip install ray")
        if config.devices not in ([], ["cpu"], ["cuda"]):
            raise LabError("Ray chooses the devices. Give devices=cpu or devices=cuda, and num_processes.")
        nodes = _survey(root)
        can_grow = any(node.scaled for node in nodes)
        cuda = config.devices == ["cuda"] if config.devices else can_grow or any(node.gpus for node in nodes)
        check_hardware(config, cuda=cuda)
        workers, cpus = config.num_processes or 1, config.cpus_per_worker
        room = [workers_on(node.cpus, node.gpus, cpus, cuda) for node in nodes]
        if sum(room) < workers and not can_grow:
            has = ", ".join(f"{node.cpus:g} CPUs and {node.gpus:g} GPUs" for node in nodes)
            raise LabError(
                f"The Ray cluster can never give {request_in_words(workers, cpus, cuda)}. "
                f"Its nodes have {has}. Lower num_processes or cpus_per_worker, or add nodes."
            )
        for node, fits in zip(nodes, room, strict=True):
            if fits and (problem := node.problem or installed.mismatch(node.software)):
                raise LabError(f"The Ray node {node.name} {problem}")
        return [ON_GPUS if cuda else ON_CPUS]

    def settled(self, config: "RunConfig", placed: list[str]) -> "RunConfig":
        """A run that began on GPUs must not resume on CPUs because the GPUs have gone."""
        return config.model_copy(update={"devices": ["cuda" if placed == [ON_GPUS] else "cpu"]})

    def default_model(self, root: Path) -> str:
        """Ray may give a worker any of the GPUs, so the smallest decides."""
        return devices.model_for(min((node.gpu_gb for node in _survey(root) if node.gpu_gb), default=None))

    def command(self, folder: RunFolder) -> Command:
        driver = ["-m", "lab.workflows.ray_driver", os.path.realpath(folder.path)]
        return Command(["-m", "lab.runs.tether", str(os.getpid()), *driver], _ENV)


def workers_on(node_cpus: float, node_gpus: float, cpus: int, cuda: bool) -> int:
    return int(min(node_cpus // cpus, node_gpus) if cuda else node_cpus // cpus)


def is_configured() -> bool:
    return bool(os.environ.get("RAY_ADDRESS"))


def request_in_words(workers: int, cpus: int, cuda: bool) -> str:
    each = f"{'1 GPU and ' * cuda}{cpus} CPU{'s' * (cpus > 1)}"
    return f"1 worker with {each}" if workers == 1 else f"{workers} workers with {each} each"


def _survey(root: Path) -> list[Node]:
    return _nodes(_reachable_address(), root.resolve(), int(time.time() // _REMEMBER_SECONDS))


def _reachable_address() -> str:
    """Ray itself would retry for minutes, and for some addresses start a cluster."""
    address = os.environ.get("RAY_ADDRESS", "")
    host, _, port = address.rpartition(":")
    if address == "auto":
        return address
    if not (host and port.isdigit() and int(port) < 2**16) or "/" in host:
        raise LabError(f"launcher=ray needs RAY_ADDRESS set to the head node's HOST:PORT. {_START_ONE}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise LabError(f"Cannot reach the Ray cluster in RAY_ADDRESS: {error}. {_START_ONE}") from error
    return address


@lru_cache(maxsize=1)
def _nodes(address: str, root: Path, period: int) -> list[Node]:
    """Each is asked to find a new file in the workspace."""
    token = root / f".shared-{secrets.token_hex(8)}"
    try:
        token.touch()
        survey = subprocess.run(
            [sys.executable, "-m", "lab.runs.launchers.ray_survey", str(token)],
            env=processes.environment(_ENV),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_SURVEY_SECONDS,
        )
        found = token.read_bytes()
    except subprocess.TimeoutExpired:
        raise LabError(
            f"The Ray cluster did not answer in {_SURVEY_SECONDS} seconds. Check RAY_ADDRESS, and that this "
            "machine is one of its nodes."
        ) from None
    finally:
        token.unlink(missing_ok=True)
    if survey.returncode:
        said = (survey.stderr.strip().splitlines() or ["It gave no reason."])[-1]
        raise LabError(f"Cannot use the Ray cluster, of which this machine must be a node. Ray says: {said}")
    return [Node(**node) for node in json.loads(found)]
