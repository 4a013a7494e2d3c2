"""One sitting of a run, from its folder to a published model or a checkpoint."""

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
from lab.train.callbacks import CheckpointCallback, NanGuardCallback, Samples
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
    live, keeper = LiveCallback(folder.name, folder.root), CheckpointCallback(job)
    live._managed = True
    own = [
        found for found in map(job.callables.get, job.config.callbacks) if isinstance(found, TrainerCallback)
    ]
    samples = [Samples(trainer, live)] if trainer.writer and job.config.samples else []
    for callback in (live, NanGuardCallback(job), *samples, keeper, *own):
        trainer.add_callback(callback)

    start = checkpoints.latest(folder)
    strategy.gather(None)
    if job.ranks.leader:
        checkpoints.rewind(folder)
    strategy.gather(None)
    trainer.train(resume_from_checkpoint=start and str(checkpoints.path_of(folder, start.step)))

    state = trainer.state
    if state.global_step < state.max_steps and not keeper.stalled:
        if live._stopped:
            return "stopped"
        job.note(f"A callback ended the run at step {state.global_step} of {state.max_steps}.")
    if job.config.early_stopping_patience and (best := keeper.best_step(state)) and best != state.global_step:
        state.best_model_checkpoint = str(checkpoints.path_of(folder, best))
        trainer._load_best_model()
        job.note(f"The saved model is the one from step {best}, which did best on validation.")
    publish(trainer)
    if job.ranks.leader:
        keeper.prune(state)
    return "finished"
