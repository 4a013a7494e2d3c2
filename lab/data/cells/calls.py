"""Tool calls and tool definitions, read into OpenAI's shapes, and written as they came."""

from typing import Any

from lab.data.cells import nested, values
from lab.data.rows import BadRow, quoted
from lab.types import Message, Tool, without

_FUNCTION = '{"name": …, "arguments": …}'


def is_a_turn(turn: Any) -> bool:
    """Whether the turn is itself a call, as in ShareGPT and in OpenAI's Responses API."""
    return isinstance(turn, dict) and values.speaker(turn) in values.CALLS


def made_in(turn: dict[str, Any], content: Any, what: str) -> list[dict[str, Any]]:
    """The turn's calls. Their arguments stay text or an object, as they were given."""
    if is_a_turn(turn):
        given = turn if "arguments" in turn else content
    elif values.is_blank(given := nested.parsed(turn.get("tool_calls") or turn.get("function_call"))):
        return []
    listed = parsed if isinstance(parsed := nested.parsed(given), list) and parsed else [parsed]
    return [_call(values.json_value(call), what) for call in listed]


def _call(call: Any, what: str) -> dict[str, Any]:
    function = call.get("function") or call if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise BadRow(f"{what} has a tool call that cannot be read. Write it as JSON: {_FUNCTION}.")
    arguments = function.get("arguments", function.get("parameters"))
    read = {"name": function["name"], "arguments": {} if arguments is None else arguments}
    id = call.get("call_id") or call.get("id")
    noted = {"blank": call["blank"]} if call.get("blank") in ("empty", "null", "absent") else {}
    return {**({"id": str(id)} if id else {}), "type": "function", "function": read, **noted}


def could_be_tools(cell: Any) -> bool:
    """A column of that name may instead list words, such as the tools that a job takes."""
    return isinstance(cell, dict) or (str(cell).lstrip().startswith("[") and "{" in str(cell))


def definitions(cell: Any, what: str) -> list[Tool]:
    """Tools as a request lists them, or as bare functions. A provider's built-in ones have no function."""
    if values.is_blank(cell := nested.parsed(cell)):
        return []
    tools = []
    for tool in values.json_value([*map(nested.parsed, cell)] if isinstance(cell, list) else [cell]):
        if not isinstance(tool, dict):
            raise BadRow(f"{what} is not a list of tools. Write it as JSON, with an object for each tool.")
        if tool.get("type") in (None, "function"):
            function = tool.get("function") or {key: part for key, part in tool.items() if key != "type"}
            tool = {"type": "function", "function": _function(function, what)}
        tools.append(tool)
    return tools


def _function(function: Any, what: str) -> dict[str, Any]:
    if not isinstance(function, dict) or not isinstance(name := function.get("name"), str) or not name:
        raise BadRow(f'{what} has a tool with no "name". Give it one.')
    if not isinstance(function.get("parameters") or {}, dict):
        raise BadRow(f'In {what}, the "parameters" of {quoted(name)} are not an object. Give a JSON Schema.')
    return function


def note_blank(given: dict[str, Any], call: dict[str, Any]) -> None:
    """On the first call of a turn that has no text, note how it said so, for `written`."""
    blank = "absent" if "content" not in given else "null" if given["content"] is None else "empty"
    if blank != _usual_blank(call):
        call["blank"] = blank


def _usual_blank(call: dict[str, Any]) -> str:
    """A turn that only calls has a null content in OpenAI's logs, and none in TRL's rows."""
    return "null" if isinstance(call["function"]["arguments"], str) else "absent"


def written(turn: Message) -> dict[str, Any]:
    """For a file."""
    fields = dict(without([turn], "tools", "blank")[0])
    if turn["content"] or "tool_calls" not in turn:
        return fields
    first = turn["tool_calls"][0]
    blank = first.get("blank") or _usual_blank(first)
    if blank == "absent":
        del fields["content"]
    elif blank == "null":
        fields["content"] = None
    return fields
