"""A prompt's tools, and whether a call fits them. The lab never runs a tool."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from lab.types import Conversation, Tool, ToolCall, as_text, tools_of

_PATTERN_SECONDS = 0.5
_LONGEST_REASON = 200


def uses_tools(conversation: Conversation) -> bool:
    return any("tools" in turn or "tool_calls" in turn for turn in conversation)


def as_judged(prompt: Conversation) -> str:
    """As text, after any tools, since a judge cannot weigh a call without knowing what could be called."""
    lines = [json.dumps(tool["function"], ensure_ascii=False) for tool in tools_of(prompt)]
    listed = "\n".join(["Tools that the assistant can call:", *lines])
    return f"{listed}\n\n{as_text(prompt)}" if lines else as_text(prompt)


def misfit(call: ToolCall, tools: Sequence[Tool]) -> str | None:
    """A sentence that says what is wrong with the call, or None if it names a tool and fits its schema."""
    schemas = {tool["function"]["name"]: tool["function"].get("parameters") or {} for tool in tools}
    if call.name not in schemas:
        return f'There is no tool "{call.name}".'
    if (values := call.values) is None:
        return f"The arguments of {call.name} are not a JSON object."
    if reason := _violation(values, schemas[call.name]):
        return f"The arguments of {call.name} do not fit its schema: {reason[:_LONGEST_REASON]}."
    return None


def first_misfit(calls: Sequence[ToolCall], tools: Sequence[Tool]) -> str | None:
    """For calls that a person wrote. Where no tools are listed, any name and any arguments will do."""
    listed = tools or [{"function": {"name": call.name}} for call in calls if call.name]
    return next(filter(None, (misfit(call, listed) for call in calls)), None)


def _violation(values: dict[str, Any], schema: dict[str, Any]) -> str | None:
    """A schema that cannot be applied finds none, since the call is not at fault."""
    from jsonschema import Draft202012Validator, validators  # It takes a tenth of a second to import.
    from jsonschema.exceptions import best_match
    from referencing import Registry

    try:
        dialect = validators.validator_for(schema, default=Draft202012Validator)
        # Without a registry of its own, jsonschema would download any address that a "$ref" names.
        validator = _with_timed_patterns(dialect)(schema, registry=Registry())
        error = best_match(validator.iter_errors(values))
    except Exception:  # jsonschema leaves it undefined what a faulty schema raises.
        return None
    if error is None:
        return None
    place = ".".join(map(str, error.absolute_path))
    return f"in {place}, {error.message}" if place else error.message


@cache
def _with_timed_patterns(dialect: type) -> type:
    from jsonschema import validators

    return validators.extend(dialect, {"pattern": _pattern})


def _pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[Exception]:
    """The "pattern" keyword with a time limit, since some patterns take for ever on some texts."""
    import regex
    from jsonschema import ValidationError

    if isinstance(instance, str) and not regex.search(pattern, instance, timeout=_PATTERN_SECONDS):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")
