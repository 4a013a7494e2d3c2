"""What both apps show of a conversation and of an answer, as plain values, with no call's id."""

import json
from collections.abc import Sequence
from typing import Any

from lab.tools import as_fields, misfit, parameters_of
from lab.types import Answer, Conversation, Message, Tool, ToolCall, tools_of

View = dict[str, Any]


def of_call(call: ToolCall, tools: Sequence[Tool]) -> View:
    """Arguments that cannot be read are shown as they were `written`."""
    return {
        "name": call.name,
        "fields": as_fields(call, tools),
        "written": call.arguments if call.values is None else "",
        "problem": misfit(call, tools) if tools and call.name else "",
    }


def of_answer(answer: Answer, tools: Sequence[Tool] = ()) -> View:
    calls = [of_call(call, tools) for call in answer.calls]
    return {"text": answer.text, "ended": answer.ended, "calls": calls, "reasoning": answer.reasoning}


def of_prompt(prompt: Conversation) -> list[View]:
    """A result is labelled with its tool, and has `fields` if it is a JSON object."""
    views = []
    names: dict[str | None, str] = {}
    for turn in prompt:
        answer = Answer.of(turn)
        view = {"role": turn["role"], **of_answer(answer, tools_of(prompt))}
        names |= {call.id: call.name for call in answer.calls}
        if turn["role"] == "tool":
            name = turn.get("name") or names.get(turn.get("tool_call_id"), "")
            view |= {"role": "result", "tool": name, "fields": _result_fields(turn)}
        views.append(view)
    return views


def of_tools(prompt: Conversation) -> list[View]:
    return [_tool(tool["function"]) for tool in tools_of(prompt)]


def _tool(function: dict[str, Any]) -> View:
    required = (function.get("parameters") or {}).get("required")
    parameters = [
        {
            "name": name,
            "about": str(schema.get("description") or ""),
            "kind": schema["type"] if isinstance(schema.get("type"), str) else "",
            "required": isinstance(required, list) and name in required,
            "choices": list(map(_plain, schema["enum"])) if isinstance(schema.get("enum"), list) else [],
        }
        for name, schema in parameters_of(function).items()
    ]
    return {
        "name": function["name"],
        "about": str(function.get("description") or ""),
        "parameters": parameters,
    }


def _result_fields(turn: Message) -> list[tuple[str, str]]:
    values = ToolCall("", turn["content"]).values or {}
    return [(name, _plain(value)) for name, value in values.items()]


def _plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
