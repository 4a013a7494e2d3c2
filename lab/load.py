"""From a scorer's spec, or a function, to something that scores."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from lab.errors import LabError, unknown
from lab.runs import sources
from lab.scoring import builtin, specs
from lab.scoring.llm import DEFAULT_CRITERIA, Judge
from lab.scoring.scorer import FunctionScorer, Scorer

ScorerLike = str | Callable[..., Any]


def scorer_name(root: Path, scorer: ScorerLike) -> str:
    return (
        specs.name_of_callable(scorer) if callable(scorer) else specs.name_of(specs.canonical(root, scorer))
    )


def load_scorer(root: Path, scorer: ScorerLike) -> Scorer:
    if callable(scorer):
        return FunctionScorer(specs.name_of_callable(scorer), scorer)
    if isinstance(scorer, os.PathLike):
        scorer = os.fspath(scorer)
    if not isinstance(scorer, str) or scorer.startswith(specs.CALLABLE):
        raise LabError(f"{scorer!r} is not a scorer. Give a function, or a name such as reward:MODEL.")
    spec = specs.canonical(root, scorer)
    name = specs.name_of(spec)
    if spec in builtin.FUNCTIONS:
        return FunctionScorer(name, builtin.FUNCTIONS[spec])
    if spec.startswith("python:"):
        return FunctionScorer(name, specs.load_function(spec))
    if spec.startswith("llm:"):
        return load_judge(root, spec.removeprefix("llm:"))
    reward = specs.parse_reward(builtin.ALIASES.get(spec, spec))
    source = sources.resolve_model(root, reward.model)
    from lab.models.reward import RewardModel

    return RewardModel(name, source, reward)


def load_judge(root: Path, spec: str) -> Judge:
    """`spec` is MODEL, or ADDRESS?model=NAME, which also takes `timeout`. Both take `criteria`."""
    target, _, query = spec.partition("?")
    remote = target.lower().startswith(("http://", "https://"))
    # Not parse_qsl, which would turn the "C++" of a criterion into spaces.
    options = {key: unquote(value) for key, _, value in (p.partition("=") for p in query.split("&") if p)}
    known = ["criteria", "model", "timeout"] if remote else ["criteria"]
    for key in options.keys() - known:
        raise unknown("option of a remote judge" if remote else "option of a local judge", key, known)
    if not target or (remote and not options.get("model")):
        raise LabError(
            "The judge names no model. Write llm:MODEL, or llm:http://localhost:8000/v1?model=NAME."
        )
    name, criteria = f"llm:{spec}", options.get("criteria") or DEFAULT_CRITERIA
    if remote:
        from lab.scoring.llm_endpoint import Endpoint

        return Judge(
            name, Endpoint(target, options["model"], _seconds(options.get("timeout", "60"))), criteria
        )
    source = sources.resolve_model(root, target)
    from lab.models.judge import LocalChooser

    return Judge(name, LocalChooser(source), criteria)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise LabError(f'The judge\'s timeout is "{text}". Give a number of seconds above 0.')
    return seconds
