"""Takes a dataset's round as far as it can go. Each step is stored, so the next call carries on."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from filelock import FileLock, Timeout

from lab import kept
from lab.analysis.rounds import history
from lab.analysis.rounds.history import TrainedRound
from lab.config.round import DEFAULT_VOTES, RoundSettings
from lab.config.stages import STAGES
from lab.errors import LabError, Remedy
from lab.load import load_scorer
from lab.progress import stopping_when
from lab.runs import control, placement, queue
from lab.runs.folder import RunFolder
from lab.runs.records import ACTIVE
from lab.scoring.scorer import Scorer
from lab.store import datasets, rounds
from lab.store.database import Database
from lab.store.rounds import StoredRound
from lab.types import Progress
from lab.workflows import submit
from lab.workflows.round import candidates, lesson, report, voting
from lab.workflows.round.request import RoundRequest, selector_of, settings_of
from lab.workflows.round.writers import SettingsChanged

# The strength search answers the validation prompts anyway, and samples would take as long as training.
_TRAINING: dict[str, dict[str, Any]] = {
    # Steering opens wide margins, on which a larger beta learns nothing.
    "dpo": {"samples": 0, "beta": 0.03},
    "sft": {"samples": 0, "strength": "auto", "anchor": 0.5, "num_train_epochs": 2, "lora_alpha": 48},
}
_FIXED_BY_ITS_PAIRS = ("model", "votes", "selector", "guided", "also", "max_new_tokens")


@kept.keeping_models()
def advance(db: Database, dataset_id: int, request: RoundRequest, progress: Progress) -> StoredRound:
    """Begin a round unless one is open. It stops only to wait for people's votes."""
    dataset = datasets.get(db, dataset_id)
    name = dataset.name
    with _alone(db, dataset):
        past = rounds.every(db, dataset.id)
        current = past.pop() if past and past[-1].state != "finished" else None
        if request.cancel:
            return _cancel(db, dataset, current)
        if request.now and not (current and current.state != "generating"):
            raise LabError(f"No round of {name} is waiting for votes.", Remedy("Start one", "round", name))
        settings = settings_of(db, request, current.settings if current else _carried_on(past))
        scorer = _load_scorer(db, dataset, request, settings)
        one = _adjust(db, dataset, current, settings) or _begin(db, dataset, past, settings)
        if one.state == "generating" and not settings.votes:
            rounds.set_state(db, one.id, "training")
        elif one.state == "generating":
            _generate(db, dataset, one, request, progress)
        if rounds.get(db, one.id).state == "rating":
            if scorer and not request.now:
                voting.by_scorer(db, one, scorer, progress)
            elif not (request.now or voting.turnout(db, dataset, one).complete):
                return rounds.get(db, one.id)
            _close_voting(db, dataset, one)
        if (one := rounds.get(db, one.id)).state == "training":
            del scorer  # A local judge's memory goes to the run.
            run = _train(db, dataset, one, progress)
            scorer = _load_scorer(db, dataset, request, settings)
            report.finish(db, dataset, rounds.get(db, one.id), run, scorer, progress)
        return rounds.get(db, one.id)


@kept.keeping_models()
def work_ahead(db: Database, one: StoredRound) -> None:
    """While people vote. It takes no lock, and raises `Stopped` once the round has moved on."""
    with stopping_when(lambda: not rounds.is_being_rated(db, one.id)) as progress:
        lesson.sample_ahead(db, datasets.get(db, one.dataset_id), one, progress)


def trained(db: Database, past: list[StoredRound], model: str) -> list[TrainedRound]:
    """Those that started from this model, oldest first."""
    deleted = {one.id for one in past if not report.run_of(db, one)}
    return history.trained(past, model, deleted, datasets.get(db, past[0].dataset_id).waived if past else [])


def _carried_on(past: list[StoredRound]) -> RoundSettings | None:
    """The last round's settings. But people vote in a new round, unless it is told otherwise."""
    if not past:
        return None
    asked = [one.settings.votes for one in past if one.settings.votes] or [DEFAULT_VOTES]
    return past[-1].settings.model_copy(update={"scorer": None, "votes": asked[-1]})


def _alone(db: Database, dataset: datasets.Settings) -> AbstractContextManager[object]:
    try:
        return FileLock(db.root / f".round-{dataset.id}.lock").acquire(blocking=False)
    except Timeout:
        raise LabError(
            f"The round of {dataset.name} is at work elsewhere. Try again when that ends."
        ) from None


def _load_scorer(
    db: Database, dataset: datasets.Settings, request: RoundRequest, settings: RoundSettings
) -> Scorer | None:
    if not settings.scorer:
        return None
    given = request.scorer or settings.scorer  # A function cannot be stored.
    scorer = load_scorer(db.root, given, db, dataset.guidelines, dataset.system)
    scorer.expect_columns(datasets.column_names(db, dataset.id))
    return scorer


