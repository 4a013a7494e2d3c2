"""Parses and validates settings from the command line, YAML and Python."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from lab.config.presets import PRESETS
from lab.config.stages import STAGES, RunConfig
from lab.errors import LabError, unknown

M = TypeVar("M", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """Close to YAML 1.2, where PyYAML is 1.1: 5e-4 is a number, and no, on, 12:30 and 2026-01-01 are text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML would keep only the last of two equal keys: https://github.com/yaml/pyyaml/issues/165"""
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f'"{key.value}" is given twice', problem_mark=key.start_mark
                )
            seen.add(key.value)
        return node


for _tag, _pattern in {
    "null": r"~|null|None|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(\.[0-9]+|[0-9]+\.[0-9]*|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), None)


def validated(model: type[M], values: Mapping[str, Any]) -> M:
    try:
        return model(**values)
    except ValidationError as failure:
        error = failure.errors()[0]
        key, message = ".".join(map(str, error["loc"][:1])), error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            raise unknown("setting", key, model.model_fields) from None
        if error["type"] == "missing":
            about = model.model_fields[key].description or ""
            raise LabError(f'"{key}" must be given. {about}'.strip()) from None
        raise LabError(f"{key}={error['input']!r} is not valid. {message}." if key else message) from None


def stage_config(stage: str, settings: Mapping[str, Any]) -> RunConfig:
    """The stage's config. Keys that the lab does not know are set aside in `trl`, to be checked there."""
    if stage not in STAGES:
        raise unknown("stage", stage, STAGES)
    model, given = STAGES[stage], dict(settings)
    preset = str(given.pop("preset", None) or "balanced")
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    passed = given.pop("trl", None) or {}
    if not isinstance(passed, Mapping):
        raise LabError(f"trl={passed!r} is not valid. It should map TRL's options to their values.")
    given = {**passed, **given}
    own = {k: v for k, v in {**PRESETS[preset].settings, **given}.items() if k in model.model_fields}
    return validated(model, {**own, "trl": {k: v for k, v in given.items() if k not in own}})


def value_of(text: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError:
        return text


def assignments(words: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE words from a command line."""
    values = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not key or not equals:
            raise LabError(f'"{word}" is not a setting. Write it as KEY=VALUE, such as learning_rate=1e-4.')
        values[key] = value_of(text)
    return values


def load_yaml(path: Path) -> Any:
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise LabError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise LabError(f"{path}{line} is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise LabError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    if (values := load_yaml(path)) is None:
        return {}
    if not isinstance(values, dict):
        raise LabError(f'{path} should hold settings, one "key: value" per line.')
    return {str(key): value for key, value in values.items()}
