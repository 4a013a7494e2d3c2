"""The one place where a model reference becomes an engine, and a spec becomes a scorer.

torch is imported only once the reference is known to be good, and only if it is needed.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lab.errors import LabError
from lab.inference.engine import ChatEngine
from lab.runs.sources import resolve_model
from lab.scoring import builtin, specs
from lab.scoring.llm import Chooser, Judge
from lab.scoring.scorer import FunctionScorer, Scorer
from lab.scoring.specs import JudgeSpec, PythonSpec, RewardSpec

if TYPE_CHECKING:
    from lab.models.language import LanguageModel

ScorerLike = str | Callable[..., Any]


def load_engine(root: Path, model: str) -> ChatEngine:
    return _load_local(root, model)


def load_scorer(root: Path, scorer: ScorerLike) -> Scorer:
    if callable(scorer):
        return FunctionScorer(specs.name_of_callable(scorer), scorer)
    if not isinstance(scorer, str | os.PathLike) or os.fspath(scorer).startswith(specs.CALLABLE):
        raise LabError(f"{scorer!r} is not a scorer. Give a function, or a name such as reward:MODEL.")
    spec = specs.resolve(root, os.fspath(scorer))
    if isinstance(spec, PythonSpec):
        return FunctionScorer(spec.name, spec.load())
    if isinstance(spec, JudgeSpec):
        return Judge(spec.name, _load_chooser(root, spec), spec.criteria)
    if reward := spec if isinstance(spec, RewardSpec) else specs.as_reward(spec.name):
        source = resolve_model(root, reward.model)
        from lab.models.reward import RewardModel

        return RewardModel(spec.name, source, reward)
    return FunctionScorer(spec.name, builtin.FUNCTIONS[spec.name])


def load_function(text: str) -> Callable[..., Any]:
    spec = specs.parse(text)
    assert isinstance(spec, PythonSpec)
    return spec.load()


def free_memory() -> None:
    """Call this after dropping an engine or a scorer."""
    if "torch" in sys.modules:
        from lab.models import loading

        loading.free_memory()


def _load_local(root: Path, model: str) -> "LanguageModel":
    source = resolve_model(root, model)
    from lab.models.language import LanguageModel

    return LanguageModel.load(source)


def _load_chooser(root: Path, spec: JudgeSpec) -> Chooser:
    if spec.address:
        from lab.scoring.llm_endpoint import Endpoint

        return Endpoint(spec.address, spec.model, spec.timeout)
    engine = _load_local(root, spec.model)
    if not engine.chat:
        raise LabError(
            f'"{spec.model}" has no chat template, so it cannot be asked to judge. Use a chat model.'
        )
    from lab.models.judge import LocalChooser

    return LocalChooser(engine)
