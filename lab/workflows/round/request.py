"""From what a user asks of a round to its settings. Whatever is not given is as in the round before."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lab.config.parse import stage_config, validated
from lab.config.round import RoundSettings
from lab.errors import LabError, unknown
from lab.inference import references
from lab.inference.references import ModelLike
from lab.rating.selection import SELECTORS, Selector
from lab.runs import placement
from lab.scoring import specs
from lab.scoring.specs import FunctionSpec, ScorerLike
from lab.store.database import Database


@dataclass(frozen=True)
class RoundRequest:
    model: ModelLike | None = None
    votes: int | None = None
    scorer: ScorerLike | None = None
    selector: str | Selector | None = None
    guided: bool | None = None
    also: Sequence[ModelLike] | None = None
    max_new_tokens: int | None = None
    candidates: int | None = None
    training: Mapping[str, Any] = field(default_factory=dict)
    now: bool = False
    """Train on the votes so far, without waiting for the rest."""
    cancel: bool = False


def settings_of(db: Database, request: RoundRequest, earlier: RoundSettings | None) -> RoundSettings:
    training = _training({**(earlier.training if earlier else {}), **request.training})
    given = {
        "model": None if request.model is None else _trainable(db, request.model),
        "votes": request.votes,
        "scorer": request.scorer and str(specs.resolve(db.root, request.scorer, db)),
        "selector": None if request.selector is None else _selector(request.selector),
        "guided": request.guided,
        "also": None if request.also is None else [_answerer(db, model) for model in request.also],
        "max_new_tokens": request.max_new_tokens,
        "candidates": request.candidates,
        "training": training,
    }
    before = earlier.model_dump() if earlier else {}
    values = before | {key: value for key, value in given.items() if value is not None}
    if "model" not in values:
        values["model"] = placement.default_model(db.root, stage_config("dpo", training))
    return validated(RoundSettings, values | {"scorer": values.get("scorer") or None})


def selector_of(request: RoundRequest, settings: RoundSettings) -> Selector:
    if named := SELECTORS.get(settings.selector):
        return named
    return _function(request.selector or settings.selector).load()


def _trainable(db: Database, model: ModelLike) -> str:
    found = references.resolve(db, model)
    found.check_trainable()
    return found.name if found.registered and found.system else found.spec


def _answerer(db: Database, model: ModelLike) -> str:
    found = references.resolve(db, model)
    if not found.endpoint:
        found.weights()
    return found.name if found.registered else found.spec


def _selector(selector: str | Selector) -> str:
    if isinstance(selector, str) and selector in SELECTORS:
        return selector
    (spec := _function(selector)).load()
    return str(spec)


def _function(selector: str | Selector) -> FunctionSpec:
    if spec := specs.function_spec(selector):
        return spec
    raise unknown("selector", str(selector), [*SELECTORS, "python:FILE.py:FUNCTION"])


def _training(settings: dict[str, Any]) -> dict[str, Any]:
    """Checked now, so that a mistake does not wait for the votes."""
    if "callbacks" in settings:
        raise LabError("A round takes no callbacks. Give them to a run of your own, with Workspace.train.")
    config = stage_config("dpo", settings)
    if config.trl:
        from lab.train import options  # It imports TRL, which takes seconds.

        options.check("dpo", config)
    return settings
