"""Scorer specs: the one place where their strings are parsed.

A spec's `str` is what runs and the registry store. Its `name` is the rater on votes and the judge of a
comparison, so neither may change between releases.
"""

import importlib.util
import math
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, unquote_plus

from lab.errors import LabError, unknown
from lab.names import query_options, scorer_name
from lab.runs import sources
from lab.runs.folder import folder_of
from lab.scoring import builtin
from lab.scoring.llm import DEFAULT_CRITERIA
from lab.types import digest

CALLABLE = "callable:"
"""In a run's config, stands for an object that was pickled into the run's folder."""


@dataclass(frozen=True)
class NamedSpec:
    """A built-in scorer, or a pickled callable."""

    name: str
    prefix: str = ""

    def __str__(self) -> str:
        return self.prefix + self.name


@dataclass(frozen=True)
class PythonSpec:
    """python:FILE.py:FUNCTION"""

    file: Path
    name: str

    def __str__(self) -> str:
        return f"python:{self.file}:{self.name}"

    def load(self) -> Callable[..., Any]:
        found = importlib.util.spec_from_file_location(f"_lab_user_{digest(str(self.file))}", self.file)
        if not self.file.is_file() or found is None or found.loader is None:
            raise LabError(f'"{self}" names no Python file that exists. Write it as python:FILE.py:FUNCTION.')
        module = sys.modules[found.name] = importlib.util.module_from_spec(found)
        if str(self.file.parent) not in sys.path:
            sys.path.append(str(self.file.parent))  # So that the file can import its neighbours.
        try:
            found.loader.exec_module(module)
        except Exception as error:
            raise LabError(f"{self.file} failed as it was loaded: {error!r}") from error
        functions = {key: value for key, value in vars(module).items() if callable(value)}
        if self.name not in functions:
            raise unknown(f"function in {self.file.name} called", self.name, functions)
        return functions[self.name]


@dataclass(frozen=True)
class ReferenceSpec:
    """reference:COLUMN, or with no column, the first that has one of the usual names."""

    column: str = ""

    def __str__(self) -> str:
        return f"{builtin.REFERENCE}:{self.column}" if self.column else builtin.REFERENCE

    name = property(__str__)


@dataclass(frozen=True)
class RewardSpec:
    """reward:MODEL?label=NAME&input=response"""

    model: str
    label: str | None = None
    response_only: bool = False
    query: str = ""

    def __str__(self) -> str:
        return f"reward:{self.model}{self.query}"

    name = property(__str__)


@dataclass(frozen=True)
class JudgeSpec:
    """llm:MODEL?criteria=TEXT, or llm:ADDRESS?model=NAME&criteria=TEXT&timeout=SECONDS&api-version=DATE"""

    model: str
    criteria: str
    query: str
    address: str | None = None
    timeout: float = 60
    api_version: str | None = None

    def __str__(self) -> str:
        return f"llm:{self.address or self.model}{self.query}"

    @property
    def name(self) -> str:
        return scorer_name(str(self))

    @property
    def identity(self) -> str:
        """What a comparison's key hashes: the spec less its transport options."""
        kept = {k: v for k, v in query_options(self.query[1:]).items() if k not in ("timeout", "api-version")}
        return str(replace(self, query=self.query[:1] + "&".join(map("=".join, kept.items()))))


ScorerSpec = NamedSpec | PythonSpec | ReferenceSpec | RewardSpec | JudgeSpec


def parse(text: str) -> ScorerSpec:
    """By its form alone. Any other bare name is taken for a reward model's."""
    kind, colon, rest = text.partition(":")
    if kind == builtin.REFERENCE:
        return ReferenceSpec(rest)
    if text in builtin.NAMES:
        return NamedSpec(text)
    if not colon or kind == "reward":
        return _reward(rest if colon else text)
    if kind == "llm":
        return _judge(rest)
    if kind == "python":
        file, _, function = rest.rpartition(":")
        return PythonSpec(Path(file).expanduser().resolve(), function)
    if text.startswith(CALLABLE):
        return NamedSpec(rest, CALLABLE)
    raise _no_such_scorer(text)


def resolve(root: Path, text: str) -> ScorerSpec:
    """A checked spec that means the same from any working folder."""
    spec = parse(text)
    if isinstance(spec, PythonSpec):
        spec.load()
    if isinstance(spec, RewardSpec):
        run = folder_of(root, spec.model)
        if not (run or ":" in text or "/" in text):
            raise _no_such_scorer(text)
        if run and (stage := run.spec().stage) != "reward":
            raise LabError(
                f'"{run.name}" is a {stage} run, not a reward run. Train one with: lab train reward'
            )
    if isinstance(spec, RewardSpec) or (isinstance(spec, JudgeSpec) and not spec.address):
        return replace(spec, model=sources.reference(root, spec.model))
    return spec


def as_reward(name: str) -> RewardSpec | None:
    """The reward model behind a scorer's name, if there is one."""
    kind, _, rest = builtin.ALIASES.get(name, name).partition(":")
    return _reward(rest) if kind == "reward" and rest else None


def name_of_callable(function: object) -> str:
    function = getattr(function, "func", function)  # A functools.partial.
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def _reward(text: str) -> RewardSpec:
    model, mark, query = text.partition("?")
    options = _options(query, "reward option", ["label", "input"], unquote_plus)
    if options.get("input", "both") not in ("both", "response"):
        raise unknown("reward input", options["input"], ["both", "response"])
    return RewardSpec(model, options.get("label"), options.get("input") == "response", mark + query)


def _judge(text: str) -> JudgeSpec:
    target, mark, query = text.partition("?")
    address = target if target.lower().startswith(("http://", "https://")) else None
    known = ["criteria", "model", "timeout", "api-version"] if address else ["criteria"]
    # Not unquote_plus, which would turn the "C++" of a criterion into spaces.
    options = _options(query, f"option of a {'remote' if address else 'local'} judge", known, unquote)
    if not (model := options.get("model") if address else target):
        raise LabError(
            "The judge names no model. Write llm:MODEL, or llm:http://localhost:8000/v1?model=NAME."
        )
    try:
        timeout = float(options.get("timeout", JudgeSpec.timeout))
    except ValueError:
        timeout = math.nan
    if not 0 < timeout < math.inf:
        raise LabError(f'The judge\'s timeout is "{options["timeout"]}". Give a number of seconds above 0.')
    return JudgeSpec(
        model,
        options.get("criteria") or DEFAULT_CRITERIA,
        mark + query,
        address,
        timeout,
        options.get("api-version"),
    )


def _options(query: str, what: str, known: Collection[str], decode: Callable[[str], str]) -> dict[str, str]:
    options = {key: decode(value) for key, value in query_options(query).items()}
    for key in options.keys() - known:
        raise unknown(what, key, known)
    return options


def _no_such_scorer(text: str) -> LabError:
    forms = (
        "A scorer is a built-in name, reference:COLUMN, reward:MODEL, llm:MODEL or python:FILE.py:FUNCTION."
    )
    return LabError(f"{unknown('scorer', text, builtin.NAMES)} {forms}")
