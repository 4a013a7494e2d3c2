"""A garden centre's assistant, which calls tools. All of it is model-written."""

import json

SYSTEM = {"role": "system", "content": "You help the customers of a garden centre."}
STOCK = {
    "type": "function",
    "function": {
        "name": "check_stock",
        "description": "How many of a plant a shop has.",
        "parameters": {
            "type": "object",
            "properties": {
                "plant": {"type": "string", "description": "Its common name."},
                "shop": {"type": "string", "enum": ["north", "south"]},
                "at_least": {"type": "integer", "minimum": 1},
            },
            "required": ["plant"],
        },
    },
}
HOURS = {"type": "function", "function": {"name": "opening_hours", "parameters": {"type": "object"}}}
TOOLS = [STOCK, HOURS]


def call(name="check_stock", id="c1", **arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def calling(*calls, content=None):
    return {"role": "assistant", "content": content, "tool_calls": list(calls)}


def result(content, id="c1"):
    return {"role": "tool", "content": content, "tool_call_id": id}


def conversation(plant):
    return [
        SYSTEM,
        {"role": "user", "content": f"Have you any {plant}?"},
        calling(call(plant=plant)),
        result('{"count": 12, "price": 4.5}'),
        {"role": "assistant", "content": f"Yes, we have 12 {plant}."},
    ]


def logged(turns):
    """The request that had the last turn for its reply."""
    choice = {"message": turns[-1], "finish_reason": "tool_calls" if "tool_calls" in turns[-1] else "stop"}
    return {
        "request": {"model": "live", "tools": TOOLS, "messages": turns[:-1]},
        "response": {"model": "live", "choices": [choice]},
    }