def _adjust(
    db: Database, dataset: datasets.Settings, current: StoredRound | None, settings: RoundSettings
) -> StoredRound | None:
    """The open round under these settings. One with neither pairs nor a run gives way to a new one."""
    if current is None or current.settings == settings:
        return current
    if changed := [
        key for key in _FIXED_BY_ITS_PAIRS if getattr(settings, key) != getattr(current.settings, key)
    ]:
        if current.state == "generating" or not (current.settings.votes or current.run):
            return None
        raise LabError(
            f"Round {current.number} is under way, so its {changed[0]} cannot change. "
            "Leave that out to carry on.",
            Remedy("Or end the round and keep its votes", "round", f"{dataset.name} --cancel"),
        )
    run = report.run_of(db, current) if settings.training != current.settings.training else None
    if run and control.state_of(run).status in ACTIVE:
        raise LabError(
            f"Round {current.number} is training.",
            Remedy("To change its settings, stop it", "stop", run.name),
        )
    with db.transaction():
        rounds.set_settings(db, current.id, settings)
        rounds.set_run(db, current.id, None if run else current.run)
    return rounds.get(db, current.id)


def _begin(
    db: Database, dataset: datasets.Settings, past: list[StoredRound], settings: RoundSettings
) -> StoredRound:
    if not (settings.votes or lesson.has_teaching(db, dataset)):
        raise LabError(
            f'"{dataset.name}" has no criteria, edits or votes to learn from.',
            Remedy("Ask for votes", "round", dataset.name),
        )
    validation = candidates.validation_prompts(db, dataset, past[-1].validation if past else [])
    best = history.best(trained(db, past, settings.model))
    with db.transaction():
        for unfinished in rounds.every(db, dataset.id)[len(past) :]:
            rounds.remove(db, unfinished.id)
        return rounds.add(db, dataset.id, settings, best.run if best else settings.model, validation)


@contextmanager
def _undone_if_it_cannot_start(db: Database, one: StoredRound) -> Iterator[None]:
    try:
        yield
    except LabError as error:
        started = rounds.candidates(db, one.id) or rounds.pairs(db, one.id)
        if not (started or isinstance(error, SettingsChanged)):
            rounds.remove(db, one.id)
        raise


def _generate(
    db: Database, dataset: datasets.Settings, one: StoredRound, request: RoundRequest, progress: Progress
) -> None:
    began = time.monotonic()
    with _undone_if_it_cannot_start(db, one):
        candidates.propose(db, dataset, one, selector_of(request, one.settings), progress)
    rounds.add_seconds(db, one.id, "generating", time.monotonic() - began)


def _close_voting(db: Database, dataset: datasets.Settings, one: StoredRound) -> None:
    """With nothing to learn from, or nothing that an earlier round's run lacked, it ends without a run."""
    said = lesson.basis(db, dataset, one)
    earlier = (each for each in rounds.every(db, dataset.id) if each.report and report.run_of(db, each))
    if said and not any(each.lesson and each.lesson.basis == said for each in earlier):
        rounds.set_state(db, one.id, "training")
    else:
        rounds.finish(db, one.id)


def _cancel(db: Database, dataset: datasets.Settings, current: StoredRound | None) -> StoredRound:
    if current is None:
        raise LabError(f"{dataset.name} has no open round to cancel.")
    if run := report.run_of(db, current):
        control.stop(run)
    rounds.finish(db, current.id)
    return rounds.get(db, current.id)


def _label(db: Database, dataset: datasets.Settings, one: StoredRound, progress: Progress) -> lesson.Taught:
    began = time.monotonic()
    with _undone_if_it_cannot_start(db, one):
        taught = lesson.teach(db, dataset, one, progress)
    if not any(taught.rows.values()):  # Another try would find the same, so the round must not stay open.
        rounds.finish(db, one.id)
        raise LabError(
            f"Round {one.number} has ended with nothing to train on: none of its samples is better than "
            "another. If they all fail a criterion, add guidelines, edits or a helper, to show what passes.",
            Remedy("Or ask for votes", "round", dataset.name),
        )
    rounds.add_seconds(db, one.id, "labelling", time.monotonic() - began)
    return taught


def _train(db: Database, dataset: datasets.Settings, one: StoredRound, progress: Progress) -> RunFolder:
    if not (run := report.run_of(db, one)):
        taught = _label(db, dataset, one, progress)
    kept.unload()
    if not run:
        run = _submit(db, dataset, one, taught)
    elif control.state_of(run).status in ("stopped", "failed"):
        control.resume(run, placement.place(db.root, STAGES[run.spec().stage](**run.spec().config)))
    control.wait(run, progress)
    if (state := control.state_of(run)).status != "finished":
        raise LabError(f'The run "{run.name}" was stopped.', Remedy("Carry on", "round", dataset.name))
    rounds.add_seconds(db, one.id, "training", control.seconds_run(run, state))
    return run


def _submit(db: Database, dataset: datasets.Settings, one: StoredRound, taught: lesson.Taught) -> RunFolder:
    """From the starting model, so that one round's mistakes do not pile up in the next."""
    method, dataset = taught.lesson.method, datasets.get(db, dataset.id)
    settings = _TRAINING[method] | one.settings.training
    request = submit.prepare(
        db,
        method,
        one.settings.model,
        dataset.id,
        None,
        settings,
        held_out=one.validation,
        taught=taught.rows,
    )
    with queue.lock(db.root):
        name = submit.free_name(db, f"{dataset.name[:66]}-round-{one.number}")
        with db.transaction():  # First, so that no run is ever without its round.
            rounds.set_run(db, one.id, name)
            rounds.set_lesson(db, one.id, taught.lesson)
            rounds.set_votes(db, one.id, request.data.vote_ids)
        data = replace(request.spec.data, helped=taught.helped)
        spec = replace(request.spec, name=name, round=one.id, data=data)
        return submit.submit(db, replace(request, spec=spec, rewards=[taught.judge]))
