"""`python -m lab.runs.launchers.ray_survey FILE` writes to FILE what each node has, and if it sees FILE."""

import json
import logging
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import ray
from ray.exceptions import NodeDiedError, TaskUnschedulableError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_SHOW_UP_SECONDS = 5  # A network disk may cache a folder's listing.


def connect() -> None:
    ray.init(os.environ["RAY_ADDRESS"], logging_level=logging.ERROR, log_to_driver=False)


def _look(file: str) -> dict[str, object]:
    """It runs on the node, and is sent there by value, since the node may have no lab or another one."""
    found = {"scaled": "RAY_CLOUD_INSTANCE_ID" in os.environ}  # `ray up` and KubeRay set it.
    try:
        from lab.runs import devices, installed
    except ImportError:
        return {**found, "problem": "does not have this lab. Install it in the environment that Ray runs in."}
    gpu_gb = min((device.memory_gb for device in devices.available() if device.uuid), default=0)
    return {**found, "problem": _problem(file), "software": installed.software(), "gpu_gb": gpu_gb}


def _problem(file: str) -> str:
    deadline = time.monotonic() + _SHOW_UP_SECONDS
    while not Path(file).exists():
        if time.monotonic() > deadline:
            return f"does not see the workspace. Mount one disk at {Path(file).parent} on every node."
        time.sleep(0.25)
    return "" if os.access(Path(file).parent, os.W_OK) else "may not write to the workspace."


if __name__ == "__main__":
    connect()
    nodes = [node for node in ray.nodes() if node["Alive"]]
    ask = ray.remote(num_cpus=0)(_look)
    pinned = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
    looks = [ask.options(scheduling_strategy=one).remote(sys.argv[1]) for one in pinned]
    found = []
    for node, look in zip(nodes, looks, strict=True):
        has = {"cpus": node["Resources"].get("CPU", 0), "gpus": node["Resources"].get("GPU", 0)}
        with suppress(NodeDiedError, TaskUnschedulableError):  # An autoscaler removes nodes at any time.
            found.append({"name": node["NodeManagerAddress"], **has, **ray.get(look)})
    Path(sys.argv[1]).write_text(json.dumps(found), encoding="utf-8")  # Ray prints its warnings to stdout.
