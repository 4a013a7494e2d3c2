"""Reading a conversation into OpenAI's chat messages, whichever API or dataset wrote it."""

import json
from collections.abc import Iterator
from typing import Any

from lab.data.cells import calls, values
from lab.data.rows import BadRow, quoted
from lab.types import Conversation, Message

_WEIGHTS = ("weight", "loss_weight", "loss", "train", "training")


def conversation(value: Any, what: str) -> Conversation:
    """Some formats give reasoning and each call a turn of their own. They join the assistant's turn."""
    if isinstance(value, dict):
        value = value.get("messages", [value])
    turns: Conversation = []
    thoughts: list[Any] = []
    for number, given in enumerate(value if isinstance(value, list) else (), 1):
        thoughts.append(given)
        if values.is_reasoning(given):
            continue
        turn = _message(given, f"{what}, turn {number},")
        if calls.is_a_turn(given) and turns and turns[-1]["role"] == "assistant":
            turns[-1].setdefault("tool_calls", []).extend(turn["tool_calls"])
        else:
            turns.append(turn)
        if turn["role"] == "assistant" and (reasoning := "\n\n".join(_reasoning(thoughts))):
            turns[-1].setdefault("reasoning_content", values.text(reasoning, what))
        thoughts = []
    if not turns:
        raise BadRow(f"{what} has no messages. Fill it in or remove the row.")
    return turns


def history(value: Any, what: str) -> Conversation:
    """Earlier turns, as messages or as Alpaca's [question, answer] pairs."""
    if values.is_chat(value):
        return conversation(value, what)
    if not isinstance(value, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in value):
        raise BadRow(f"{what} is not a list of [question, answer] pairs. Correct it, or empty it.")
    return [
        Message(role=role, content=values.text(content, what))
        for pair in value
        for role, content in zip(("user", "assistant"), pair, strict=True)
    ]


def _message(turn: Any, what: str) -> Message:
    if not isinstance(turn, dict):
        raise BadRow(f'{what} is not a message. Write it as {{"role": …, "content": …}}.')
    if (speaker := values.role(turn)) is None:
        named = turn.get("role") or turn.get("from")
        raise BadRow(f"{what} has the role {quoted(named)}. Use system, user, assistant or tool.")
    if turn.get("images") or turn.get("files"):
        raise BadRow(f"{what} has images or files, and the lab stores only text. Remove the row.")
    content = _first(turn, "content", "value", "text", "output")
    if made := calls.made_in(turn, content, what):
        if speaker != "assistant":
            raise BadRow(f"{what} has a tool call, and only the assistant can make one. Correct its role.")
        silent = content is None or calls.is_a_turn(turn)
        message = Message(role=speaker, content="" if silent else _text(content, what), tool_calls=made)
        if not (message["content"] or calls.is_a_turn(turn)):
            calls.note_blank(turn, made[0])
    elif speaker == "tool":
        message = _result(turn, content, what)
    else:
        message = Message(role=speaker, content=_text(content, what))
    if speaker == "assistant" and any(values.boolean(turn[key]) is False for key in _WEIGHTS if key in turn):
        message["weight"] = 0
    return message


def _result(turn: dict[str, Any], content: Any, what: str) -> Message:
    """One that is data, and neither text nor parts, becomes JSON."""
    parts = isinstance(content, list) and any(isinstance(part, dict) and "type" in part for part in content)
    if values.is_structured(content) and not parts:
        content = json.dumps(values.json_value(content), ensure_ascii=False)
    result = Message(role="tool", content=_text(content, what))
    if id := _first(turn, "tool_call_id", "call_id"):
        result["tool_call_id"] = values.text(id, what)
    if turn.get("name"):
        result["name"] = values.text(turn["name"], what)
    return result


def _text(content: Any, what: str) -> str:
    if isinstance(content, list):
        content = "".join(_part(part, what) for part in content if not values.is_reasoning(part))
    return values.text(content, what)


def _part(part: Any, what: str) -> str:
    if not isinstance(part, dict):
        return values.text(part, what)
    if part.get("type", "text") not in ("text", "input_text", "output_text"):
        raise BadRow(f"{what} has a part of type {quoted(part['type'])}, and the lab stores only text.")
    return values.text(_first(part, "text", "value"), what)


def _reasoning(items: Any) -> Iterator[str]:
    """What can be read of it, in messages and in their parts. Encrypted reasoning has no text."""
    for item in items if isinstance(items, list) else ():
        if values.is_reasoning(item):
            thought = _first(item, "thinking", "text", "value", "content") or item.get("summary")
            parts = thought if isinstance(thought, list) else [{"text": thought}]
            texts = [part.get("text") for part in parts if isinstance(part, dict)]
        elif isinstance(item, dict):
            texts = [next(filter(None, map(item.get, values.REASONING)), None)]
            yield from _reasoning(item.get("content"))
        else:
            continue
        yield from (text for text in texts if isinstance(text, str) and text)


def _first(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)
