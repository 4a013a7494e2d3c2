"""`python -m lab.runs.launchers.ray_survey FILE` prints each node's resources, and whether it sees FILE."""

import json
import logging
import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_SHOW_UP_SECONDS = 5  # A network disk may cache a folder's listing.


def connect() -> None:
    ray.init(os.environ["RAY_ADDRESS"], logging_level=logging.ERROR, log_to_driver=False)


def _problem(file: str) -> str:
    """It runs on the node, and is sent there by value, so it must use nothing of the lab's."""
    if find_spec("lab") is None:
        return "does not have the lab. Install it in the environment that Ray runs in."
    deadline = time.monotonic() + _SHOW_UP_SECONDS
    while not Path(file).exists():
        if time.monotonic() > deadline:
            return f"does not see the workspace. Mount one disk at {Path(file).parent} on every node."
        time.sleep(0.25)
    return "" if os.access(Path(file).parent, os.W_OK) else "may not write to the workspace."


if __name__ == "__main__":
    connect()
    nodes = [node for node in ray.nodes() if node["Alive"]]
    ask = ray.remote(num_cpus=0)(_problem)
    pinned = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
    problems = ray.get([ask.options(scheduling_strategy=one).remote(sys.argv[1]) for one in pinned])
    found = [
        {
            "name": node["NodeManagerAddress"],
            "cpus": node["Resources"].get("CPU", 0),
            "gpus": node["Resources"].get("GPU", 0),
            "problem": problem,
        }
        for node, problem in zip(nodes, problems, strict=True)
    ]
    print(json.dumps(found))
