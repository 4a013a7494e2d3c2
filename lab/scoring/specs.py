"""Scorer specs: the one place where their strings are parsed.

A spec's `str` is what runs and the registry store. Its `name` is the rater on votes and the judge of a
comparison, so neither may change between releases.
"""

import importlib.util
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, unquote_plus

from lab.errors import LabError, Remedy, unknown
from lab.inference import endpoint, references
from lab.inference.endpoint import Endpoint
from lab.names import checked_options, is_address, query_options, scorer_name
from lab.runs.folder import folder_of
from lab.scoring import builtin
from lab.scoring.llm import Standard
from lab.scoring.llm_endpoint import KEY_VARIABLE
from lab.store import datasets
from lab.store.database import Database
from lab.types import digest

CALLABLE = "callable:"
"""In a run's config, stands for an object that was pickled into the run's folder."""
TASTE = "taste:"
_JUDGE_TIMEOUT_SECONDS = 60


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
    """llm:MODEL or llm:ADDRESS?model=NAME, with criteria=TEXT or rubric=FILE, and reference=COLUMN"""

    model: str
    """Local weights, or an endpoint's address."""
    query: str
    endpoint: Endpoint | None = None

    def __str__(self) -> str:
        return f"llm:{self.model}{self.query}"

    @property
    def name(self) -> str:
        return scorer_name(str(self))

    @property
    def address(self) -> str | None:
        return self.model if self.endpoint else None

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
            return Standard(rubric=_read_rubric(options["rubric"]), reference=reference)
        return Standard(rubric=guidelines.strip(), reference=reference, from_dataset=bool(guidelines.strip()))


@dataclass(frozen=True)
class TasteSpec:
    """taste:DATASET, which is fitted to the votes as it is loaded, or frozen: taste:DATASET?length=0.5&…"""

    dataset: str
    weights: tuple[tuple[str, float], ...] = ()
    """Per unit of each attribute."""
    encoder: str = ""
    """What measured staying on topic, unless word overlap did."""

    def __str__(self) -> str:
        options = {name: f"{weight:g}".replace("+", "") for name, weight in sorted(self.weights)}
        options |= {"encoder": quote(self.encoder)} if self.encoder else {}
        return f"{self.name}?{_query(options)}" if self.weights else self.name

    @property
    def name(self) -> str:
        return TASTE + self.dataset


ScorerSpec = NamedSpec | PythonSpec | ReferenceSpec | RewardSpec | JudgeSpec | TasteSpec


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
    if text.startswith(TASTE):
        return _taste(rest)
    if kind == "python":
        file, _, function = rest.rpartition(":")
        return PythonSpec(Path(file).expanduser().resolve(), function)
    if text.startswith(CALLABLE):
        return NamedSpec(rest, CALLABLE)
    raise _no_such_scorer(text)


def resolve(root: Path, text: str, db: Database | None = None) -> ScorerSpec:
    """A checked spec that means the same from any working folder. With `db`, its model may be registered."""
    spec = parse(text)
    if db and isinstance(spec, RewardSpec | JudgeSpec) and ":" in text:
        spec = _unregistered(db, spec)
    if isinstance(spec, JudgeSpec) and "rubric" in spec.options:
        spec.standard("")
        file = Path(unquote(spec.options["rubric"])).expanduser().resolve()
        spec = replace(spec, query="?" + _query(spec.options | {"rubric": quote(str(file))}))
    if isinstance(spec, PythonSpec):
        spec.load()
    if isinstance(spec, TasteSpec) and not spec.weights:
        if not db:
            raise LabError(
                f"A run cannot read votes, so it needs the weights of {spec} written out.",
                Remedy("Print that reward", "taste", spec.dataset),
            )
        datasets.get(db, spec.dataset)
    if isinstance(spec, RewardSpec):
        run = folder_of(root, spec.model)
        if not (run or ":" in text or "/" in text):
            raise _no_such_scorer(text)
        if run and (stage := run.spec().stage) != "reward":
            raise LabError(
                f'"{run.name}" is a {stage} run, not a reward run.', Remedy("Train one", "train", "reward")
            )
    if isinstance(spec, RewardSpec) or (isinstance(spec, JudgeSpec) and not spec.address):
        return replace(spec, model=references.local(root, spec.model).spec)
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
    options = checked_options(query, "reward option", ["label", "input"], unquote_plus)
    if options.get("input", "both") not in ("both", "response"):
        raise unknown("reward input", options["input"], ["both", "response"])
    return RewardSpec(model, options.get("label"), options.get("input") == "response", mark + query)


def _judge(text: str) -> JudgeSpec:
    target, mark, query = text.partition("?")
    remote = is_address(target)
    known = ["criteria", "rubric", "reference", *(endpoint.OPTIONS if remote else ())]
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
    dataset, _, query = text.partition("?")
    if not dataset:
        raise LabError("The taste names no dataset. Write taste:DATASET.")
    options = query_options(query)
    encoder = unquote(options.pop("encoder", ""))
    try:
        weights = tuple((name, float(weight)) for name, weight in options.items())
        if all(math.isfinite(weight) for _, weight in weights):
            return TasteSpec(dataset, weights, encoder)
    except ValueError:
        pass
    raise LabError(
        f"The weights of {TASTE}{dataset} must be numbers.", Remedy("Print them", "taste", dataset)
    )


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
