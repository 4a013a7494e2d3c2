"""Trains or resumes a run in this process, up to a published model or a checkpoint."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from transformers import TrainerCallback

from lab.config.stages import STAGES
from lab.data import snapshot
from lab.errors import LabError
from lab.runs import callables, checkpoints
from lab.runs.folder import RunFolder
from lab.runs.records import Status
from lab.scoring.scorer import Scorer
from lab.train import strategy
from lab.train.base import LabTrainer
from lab.train.callbacks import CheckpointCallback, NanGuardCallback, SamplesCallback
from lab.train.job import Job
from lab.train.live import LiveCallback
from lab.train.publish import publish
from lab.train.strategy import Ranks


def build(folder: RunFolder, load_scorer: Callable[[Any], Scorer]) -> LabTrainer:
    """The run's trainer, from the `build` in its stage's module."""
    spec = folder.spec()
    config = STAGES[spec.stage](**spec.config)
    ranks = Ranks.of(config, folder.recorded_state().devices)
    data, resuming = snapshot.read(folder, config.rows), checkpoints.latest(folder) is not None
    objects = callables.unpack(callables.packed(folder))
    job = Job(folder, spec, config, data, ranks, objects, load_scorer, resuming)
    stage = import_module("lab.train.ppo.trainer" if spec.stage == "ppo" else f"lab.train.{spec.stage}")
    try:
        trainer = stage.build(job)
    except (ValueError, NotImplementedError) as error:
        raise LabError(f"The run cannot start with this model and these settings: {error}") from error
    strategy.verify(trainer, config, ranks)
    return trainer


def train(folder: RunFolder, load_scorer: Callable[[Any], Scorer]) -> Status:
    trainer = build(folder, load_scorer)
    job = trainer.job
    live, checkpointer = LiveCallback(folder.name, folder.root), CheckpointCallback(job)
    live._managed = True
    user_callbacks = job.callbacks(TrainerCallback)
    samples = [SamplesCallback(trainer, live)] if trainer.engine and job.config.samples else []
    for callback in (live, NanGuardCallback(job), *samples, checkpointer, *user_callbacks):
        trainer.add_callback(callback)

    start = checkpoints.latest(folder)
    strategy.barrier()
    if job.ranks.is_main:
        checkpoints.rewind(folder)
    strategy.barrier()
    trainer.train(resume_from_checkpoint=start and str(checkpoints.path_of(folder, start.step)))

    state = trainer.state
    if state.global_step < state.max_steps and not checkpointer.stalled:
        if live._stopped:
            return "stopped"
        job.note(f"A callback ended the run at step {state.global_step} of {state.max_steps}.")
    best = checkpointer.best_step(state)
    if job.config.early_stopping_patience and best and best != state.global_step:
        state.best_model_checkpoint = str(checkpoints.path_of(folder, best))
        trainer._load_best_model()
        job.note(f"The saved model is the one from step {best}, which did best on validation.")
    publish(trainer)
    if job.ranks.is_main:
        checkpointer.prune(state)
    return "finished"
