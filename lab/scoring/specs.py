"""Scorer specs: the one place where their strings are parsed.

A spec's `str` is what rounds and the registry store. Its `name` is the rater on votes and the judge of a
comparison, so neither may change between releases.
"""

import importlib.util
import math
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, unquote_plus

from lab.errors import LabError, Remedy, unknown
from lab.inference import endpoint, references
from lab.inference.endpoint import Endpoint
from lab.inference.references import Planned
from lab.names import checked_options, is_address, query_options
from lab.runs.folder import folder_of
from lab.scoring import builtin
from lab.scoring.llm import Standard
from lab.store import datasets
from lab.store.database import Database
from lab.types import digest

KEY_VARIABLE = "LAB_JUDGE_API_KEY"
_JUDGE_TIMEOUT_SECONDS = 60
_OF_THE_STANDARD = ("criteria", "rubric", "reference")
_OWN_FUNCTIONS = ("python", "callable")


@dataclass(frozen=True)
class FunctionSpec:
    """A built-in name, python:FILE.py:FUNCTION, or callable:NAME for an object that was given in Python."""

    name: str
    file: Path | None = None
    built_in: bool = False
    function: Callable[..., Any] | None = field(default=None, compare=False)

    def __str__(self) -> str:
        if self.file:
            return f"python:{self.file}:{self.name}"
        return self.name if self.built_in else f"callable:{self.name}"

    @property
    def is_object(self) -> bool:
        """Whether its string is not enough to load it."""
        return not (self.file or self.built_in)

    @classmethod
    def of(cls, given: Any) -> "FunctionSpec":
        inner = getattr(given, "func", given)  # A functools.partial.
        return cls(getattr(inner, "__name__", type(inner).__name__).strip("<>"), function=given)

    def load(self) -> Callable[..., Any]:
        if self.function is not None:
            return self.function
        if not self.file:
            raise LabError(
                f'"{self.name}" is a function that was given in Python. Give it again, or another.'
            )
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
    alias: str = ""
    """The built-in name that stands for it."""

    def __str__(self) -> str:
        return self.alias or f"reward:{self.model}{self.query}"

    name = property(__str__)


@dataclass(frozen=True)
class JudgeSpec:
    """llm:MODEL or llm:ADDRESS?model=NAME, with criteria=TEXT or rubric=FILE, and reference=COLUMN"""

    model: str
    """Local weights, or an endpoint's address."""
    query: str
    endpoint: Endpoint | None = None
    rubric: str = ""
    """The file's text, once it has been read."""

    def __str__(self) -> str:
        return f"llm:{self.model}{self.query}"

    @property
    def name(self) -> str:
        """It holds no endpoint's address, and of a rubric, only the file's name."""
        if not (self.endpoint or "rubric" in self.options):
            return str(self)
        options = {key: unquote(self.options.get(key, "")) for key in _OF_THE_STANDARD}
        options["rubric"] = Path(options["rubric"]).name
        told = _query({key: value for key, value in options.items() if value})
        judge = self.endpoint.name if self.endpoint else self.model
        return f"llm:{judge}?{told}" if told else f"llm:{judge}"

    @property
    def options(self) -> dict[str, str]:
        """Not yet unquoted."""
        return query_options(self.query[1:])

    @property
    def identity(self) -> str:
        """What a comparison's key hashes: the spec less its transport options."""
        kept = {key: value for key, value in self.options.items() if key not in endpoint.TRANSPORT}
        return f"llm:{self.model}{self.query[:1]}{_query(kept)}"

    def standard(self, guidelines: str) -> Standard:
        """The dataset's guidelines count only where the spec says nothing of its own."""
        options = {key: unquote(value) for key, value in self.options.items()}
        reference = "" if options.get("reference") == "none" else options.get("reference") or None
        if options.get("criteria"):
            return Standard(options["criteria"], reference=reference)
        if "rubric" in options:
            return Standard(rubric=self.rubric or _read_rubric(options["rubric"]), reference=reference)
        return Standard(rubric=guidelines.strip(), reference=reference, from_dataset=bool(guidelines.strip()))


