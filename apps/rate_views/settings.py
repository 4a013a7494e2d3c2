"""A stage's form, derived from its config, and the settings that a browser may give.

Numbers, switches and fixed choices are always offered. A free-text setting could name code or a
path, so it is offered only if it is listed here.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from lab import LabError
from lab.config.presets import PRESETS
from lab.config.stages import NOT_FOR_BROWSERS, STAGES, RunConfig

FROM_VOTES = "reward+ppo"
"""Not a stage but two. Its form is PPO's, with the reward run's choice of voters."""
VOTERS = ("exclude_raters", "scorer_votes")
_PLAIN_TEXT = {"exclude_raters", "metric_for_best_model", "ptx_dataset", "stop_on"}
_NARROWED = {"loss": ["logsigmoid", "margin"]}
MODEL_NAMES = {"critic"}
"""These are text too, and the caller must check them as it does the model."""
_FIRST = ("learning_rate", "num_train_epochs", "max_steps")


@dataclass(frozen=True)
class Field:
    name: str
    help: str
    default: str
    choices: list[str]
    """Empty when the value is typed."""


def fields(stage: str, preset: str) -> list[Field]:
    """The most used first, then the stage's own, then those of every stage."""
    if stage == FROM_VOTES:
        return fields("ppo", preset) + [field for field in fields("reward", preset) if field.name in VOTERS]
    found = []
    for name, info in STAGES[stage].model_fields.items():
        kinds = list(_kinds(info.annotation))
        choices = _NARROWED.get(name) or [kind for kind in kinds if isinstance(kind, str)]
        if kinds == [bool]:
            choices = ["true", "false"]
        allowed = choices or set(kinds) <= {int, float} or name in _PLAIN_TEXT | MODEL_NAMES
        if allowed and name not in NOT_FOR_BROWSERS:
            default = PRESETS[preset].settings.get(name, info.default)
            found.append(Field(name, info.description or "", _shown(default), choices))
    return sorted(found, key=lambda field: (field.name not in _FIRST, field.name in RunConfig.model_fields))


def given(stage: str, preset: str, form: str) -> dict[str, str]:
    """The form's filled-in values, as text for the config to validate. `form` is a JSON object."""
    try:
        values = TypeAdapter(dict[str, str]).validate_python(json.loads(form or "{}"))
    except (ValidationError, ValueError):
        raise LabError("The settings were not understood. Reload the page.") from None
    offered = {field.name: field for field in fields(stage, preset)}
    filled = {name: text.strip() for name, text in values.items() if text.strip()}
    for name, text in filled.items():
        if name not in offered or (offered[name].choices and text not in offered[name].choices):
            raise LabError(f"{name}={text} cannot be set from a browser. Use lab train, or Python.")
    return filled


def _kinds(annotation: Any) -> Iterator[Any]:
    """The types and literal values in an annotation, less None."""
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    elif get_origin(annotation):
        for argument in get_args(annotation):
            yield from _kinds(argument)
    elif annotation is not NoneType:
        yield annotation


def _shown(default: Any) -> str:
    if isinstance(default, list):
        return ", ".join(default) or "none"
    return "auto" if default is None else str(default).lower() if isinstance(default, bool) else str(default)
