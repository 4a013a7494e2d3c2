"""From a scorer's spec, or a function, to something that scores."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lab.errors import LabError
from lab.runs import sources
from lab.scoring import builtin, specs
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
        from lab.api.judges import load_judge

        return load_judge(root, spec.removeprefix("llm:"))
    reward = specs.parse_reward(builtin.ALIASES.get(spec, spec))
    source = sources.resolve_model(root, reward.model)
    from lab.models.reward import RewardModel

    return RewardModel(name, source, reward)
