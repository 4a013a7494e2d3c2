"""Reading the settings that a run stored, which an earlier release may have written."""

from collections.abc import Mapping
from typing import Any

from lab.config.stages import STAGES, RunConfig

# Format 1's value of each setting whose default has changed since, or that it did not have.
FORMAT_1: dict[str, dict[str, Any]] = {
    "dpo": {"strength": 1.0, "recipe": "standard"},
    "kto": {"strength": 1.0},
    "ppo": {"strength": 1.0, "max_completion_length": 32},
    "grpo": {"strength": 1.0, "max_completion_length": 32},
}


def stored_config(stage: str, values: Mapping[str, Any]) -> RunConfig:
    """A run resumes with the recipe that it began with."""
    return STAGES[stage](**{**_earlier_defaults(stage, values), **values})


def is_same(stage: str, asked: RunConfig, values: Mapping[str, Any]) -> bool:
    """Whether asking for this would have made the stored run, under the defaults of its day."""
    defaults = _earlier_defaults(stage, values)
    unset = {name: value for name, value in defaults.items() if name not in asked.model_fields_set}
    return asked.model_copy(update=unset) == stored_config(stage, values)


def _earlier_defaults(stage: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {} if "strength" in values else FORMAT_1.get(stage, {})
