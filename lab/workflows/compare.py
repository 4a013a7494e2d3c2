"""A comparison: the models answer the test prompts, and a scorer, if there is one, judges."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lab.analysis.lineage.graph import run_behind, short_name, starts
from lab.analysis.verdicts.contamination import cautions
from lab.analysis.verdicts.forgetting import neutral_text
from lab.analysis.verdicts.outcomes import schedule
from lab.config.parse import validated
from lab.config.sampling import Sampling
from lab.errors import LabError
from lab.inference.engine import TokenEngine
from lab.load import ScorerLike, free_memory, load_engine, load_scorer
from lab.names import check_name, unused_name
from lab.progress import showing
from lab.runs.sources import resolve_model
from lab.scoring.pairwise import margins
from lab.scoring.scorer import Scorer
from lab.store import comparisons, datasets
from lab.store.comparisons import Entrant, Outcome, PromptAnswers, Setup
from lab.store.database import Database
from lab.types import Progress, Prompt, digest
from lab.workflows.identity import entrant_key

# Answers are stored this many at a time, so an interrupted comparison carries on where it stopped.
_PROMPTS_PER_SAVE = 128


def compare(
    db: Database,
    models: Sequence[str],
    dataset: str,
    scorer: ScorerLike | None,
    name: str | None,
    settings: Mapping[str, Any],
    progress: Progress | None,
) -> tuple[Setup, list[int]]:
    """The stored comparison, and the index of each of `models` among its entrants."""
    if len(models) < 2:
        raise LabError(
            "A comparison takes two or more models, such as a run and the model that it started from."
        )
    sampling = validated(Sampling, {key: value for key, value in settings.items() if value is not None})
    prompts = _test_prompts(db, dataset)
    if name is not None:
        check_name("comparison", name)
    sources = [resolve_model(db.root, model) for model in models]
    entrants = _entrants(db.root, models, sources, sampling)
    judge = None if scorer is None else load_scorer(db.root, scorer)
    judge_name = judge.name if judge else None

    # People's votes cannot be cast again, so an arena is the same arena whichever model is named first.
    keys = [entrant.key for entrant in entrants]
    key = digest(dataset, judge_name, keys if judge else sorted(keys))
    name, earlier = _claim_name(db, key, name, [entrant.name for entrant in entrants])
    runs = [run for source in sources if (run := run_behind(db.root, source))]
    stored = earlier.entrants if earlier else entrants
    setup = Setup(name, key, dataset, judge_name, sampling, stored, cautions(runs, prompts, judge_name))

    with showing(progress) as progress:
        for entrant, source in zip(entrants, sources, strict=True):
            _answer(db, entrant, source, prompts, sampling, progress)
        outcomes = _judge(db, judge, stored, prompts, progress) if judge else []
    with db.transaction():
        _claim_name(db, key, name, [])  # Somebody else may have taken the name in the meantime.
        comparisons.save(db, setup, [prompt.id for prompt in prompts])
        comparisons.set_scorer_outcomes(db, name, outcomes)
    order: list[int] = []
    for wanted in keys:
        order.append(next(i for i, e in enumerate(stored) if e.key == wanted and i not in order))
    return next(saved for saved in comparisons.every(db) if saved.name == name), order


def _test_prompts(db: Database, dataset: str) -> list[Prompt]:
    prompts = list(datasets.prompts(db, datasets.get(db, dataset).id, "test"))
    if not prompts:
        raise LabError(
            f"{dataset} has no test prompts. Add some with: lab import FILE --dataset {dataset} --split test"
        )
    # Files are often sorted by subject, and an arena that stops early must still have seen a fair sample.
    return sorted(prompts, key=lambda prompt: digest("arena", prompt.messages))


def _entrants(root: Path, models: Sequence[str], sources: Sequence[str], sampling: Sampling) -> list[Entrant]:
    keys = [entrant_key(source, sampling) for source in sources]
    names = [short_name(model) for model in models]
    entrants = []
    for model, name, source, key in zip(models, names, sources, keys, strict=True):
        run = run_behind(root, source)
        if run and run.spec().stage == "reward":
            raise LabError(
                f"{model} is a reward model, which writes no text. To judge with it: --scorer reward:{model}"
            )
        earlier = {_identity(root, start) for start in starts(run)} if run else set()
        ancestors = [
            other for other, its in zip(keys, sources, strict=True) if _identity(root, its) in earlier
        ]
        entrants.append(Entrant(name if names.count(name) == 1 else model, key, ancestors))
    return entrants


def _identity(root: Path, model: str) -> str:
    """The same for a run's name, its folder and a saved copy of it."""
    run = run_behind(root, model)
    return run.name if run else model


def _claim_name(db: Database, key: str, name: str | None, models: Sequence[str]) -> tuple[str, Setup | None]:
    """The comparison's name, and the earlier asking of the same thing if there was one."""
    known = {setup.name: setup for setup in comparisons.every(db)}
    if name is not None:
        if name in known and known[name].key != key:
            raise LabError(
                f'The comparison "{name}" has other models, prompts, judge or settings. Choose another name.'
            )
        return name, known.get(name)
    if earlier := next((setup for setup in known.values() if setup.key == key), None):
        return earlier.name, earlier
    stem = "-vs-".join(re.sub(r"[^\w.-]+", "-", Path(model).name) for model in models)[:72].strip("-.")
    return unused_name(stem, known), None


def _answer(
    db: Database,
    entrant: Entrant,
    source: str,
    prompts: Sequence[Prompt],
    sampling: Sampling,
    progress: Progress,
) -> None:
    answered = comparisons.answers(db, entrant.key)
    missing = [prompt for prompt in prompts if prompt.id not in answered]
    if not missing:
        return
    progress(f"Loading {entrant.name}", 0, 0)
    engine = load_engine(db.root, source)
    if isinstance(engine, TokenEngine):
        comparisons.set_fluency(db, entrant.key, engine.fluency(neutral_text()))
    for start in range(0, len(missing), _PROMPTS_PER_SAVE):
        batch = missing[start : start + _PROMPTS_PER_SAVE]

        def overall(what: str, done: int, total: int, start: int = start) -> None:
            progress(f"{entrant.name} is answering", start + done, len(missing))

        answers = engine.generate([prompt.messages for prompt in batch], sampling, progress=overall)
        comparisons.add_answers(db, entrant.key, ((p.id, a[0]) for p, a in zip(batch, answers, strict=True)))
    del engine
    free_memory()


def _judge(
    db: Database, judge: Scorer, entrants: Sequence[Entrant], prompts: Sequence[Prompt], progress: Progress
) -> list[Outcome]:
    answers = [comparisons.answers(db, entrant.key) for entrant in entrants]
    games = schedule([PromptAnswers(prompt, [given[prompt.id] for given in answers]) for prompt in prompts])
    # Identical answers tie unasked, so a judge that is not deterministic cannot part them.
    asked = {
        (shown.prompt.id, a, b): (shown.prompt.messages, shown.answers[a], shown.answers[b])
        for shown, a, b in games
        if shown.differ(a, b)
    }
    leads = dict(zip(asked, margins(judge, list(asked.values()), progress), strict=True))
    items = ((shown.prompt.id, a, b) for shown, a, b in games)
    return [Outcome(*item, float(np.sign(leads.get(item, 0)) + 1) / 2) for item in items]
