"""`python -m lab.workflows.ray_driver RUN_FOLDER` trains a run on Ray, restarting it if need be."""

import os
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from lab.errors import LabError
from lab.runs import checkpoints, control, failures, installed, queue
from lab.runs.folder import RunFolder
from lab.runs.launchers.cluster import request_in_words, workers_on
from lab.runs.launchers.ray_rank import Rank, rank_variables
from lab.runs.launchers.ray_survey import connect
from lab.runs.records import ACTIVE
from lab.scoring import frozen
from lab.scoring.specs import JudgeSpec

_POLL_SECONDS = 0.25
_END_SECONDS = 10
_FALSE_STARTS = 5  # Ray takes a while to notice a dead node, and meanwhile places actors on it.
_SETTINGS = ("LAB_PRECISION", "LAB_ENCODER", "HF_HUB_OFFLINE")


def variables_for(folder: RunFolder) -> dict[str, str]:
    """The submitter's settings, and only the keys that this run needs. The rest are each node's own."""
    spec, names = folder.spec(), list(_SETTINGS)
    if spec.commits or spec.parents:  # A parent's own model may be on the hub.
        names.append("HF_TOKEN")
    if "wandb" in spec.config["report_to"]:
        names += [name for name in os.environ if name.startswith("WANDB_")]
    sent = {name: os.environ[name] for name in names if name in os.environ}
    for reward in frozen.read(folder):
        if isinstance(reward, JudgeSpec) and reward.endpoint and (key := reward.endpoint.key()):
            sent[reward.endpoint.key_variable] = key
    return sent


class Driver:
    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._config = folder, folder.spec().config
        self._workers, self._cpus = self._config["num_processes"] or 1, self._config["cpus_per_worker"]
        self._cuda = self._config["devices"] == ["cuda"]

    def drive(self) -> None:
        """One placement group serves every attempt, or a restart would lose its room to the next run."""
        folder, most = self._folder, self._config["max_restarts"]
        group = ray.util.placement_group(
            [{"CPU": self._cpus, "GPU": int(self._cuda)}] * self._workers, "PACK"
        )
        try:
            for restart in count(1):
                loss = self._attempt(group)
                if folder.model.is_dir():  # It appears last, and only when it is whole.
                    folder.end("finished")
                if not loss or folder.recorded_state().status not in ACTIVE or folder.stop_request.exists():
                    return
                if restart > most:
                    raise LabError(f"It lost a worker, and has had its max_restarts={most}. {loss}")
                start = checkpoints.latest(folder)
                folder.note(
                    f"It lost a worker at step {folder.recorded_state().step}, and restarted from step "
                    f"{start.step if start else 0} (restart {restart} of {most})."
                )
                folder.update(training=False, seconds_left=None)
        finally:
            ray.util.remove_placement_group(group)

    def _attempt(self, group: Any, false_starts: int = _FALSE_STARTS) -> str | None:
        """It gives the cause if a worker was lost."""
        actor: Any = ray.remote(num_cpus=self._cpus, num_gpus=int(self._cuda))(Rank)
        placed = (PlacementGroupSchedulingStrategy(group, index) for index in range(self._workers))
        ranks = [actor.options(scheduling_strategy=one).remote(str(self._folder.path)) for one in placed]
        before = self._folder.recorded_state().attempt
        try:
            return self._watch(ranks) if self._start(ranks) else None
        except RayError as error:
            traceback.print_exc()
            if self._folder.recorded_state().attempt > before or not false_starts:
                return f"Ray lost the worker or its node ({type(error).__name__}). Resume it to carry on."
        finally:
            with suppress(RayError):
                if self._folder.recorded_state().attempt > before:
                    ends = [rank.end.remote() for rank in ranks]
                    ray.wait(ends, num_returns=len(ends), timeout=_END_SECONDS)
                for rank in ranks:
                    ray.kill(rank)
        return self._attempt(group, false_starts - 1)

    def _start(self, ranks: Sequence[Any]) -> bool:
        folder = self._folder
        hosts = self._results([rank.host.remote() for rank in ranks], waiting=True)
        for host in hosts:  # They may have joined, or changed, since the run was queued.
            unseen = "" if host.sees_run else f"does not see {folder.path}. Mount it."
            if problem := unseen or installed.mismatch(host.software):
                raise LabError(f"The Ray node {host.address} {problem} Then resume.")
        if not hosts:
            return False
        with queue.lock(folder.root), folder.locked() as state:
            started = time.time() if state.status == "queued" else state.started
            attempt = state.attempt + 1
            folder.update(status="running", phase="Starting", started=started, devices=[], attempt=attempt)
            queue.announce(folder.root)
        sent = variables_for(folder) | {"OMP_NUM_THREADS": str(self._cpus)}
        own = zip(ranks, rank_variables(hosts, distributed=self._config["strategy"] != "single"), strict=True)
        return bool(self._results([rank.start.remote(sent | env, attempt) for rank, env in own]))

    def _watch(self, ranks: Sequence[Any]) -> str | None:
        """Rank 0 publishes alone, so a rank that has ended well is no longer needed, nor is its node."""
        while ranks and (codes := self._results([rank.exit_code.remote() for rank in ranks])):
            if failed := [code for code in codes if code]:
                return failures.of_exit(min(failed))  # A signal before the exits that it caused.
            ranks = [rank for rank, code in zip(ranks, codes, strict=True) if code is None]
            time.sleep(_POLL_SECONDS)
        return None

    def _results(self, calls: list[Any], *, waiting: bool = False) -> list[Any]:
        """Empty if the run is to end at once."""
        while not control.must_end_now(self._folder, self._folder.recorded_state()):
            if not ray.wait(calls, num_returns=len(calls), timeout=_POLL_SECONDS)[1]:
                return list(ray.get(calls))
            if waiting:
                self._say_what_for()
        return []

    def _say_what_for(self) -> None:
        """A run that no longer fits lets the runs behind it pass."""
        nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
        room = sum(workers_on(n.get("CPU", 0), n.get("GPU", 0), self._cpus, self._cuda) for n in nodes)
        what = "room on" if room >= self._workers else "nodes to join"
        phase = (
            f"Waiting for {what} the Ray cluster: {request_in_words(self._workers, self._cpus, self._cuda)}"
        )
        if (state := self._folder.recorded_state()).phase != phase:
            self._folder.update(phase=phase, devices=state.devices if room >= self._workers else [])
            queue.announce(self._folder.root)


if __name__ == "__main__":
    run = RunFolder(Path(sys.argv[1]))
    try:
        connect()
        Driver(run).drive()
    except Exception as error:
        traceback.print_exc()
        run.end("failed", failures.of_error(error), failures.remedy_of(error))
