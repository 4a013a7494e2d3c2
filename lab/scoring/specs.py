"""The strings that name scorers, and user code named as python:FILE.py:FUNCTION."""

import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from lab.errors import LabError, unknown
from lab.runs import sources
from lab.runs.folder import folder_of
from lab.scoring import builtin
from lab.types import digest

CALLABLE = "callable:"
"""In a run's config, stands for an object that was pickled into the run's folder."""


@dataclass(frozen=True)
class RewardSpec:
    model: str
    label: str | None
    response_only: bool


def parse_reward(spec: str) -> RewardSpec:
    """reward:MODEL, with ?label=NAME and input=response as options."""
    model, _, query = spec.removeprefix("reward:").partition("?")
    options = dict(parse_qsl(query, keep_blank_values=True))
    for key in options.keys() - {"label", "input"}:
        raise unknown("reward option", key, ["label", "input"])
    if options.get("input", "both") not in ("both", "response"):
        raise unknown("reward input", options["input"], ["both", "response"])
    return RewardSpec(model, options.get("label"), options.get("input") == "response")


def canonical(root: Path, spec: str) -> str:
    """A checked spec that means the same from any working folder."""
    kind, colon, rest = spec.partition(":")
    if spec in builtin.NAMES or spec.startswith(CALLABLE):
        return spec
    if colon and kind == "llm":
        judge = rest.partition("?")[0]
        local = judge and "://" not in judge
        return f"llm:{sources.reference(root, judge)}{rest.removeprefix(judge)}" if local else spec
    if colon and kind == "python":
        load_function(spec)
        file, _, function = rest.rpartition(":")
        return f"python:{Path(file).expanduser().resolve()}:{function}"
    if not colon and (folder_of(root, spec) or "/" in spec):
        return canonical(root, f"reward:{spec}")
    if colon and kind == "reward":
        model = parse_reward(spec).model
        if (folder := folder_of(root, model)) and (stage := folder.spec().stage) != "reward":
            raise LabError(f'"{model}" is a {stage} run, not a reward run. Train one with: lab train reward')
        return f"reward:{sources.reference(root, model)}{rest.removeprefix(model)}"
    forms = "A scorer is a built-in name, reward:MODEL, llm:MODEL or python:FILE.py:FUNCTION."
    raise LabError(f"{unknown('scorer', spec, builtin.NAMES)} {forms}")


def name_of(spec: str) -> str:
    """What a scorer is called in votes, charts and verdicts."""
    return spec.rpartition(":")[2] if spec.startswith(("python:", CALLABLE)) else spec


def name_of_callable(function: object) -> str:
    function = getattr(function, "func", function)  # A functools.partial.
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def load_function(spec: str) -> Callable[..., Any]:
    file, _, name = spec.removeprefix("python:").rpartition(":")
    path = Path(file).expanduser().resolve()
    module_spec = importlib.util.spec_from_file_location(f"_lab_user_{digest(str(path))}", path)
    if not path.is_file() or module_spec is None or module_spec.loader is None:
        raise LabError(f'"{spec}" names no Python file that exists. Write it as python:FILE.py:FUNCTION.')
    module = sys.modules[module_spec.name] = importlib.util.module_from_spec(module_spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # So that the file can import its neighbours.
    try:
        module_spec.loader.exec_module(module)
    except Exception as error:
        raise LabError(f"{file} failed as it was loaded: {error!r}") from error
    functions = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in functions:
        raise unknown(f"function in {path.name} called", name, functions)
    return functions[name]
