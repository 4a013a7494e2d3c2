"""Takes a dataset's round as far as it can go. Each step is stored, so the next call carries on."""

import time
from contextlib import AbstractContextManager
from dataclasses import replace

from filelock import FileLock, Timeout

from lab import kept
from lab.analysis.rounds import history
from lab.analysis.rounds.history import TrainedRound
from lab.config.round import RoundSettings
from lab.config.stages import DPOConfig
from lab.data.groups import majority
from lab.errors import LabError, Remedy
from lab.load import load_scorer
from lab.runs import control, placement, queue
from lab.runs.folder import RunFolder
from lab.runs.records import ACTIVE
from lab.scoring.scorer import Scorer
from lab.store import datasets, rounds, votes
from lab.store.database import Database
from lab.store.rounds import StoredRound
from lab.types import Progress
from lab.workflows import submit
from lab.workflows.round import candidates, report, voting
from lab.workflows.round.request import RoundRequest, selector_of, settings_of

# The strength search answers the validation prompts anyway, and samples would take as long as training.
_TRAINING = {"samples": 0}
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
        # People vote in a new round, unless it is given a scorer of its own.
        last = past[-1].settings.model_copy(update={"scorer": None}) if past else None
        settings = settings_of(db, dataset, request, current.settings if current else last)
        scorer = _load_scorer(db, dataset, request, settings)
        one = _adjust(db, dataset, current, settings) or _begin(db, dataset, past, settings)
        if one.state == "generating":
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
            report.finish(db, dataset, one, run, _load_scorer(db, dataset, request, settings), progress)
        return rounds.get(db, one.id)


def trained(db: Database, past: list[StoredRound], model: str) -> list[TrainedRound]:
    """Those that started from this model, oldest first."""
    deleted = {one.id for one in past if not report.run_of(db, one)}
    return history.trained(past, model, deleted, datasets.get(db, past[0].dataset_id).waived if past else [])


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
    scorer = load_scorer(db.root, given, db, dataset.guidelines)
    scorer.expect_columns(datasets.column_names(db, dataset.id))
    return scorer


def _adjust(
    db: Database, dataset: datasets.Settings, current: StoredRound | None, settings: RoundSettings
) -> StoredRound | None:
    """The open round under these settings. One with no pairs yet gives way to a new one."""
    if current is None or current.settings == settings:
        return current
    if changed := [
        key for key in _FIXED_BY_ITS_PAIRS if getattr(settings, key) != getattr(current.settings, key)
    ]:
        if current.state == "generating":
            return None
        raise LabError(
            f"Round {current.number} has its pairs, so its {changed[0]} cannot change. "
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
    validation = candidates.validation_prompts(db, dataset, past[-1].validation if past else [])
    best = history.best(trained(db, past, settings.model))
    with db.transaction():
        for unfinished in rounds.every(db, dataset.id)[len(past) :]:
            rounds.remove(db, unfinished.id)
        return rounds.add(db, dataset.id, settings, best.run if best else settings.model, validation)


def _generate(
    db: Database, dataset: datasets.Settings, one: StoredRound, request: RoundRequest, progress: Progress
) -> None:
    began = time.monotonic()
    try:
        candidates.propose(
            db, dataset, _with_generator(db, one), selector_of(request, one.settings), progress
        )
    except LabError:
        if not rounds.candidates(db, one.id):
            rounds.remove(db, one.id)
        raise
    rounds.add_seconds(db, one.id, "generating", time.monotonic() - began)


def _with_generator(db: Database, one: StoredRound) -> StoredRound:
    """The run that was best when the round began may since have been deleted."""
    past = rounds.every(db, one.dataset_id)
    there = any(earlier.run == one.generator and report.run_of(db, earlier) for earlier in past)
    return one if there else replace(one, generator=one.settings.model)


def _close_voting(db: Database, dataset: datasets.Settings, one: StoredRound) -> None:
    """With no decided pair, or the same ones as an earlier round's run, the round ends without a run."""
    threads = votes.threads(db, dataset.id, "train")
    worthwhile = any(majority(thread.votes) for thread in threads if thread.prompt.id not in one.validation)
    if worthwhile:
        request, reported = _request(db, dataset, one), (r for r in rounds.every(db, dataset.id) if r.report)
        worthwhile = not any(request.is_like(run) for each in reported if (run := report.run_of(db, each)))
    rounds.set_state(db, one.id, "training" if worthwhile else "finished")


def _cancel(db: Database, dataset: datasets.Settings, current: StoredRound | None) -> StoredRound:
    if current is None:
        raise LabError(f"{dataset.name} has no open round to cancel.")
    if run := report.run_of(db, current):
        control.stop(run)
    rounds.cancel(db, current.id)
    return rounds.get(db, current.id)


def _train(db: Database, dataset: datasets.Settings, one: StoredRound, progress: Progress) -> RunFolder:
    if not (run := report.run_of(db, one)):
        candidates.draw_rivals(db, dataset, _with_generator(db, one), progress)
    kept.unload()
    if not run:
        run = _submit(db, dataset, one)
    elif control.state_of(run).status in ("stopped", "failed"):
        control.resume(run, placement.place(db.root, DPOConfig(**run.spec().config)))
    control.wait(run, progress)
    if (state := control.state_of(run)).status != "finished":
        raise LabError(f'The run "{run.name}" was stopped.', Remedy("Carry on", "round", dataset.name))
    rounds.add_seconds(db, one.id, "training", control.seconds_run(run, state))
    return run


def _request(db: Database, dataset: datasets.Settings, one: StoredRound) -> submit.RunRequest:
    """From the starting model and on all votes, so that one round's mistakes do not pile up in the next."""
    settings = _TRAINING | one.settings.training
    return submit.prepare(db, "dpo", one.settings.model, dataset.id, None, settings, held_out=one.validation)


def _submit(db: Database, dataset: datasets.Settings, one: StoredRound) -> RunFolder:
    request, dataset = _request(db, dataset, one), datasets.get(db, dataset.id)
    with queue.lock(db.root):
        name = submit.free_name(db, f"{dataset.name[:66]}-round-{one.number}")
        with db.transaction():  # First, so that no run is ever without its round.
            rounds.set_run(db, one.id, name)
            rounds.set_votes(db, one.id, request.data.vote_ids)
        return submit.submit(db, replace(request, spec=replace(request.spec, name=name, round=one.id)))
