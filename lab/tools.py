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


def parameters_of(function: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each argument's schema, by name."""
    listed = (function.get("parameters") or {}).get("properties")
    named = listed.items() if isinstance(listed, dict) else ()
    return {name: schema if isinstance(schema, dict) else {} for name, schema in named}


def as_fields(call: ToolCall, tools: Sequence[Tool]) -> list[tuple[str, str]]:
    """Each argument as a person reads and types it: as JSON, but without quotes that are not needed."""

    def text(name: str, value: Any) -> str:
        bare = value and isinstance(value, str) and _typed(value, call.name, name, tools) == value
        return value if bare else json.dumps(value, ensure_ascii=False)

    return [(name, text(name, value)) for name, value in (call.values or {}).items()]


def from_fields(tool: str, fields: Sequence[tuple[str, str]], tools: Sequence[Tool]) -> ToolCall:
    """The reverse of `as_fields`. An empty field is no argument."""
    values = {name: _typed(text, tool, name, tools) for name, text in fields if text}
    return ToolCall(tool, json.dumps(values, ensure_ascii=False))


def _typed(text: str, tool: str, name: str, tools: Sequence[Tool]) -> Any:
    """The text as JSON, unless it is not JSON, or the schema wants a string there."""
    try:
        json.dumps(value := json.loads(text), allow_nan=False)
    except (ValueError, RecursionError):
        return text
    function: dict[str, Any] = next((one["function"] for one in tools if one["function"]["name"] == tool), {})
    shared = (function.get("parameters") or {}).get("$defs", {})
    schema = {"$defs": shared, **parameters_of(function).get(name, {})}
    is_string = schema.get("type") == "string" or not _violation(text, schema)
    return text if is_string and _violation(value, schema) else value


def _violation(values: Any, schema: dict[str, Any]) -> str | None:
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