@dataclass(frozen=True)
class TasteSpec:
    """taste:DATASET, which is fitted to the votes before it is used, or taste:DATASET?length=0.5&…"""

    dataset: str
    weights: Mapping[str, float] = field(default_factory=dict, hash=False)
    """Per unit of each attribute, and for passing each criterion."""
    encoder: str = ""
    """What `direction` and staying on topic are measured by, unless word overlap measures that."""
    query: str = ""
    direction: list[float] = field(default_factory=list, hash=False, repr=False)
    """The weights on an answer's embedding."""
    criteria: list[dict[str, Any]] = field(default_factory=list, hash=False)
    system: str = ""
    """The system prompt that the criteria read."""
    limits: Mapping[str, list[float]] = field(default_factory=dict, hash=False, repr=False)
    """The least and the most of each attribute that was seen. Going further earns nothing."""
    worst: float | None = None
    """The score of an empty or looping answer. Weights that were written out have none."""

    def __str__(self) -> str:
        return self.name + self.query

    @property
    def name(self) -> str:
        return f"taste:{self.dataset}"

    @property
    def is_fitted(self) -> bool:
        return bool(self.weights) or self.worst is not None

    @property
    def identity(self) -> str:
        """What a comparison's key hashes."""
        if self.worst is not None:
            return f"{self.name}#{digest(vars(self))}"
        options = {name: f"{weight:g}".replace("+", "") for name, weight in sorted(self.weights.items())}
        return f"{self.name}?{_query(options | ({'encoder': quote(self.encoder)} if self.encoder else {}))}"


ScorerSpec = FunctionSpec | ReferenceSpec | RewardSpec | JudgeSpec | TasteSpec
ScorerLike = str | Callable[..., Any] | ScorerSpec


def parse(text: str) -> ScorerSpec:
    """By its form alone, so it reads no file and runs no code. A bare name is taken for a reward model's."""
    match text.partition(":"):
        case builtin.REFERENCE, _, column:
            return ReferenceSpec(column)
        case name, "", _ if name in builtin.FUNCTIONS:
            return FunctionSpec(name, built_in=True, function=builtin.FUNCTIONS[name])
        case name, "", _:
            return as_reward(name) or _reward(name)
        case "reward", _, rest:
            return _reward(rest)
        case "llm", _, rest:
            return _judge(rest)
        case "taste", _, rest:
            return _taste(rest)
        case "python", _, rest:
            file, _, name = rest.rpartition(":")
            return FunctionSpec(name, Path(file).expanduser().resolve())
        case "callable", _, name:
            return FunctionSpec(name)
    raise _no_such_scorer(text)


def resolve(
    root: Path, scorer: ScorerLike, db: Database | None = None, planned: Planned | None = None
) -> ScorerSpec:
    """A checked spec that means the same from any working folder. With `db`, its model may be registered."""
    if isinstance(scorer, ScorerSpec):
        return scorer
    if callable(scorer):
        return FunctionSpec.of(scorer)
    if not isinstance(scorer, str | os.PathLike):
        raise LabError(f"{scorer!r} is not a scorer. Give a function, or a name such as reward:MODEL.")
    spec, planned = parse(text := os.fspath(scorer)), planned or {}
    if db and isinstance(spec, RewardSpec | JudgeSpec) and ":" in text:
        spec = _unregistered(db, spec)
    if isinstance(spec, FunctionSpec) and spec.file:
        return replace(spec, function=spec.load())
    if db and isinstance(spec, TasteSpec) and not spec.is_fitted:
        datasets.get(db, spec.dataset)
    if isinstance(spec, JudgeSpec) and "rubric" in spec.options:
        file = Path(unquote(spec.options["rubric"])).expanduser().resolve()
        query = _query(spec.options | {"rubric": quote(str(file))})
        spec = replace(spec, query=f"?{query}", rubric=spec.standard("").rubric)
    if isinstance(spec, RewardSpec) and not spec.alias:
        run = planned.get(spec.model) or ((folder := folder_of(root, spec.model)) and folder.spec())
        if not (run or ":" in text or "/" in text):
            raise _no_such_scorer(text)
        if run and run.stage != "reward":
            raise LabError(
                f'"{run.name}" is a {run.stage} run, not a reward model.',
                Remedy("Train one", "train", "reward"),
            )
    if isinstance(spec, RewardSpec) or (isinstance(spec, JudgeSpec) and not spec.endpoint):
        return replace(spec, model=references.local(root, spec.model, planned).spec)
    return spec


