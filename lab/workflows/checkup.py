"""`python -m lab.workflows.checkup FILE` does the part of `lab doctor` that needs torch.

It adds each result to FILE as soon as it has it, and uses the folder of FILE as a workspace.
"""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from lab import starter
from lab.config.parse import stage_config
from lab.config.stages import STAGES, OnlineConfig
from lab.errors import LabError
from lab.models import loading
from lab.models.precision import Precision
from lab.runs import failures
from lab.runs.folder import RunFolder
from lab.store.database import Database
from lab.train import known_models, memory, session
from lab.train.plan import choose_plan
from lab.train.strategy import Ranks
from lab.workflows import submit

_ROW_TOKENS = 1024
_TOLERANCE = 0.05
_EVERY_STAGE = {"launcher": "manual", "max_steps": 3, "max_length": 128, "samples": 0, "validation_share": 0}
_ONLINE = {"reward": "shorter", "rollout_batch_size": 8, "max_completion_length": 8}
_OWN: dict[str, dict[str, Any]] = {
    "pretrain": {"learning_rate": 2e-3, "vocab_size": 1024, "per_device_train_batch_size": 4},
    "ppo": _ONLINE,
    "grpo": _ONLINE,
}


def results(root: Path) -> Iterator[dict[str, Any]]:
    device = loading.best_device()
    precision = Precision.on(device)
    yield {"device": str(device), "dtype": precision.name, "largest_model": largest_model(device, precision)}
    db = Database(root)
    make_base(db)
    for stage in STAGES:
        yield _check(db, stage, precision)


def largest_model(device: torch.device, precision: Precision) -> str | None:
    """Of the known models, for DPO with its default settings in the memory that is free now."""
    ranks, config = Ranks(0, 1, device, sharded=False), stage_config("dpo", {"max_length": _ROW_TOKENS})
    for name in reversed(known_models.SHAPES):
        work = memory.workload(Path(), known_models.config_of(name), config, ranks, precision, answers=2)
        with suppress(LabError):
            choose_plan(work, memory.room(ranks))
            return name
    return None


def make_base(db: Database) -> None:
    """What the stages start from. An untrained model tells answers apart by little more than rounding."""
    starter.install(db, "stories")
    _train(db, "pretrain", "base", bf16=False, max_steps=60)


def _check(db: Database, stage: str, precision: Precision) -> dict[str, Any]:
    # Most losses start at ln 2 whatever the model computes, so they would show little. Rounding changes
    # what PPO and GRPO sample, and so their gradients.
    metric = "entropy" if issubclass(STAGES[stage], OnlineConfig) else "grad_norm"
    found: dict[str, Any] = {
        "stage": stage,
        "metric": metric,
        "value": None,
        "float32": None,
        "problem": None,
    }
    try:
        exact = _mean(_train(db, stage, f"{stage}-float32", bf16=False), metric)
        value = _mean(_train(db, stage, stage, bf16=True), metric) if precision.bf16 else exact
    except Exception as error:
        return found | {"problem": failures.of_error(error).removesuffix(failures.SEE_LOG)}
    if not math.isclose(value, exact, rel_tol=_TOLERANCE):
        found["problem"] = f"Its {metric} is not float32's. Set LAB_PRECISION=float32 on this machine."
    return found | {"value": value, "float32": exact}


def _train(db: Database, stage: str, name: str, **more: Any) -> RunFolder:
    settings = _EVERY_STAGE | _OWN.get(stage, {}) | more
    if "strength" in STAGES[stage].model_fields:
        settings["strength"] = 1
    model = None if stage == "pretrain" else "base"
    run = submit.submit(db, submit.prepare(db, stage, model, "stories", name, settings))
    run.end(session.train(run))
    for note in run.recorded_state().notes:
        if note.startswith("The fast forward pass is off"):
            raise LabError(note)
    return run


def _mean(run: RunFolder, metric: str) -> float:
    values = [point.values[metric] for point in run.metrics.read() if metric in point.values]
    return sum(values) / len(values)


if __name__ == "__main__":
    file = Path(sys.argv[1])
    with file.open("a", encoding="utf-8", buffering=1) as journal:
        try:
            for result in results(file.parent):
                print(json.dumps(result), file=journal)
        except Exception as error:
            print(json.dumps({"problem": failures.of_error(error)}), file=journal)
