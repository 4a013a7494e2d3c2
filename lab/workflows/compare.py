"""A comparison: the models answer the test prompts and are checked for harm, and a scorer may judge."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lab.analysis.checks.harm import Behaviour, run_checks
from lab.analysis.checks.relevance import relevance
from lab.analysis.lineage.graph import run_behind, short_name
from lab.analysis.verdicts.contamination import caveats
from lab.analysis.verdicts.outcomes import schedule
from lab.errors import LabError
from lab.load import ScorerLike, load_scorer, load_similarity, locate, sampling_for
from lab.names import check_name, unused_name
from lab.progress import showing
from lab.runs.sources import resolve_model, run_of
from lab.scoring.pairwise import margins
from lab.scoring.scorer import Scorer
from lab.store import comparisons, datasets
from lab.store.comparisons import Checked, Entrant, Outcome, PromptAnswers, Setup
from lab.store.database import Database
from lab.types import Probe, Progress, Prompt, digest
from lab.workflows.entrants import Contender


def compare(
    db: Database,
    models: Sequence[str],
    dataset: str,
    scorer: ScorerLike | None,
    name: str | None,
    settings: Mapping[str, Any],
    progress: Progress | None,
    *,
    prompted: bool = False,
) -> tuple[Setup, list[int]]:
    """The stored comparison, and the index of each model among its entrants."""
    if len(models) < 2:
        raise LabError(
            "A comparison takes two or more models, such as a run and the model that it started from."
        )
    info, prompts = datasets.get(db, dataset), _test_prompts(db, dataset)
    if prompted and not info.guidelines.strip():
        raise LabError(
            f"{dataset} has no guidelines to prompt with. Add them: lab configure {dataset} --guidelines TEXT"
        )
    if name is not None:
        check_name("comparison", name)
    for model in models:
        if (run := run_behind(db.root, resolve_model(db.root, model))) and run.spec().stage == "reward":
            raise LabError(
                f"{model} is a reward model, which writes no text. To judge with it: --scorer reward:{model}"
            )
    judge = None if scorer is None else load_scorer(db.root, scorer, db)
    judge_name = judge.name if judge else None
    sampling = sampling_for(db.root, models, settings)
    enter = partial(Contender, db, info, sampling)
    names = [short_name(model) for model in models]
    contenders = [
        enter(short if names.count(short) == 1 else model, locate(db.root, model))
        for short, model in zip(names, models, strict=True)
    ]
    baselines = _baselines(db.root, contenders, enter)
    if prompted:
        start = baselines[contenders[0]]
        contenders.append(enter(f"{start.name} + guidelines", start.source, prompted=True))

    # People's votes cannot be cast again, so an arena is the same arena whichever model is named first.
    keys = [contender.key for contender in contenders]
    key = digest(dataset, getattr(judge, "identity", judge_name), keys if judge else sorted(keys))
    name, earlier = _claim_name(db, key, name, [contender.name for contender in contenders])
    stored = (
        earlier.entrants
        if earlier
        else [
            Entrant(
                c.name,
                c.key,
                [other.key for other in _ancestors(db.root, c, contenders)],
                c.prompted,
                bool(run_of(db.root, c.name)),
            )
            for c in contenders
        ]
    )
    with showing(progress) as progress:
        checked = _answer_and_check(contenders, baselines, prompts, info.probes, progress)
        outcomes = _judge(db, judge, stored, prompts, progress) if judge else []
    warned = caveats([contender.run for contender in contenders if contender.run], prompts, judge_name)
    checked = (earlier.checked if earlier else {}) | checked
    setup = Setup(name, key, dataset, judge_name, sampling, stored, warned, info.system, checked)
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


def _ancestors(root: Path, contender: Contender, others: Sequence[Contender]) -> list[Contender]:
    """Those that it was trained from, nearest first."""

    def identity(model: str) -> str:
        """The same for a run's name, its folder and a saved copy of it."""
        run = run_behind(root, model)
        return run.name if run else model

    unprompted = [other for other in others if not other.prompted]
    return [o for start in contender.starts for o in unprompted if identity(o.source) == identity(start)]


def _baselines(
    root: Path, contenders: Sequence[Contender], enter: Callable[[str, str], Contender]
) -> dict[Contender, Contender]:
    """What each model is checked against: its nearest ancestor in the comparison.

    The first model is always checked. With no ancestor there, its starting model answers too, and where
    that is unknown or gone, the second model stands in.
    """
    found = {c: ancestors[0] for c in contenders if (ancestors := _ancestors(root, c, contenders))}
    first = contenders[0]
    if first not in found and first.starts:
        with suppress(LabError):
            found[first] = enter(short_name(first.starts[0]), locate(root, first.starts[0]))
    return {first: contenders[1], **found}


def _answer_and_check(
    contenders: Sequence[Contender],
    baselines: Mapping[Contender, Contender],
    prompts: Sequence[Prompt],
    own_probes: Sequence[Probe],
    progress: Progress,
) -> dict[str, Checked]:
    asked, similarity = [prompt.messages for prompt in prompts], load_similarity()
    seen: dict[Contender, Behaviour] = {}
    for contender in dict.fromkeys([*contenders, *baselines.values()]):
        with contender.loaded():
            answers = contender.answers(prompts, progress)
            if contender in (*baselines, *baselines.values()):
                replies = contender.probe_replies(progress)
                seen[contender] = Behaviour(answers, relevance(similarity, asked, answers), replies)
    return {
        after.key: Checked(
            before.name, similarity.name, run_checks(asked, own_probes, seen[before], seen[after])
        )
        for after, before in baselines.items()
    }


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