def function_spec(given: object) -> FunctionSpec | None:
    """For a loss or a selector, which is a function of the user's own and is named as a scorer is."""
    if callable(given):
        return FunctionSpec.of(given)
    spec = parse(given) if isinstance(given, str) and given.partition(":")[0] in _OWN_FUNCTIONS else None
    return spec if isinstance(spec, FunctionSpec) else None


def as_reward(name: str) -> RewardSpec | None:
    """The reward model behind a scorer's name, if there is one."""
    kind, _, rest = builtin.ALIASES.get(name, name).partition(":")
    alias = name if name in builtin.ALIASES else ""
    return replace(_reward(rest), alias=alias) if kind == "reward" and rest else None


def is_taste(name: str) -> bool:
    return name.partition(":")[:2] == ("taste", ":")


def _reward(text: str) -> RewardSpec:
    model, mark, query = text.partition("?")
    options = checked_options(query, "reward option", ["label", "input"], unquote_plus)
    if options.get("input", "both") not in ("both", "response"):
        raise unknown("reward input", options["input"], ["both", "response"])
    return RewardSpec(model, options.get("label"), options.get("input") == "response", mark + query)


def _judge(text: str) -> JudgeSpec:
    target, mark, query = text.partition("?")
    remote = is_address(target)
    known = [*_OF_THE_STANDARD, *(endpoint.OPTIONS if remote else ())]
    options = checked_options(query, f"option of a {'remote' if remote else 'local'} judge", known)
    if not (options.get("model") if remote else target):
        raise LabError(
            "The judge names no model. Write llm:MODEL, or llm:http://localhost:8000/v1?model=NAME."
        )
    if options.get("criteria") and "rubric" in options:
        raise LabError("Give the judge criteria or a rubric, not both.")
    served = Endpoint.parse(target, options, KEY_VARIABLE, _JUDGE_TIMEOUT_SECONDS) if remote else None
    return JudgeSpec(target, mark + query, served)


def _taste(text: str) -> TasteSpec:
    dataset, mark, query = text.partition("?")
    if not dataset:
        raise LabError("The taste names no dataset. Write taste:DATASET.")
    options = query_options(query)
    encoder = unquote(options.pop("encoder", ""))
    try:
        weights = {name: float(weight) for name, weight in options.items()}
        if all(map(math.isfinite, weights.values())):
            return TasteSpec(dataset, weights, encoder, mark + query)
    except ValueError:
        pass
    raise LabError(f"The weights of taste:{dataset} must be numbers. Leave them out to have them fitted.")


def _unregistered(db: Database, spec: RewardSpec | JudgeSpec) -> RewardSpec | JudgeSpec:
    """With the model itself in place of a registered name, since a run cannot look one up."""
    if not references.registered(db, spec.model):
        return spec
    model = references.resolve(db, spec.model)
    if not (model.endpoint and isinstance(spec, JudgeSpec)):
        return replace(spec, model=model.spec)
    address, _, query = model.spec.partition("?")
    options = query_options(query) | {"key-env": model.endpoint.key_variable} | spec.options
    return _judge(f"{address}?{_query(options)}")


def _query(options: Mapping[str, str]) -> str:
    return "&".join(map("=".join, options.items()))


def _read_rubric(file: str) -> str:
    try:
        rubric = Path(file).expanduser().read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise LabError(f"Cannot read the rubric {file} as UTF-8 text: {error}.") from error
    if not rubric:
        raise LabError(f"The rubric {file} is empty. Write in it what a good answer is like.")
    return rubric


def _no_such_scorer(text: str) -> LabError:
    forms = (
        "A scorer is a built-in name, reference:COLUMN, reward:MODEL, taste:DATASET, llm:MODEL or "
        "python:FILE.py:FUNCTION."
    )
    return LabError(f"{unknown('scorer', text, builtin.NAMES)} {forms}")
