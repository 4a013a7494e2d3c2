"""What the Train tab needs beyond `Workspace.train`."""

from collections.abc import Mapping
from typing import Any

from lab.api import pipeline
from lab.api.run import Run
from lab.api.services import Service
from lab.config.parse import stage_config
from lab.data import snapshot
from lab.errors import LabError
from lab.inference.references import ModelLike
from lab.runs import devices, queue
from lab.runs.folder import folder_of
from lab.runs.launchers import cluster
from lab.runs.records import DataSummary
from lab.workflows import submit

_SHARED = ("preset", "seed", "devices", "strategy", "launcher", "num_processes", "cpus_per_worker")


class Training(Service):
    def devices(self) -> list[devices.Device]:
        return devices.available()

    def has_cluster(self) -> bool:
        return cluster.is_configured()

    def plan(self, stage: str, dataset: str, settings: Mapping[str, Any]) -> DataSummary:
        """What a run would train on."""
        return snapshot.take(self._db, dataset, stage_config(stage, settings))[1]

    def from_votes(
        self,
        *,
        dataset: str,
        model: ModelLike,
        name: str | None = None,
        reward_model: ModelLike | None = None,
        **settings: Any,
    ) -> list[Run]:
        """Queue a reward run, and the PPO run that learns from it."""
        active, wanted = queue.active(self._db.root), f"{dataset}-ppo"
        if name is None:  # A second click finds the first one's runs.
            waiting = (run for run in active if run.startswith(wanted) and f"{run[:73]}-reward" in active)
            name = next(waiting, None) or submit.free_name(self._db, wanted)
        reward = f"{name[:73]}-reward"
        if name not in active:
            if folder_of(self._db.root, name):
                raise LabError(f'There is already a run "{name}". Choose another name.')
            reward = submit.free_name(self._db, reward)
        first = {key: settings[key] for key in _SHARED if key in settings}
        first |= {key: settings.pop(key) for key in ("exclude_raters", "scorer_votes") if key in settings}
        steps = [
            {**first, "stage": "reward", "name": reward, "model": reward_model or model},
            {**settings, "stage": "ppo", "name": name, "model": model, "reward": f"reward:{reward}"},
        ]
        return pipeline.chain(self._db, [{**step, "dataset": dataset} for step in steps])
