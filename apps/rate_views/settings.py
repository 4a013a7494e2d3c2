"""A stage's form, derived from its config."""

from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lab import LabError
from lab.api.services.registry import Registry, settable
from lab.config.presets import PRESETS
from lab.config.stages import STAGES, RunConfig

FROM_VOTES = "reward+ppo"
"""Not a stage but two. Its form is PPO's, with the reward run's choice of voters."""
VOTERS = ("exclude_raters", "scorer_votes")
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
    config, presets = STAGES[stage].model_fields, PRESETS[preset].settings
    found = (
        Field(name, config[name].description or "", _shown(presets.get(name, config[name].default)), choices)
        for name, choices in settable(stage).items()
    )
    return sorted(found, key=lambda field: (field.name not in _FIRST, field.name in RunConfig.model_fields))


def filled_in(form: str) -> dict[str, str]:
    """The form's filled-in values, as text for the config to validate. `form` is a JSON object."""
    try:
        values = TypeAdapter(dict[str, str]).validate_json(form or "{}")
    except ValidationError:
        raise LabError("The settings were not understood. Reload the page.") from None
    return {name: text.strip() for name, text in values.items() if text.strip()}


def checked(registry: Registry, stage: str, form: str) -> dict[str, Any]:
    values = filled_in(form)
    voters = {name: values.pop(name) for name in VOTERS if stage == FROM_VOTES and name in values}
    return registry.settings("ppo" if stage == FROM_VOTES else stage, values) | voters


def _shown(default: Any) -> str:
    if isinstance(default, list):
        return ", ".join(default) or "none"
    return "auto" if default is None else str(default).lower() if isinstance(default, bool) else str(default)
