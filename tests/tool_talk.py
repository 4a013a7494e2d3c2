"""Two tools and conversations that call them. All of it is model-written."""

import json

from lab.types import Answer, ToolCall


def tool(name, description, **properties):
    schema = {"type": "object", "required": list(properties), "properties": properties}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


TOOLS = [
    tool("find", "Look a thing up", thing={"type": "string"}),
    tool("buy", "Order", n={"type": "integer"}),
]


def call(name, id="", **arguments):
    return ToolCall(name, json.dumps(arguments), id)


def calling(*calls, text="", reasoning=""):
    return Answer(text, calls=calls, reasoning=reasoning)


def asking(text):
    return [{"role": "user", "content": text, "tools": TOOLS}]


def result(text, id=""):
    return {"role": "tool", "content": text} | ({"tool_call_id": id} if id else {})


def logged(prompt, answer):
    """As a row of TRL's."""
    turns = [{key: value for key, value in turn.items() if key != "tools"} for turn in prompt]
    return {"messages": [*turns, answer.message], "tools": TOOLS}
