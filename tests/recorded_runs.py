"""Run folders written directly, for tests of what reads them."""

import time

from lab.runs import liveness
from lab.runs.folder import RunFolder
from lab.runs.records import Point, RunSpec, RunState


def make_run(root, name, stage="dpo", status="finished", **spec):
    """A run with no steps. One that is "running" belongs to this process, so it counts as alive."""
    folder = RunFolder(root / "runs" / name)
    now = time.time()
    spec = {"model": "some/model", "dataset": None, "config": {}, "created": now, **spec}
    trainer = liveness.identify() if status == "running" else None
    folder.initialise(RunSpec(name, stage, **spec), RunState(status, total_steps=100, trainer=trainer))
    return folder


def log(folder, values_by_step):
    """Steps are 6 seconds apart."""
    folder.metrics.append(Point(step, 1000 + 6 * step, values) for step, values in values_by_step.items())
    folder.update(step=max(values_by_step))


def log_losses(folder, steps, scale=1):
    log(folder, {step: {"loss": scale / step, "rewards/margins": step / 10} for step in steps})
