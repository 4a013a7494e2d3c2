"""Reading one cell. `what` is how a message refers to it."""

import math
import re
import unicodedata
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from lab.data.rows import BadRow, column_key, quoted
from lab.types import Conversation, Label, Message, Ranking, Split

_ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "ai", "function_call"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "observation", "function"), "tool"),
}
Preference = tuple[Ranking, Label | None]
FIRST: Preference = (((0,), (1,)), None)
SECOND: Preference = (((1,), (0,)), None)
TIE: Preference = (((0, 1),), None)
_PREFERENCES: dict[str, Preference] = {
    **dict.fromkeys(("a", "1", "left", "first", "model_a", "response_a", "response_1"), FIRST),
    **dict.fromkeys(("b", "2", "right", "second", "model_b", "response_b", "response_2"), SECOND),
    **dict.fromkeys(("0", "tie", "draw", "equal", "same", "both"), TIE),
    **dict.fromkeys(("tie_(bothbad)", "both_bad", "bothbad", "neither"), (((0, 1),), "bad")),
}
_BOOLEANS = {
    **dict.fromkeys(("true", "1", "yes", "good", "desirable", "positive", "chosen"), True),
    **dict.fromkeys(("false", "0", "-1", "no", "bad", "undesirable", "negative", "rejected"), False),
}
_SPLITS: dict[Split, str] = {
    "test": r"test(ing)?|val(id(ation)?)?|dev|eval(uation)?|h[eo]ld[\W_]?out",
    "train": r"train(ing)?",
}


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or (isinstance(value, list | dict) and not value)


def is_chat(value: Any) -> bool:
    """Whether the value is a message, or a list of them."""
    if isinstance(value, dict) and "messages" in value:
        return True
    turn = value[0] if isinstance(value, list) and value else value
    return isinstance(turn, dict) and ("role" in turn or "from" in turn)


def text(value: Any, what: str) -> str:
    """The value exactly as written, which may be empty."""
    if isinstance(value, str):
        if not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise BadRow(f"{what} holds half of a character, as when an emoji is cut in two. Remove it.")
        return str(value)
    if isinstance(value, bool):
        return str(value).lower()
    if is_blank(value):
        raise BadRow(f"{what} is empty. Fill it in or remove the row.")
    if isinstance(value, bytes):
        return text(value.decode(errors="surrogateescape"), what)
    if isinstance(value, list | dict | tuple):
        raise BadRow(f"{what} holds a list or an object where text should be. Give it as text.")
    return str(value)


def filled(value: Any, what: str) -> str:
    return text(None if is_blank(value) else value, what)


def conversation(value: Any, what: str) -> Conversation:
    if isinstance(value, dict):
        value = value.get("messages", [value])
    if not isinstance(value, list) or not value:
        raise BadRow(f"{what} has no messages. Fill it in or remove the row.")
    return [_message(turn, f"{what}, turn {number},") for number, turn in enumerate(value, 1)]


def history(value: Any, what: str) -> Conversation:
    """Earlier turns, as messages or as Alpaca's [question, answer] pairs."""
    if is_chat(value):
        return conversation(value, what)
    if not isinstance(value, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in value):
        raise BadRow(f"{what} is not a list of [question, answer] pairs. Correct it, or empty it.")
    return [
        Message(role=role, content=text(content, what))
        for pair in value
        for role, content in zip(("user", "assistant"), pair, strict=True)
    ]


def preference(value: Any) -> Preference | None:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, dict):  # Label Studio's
        value = "tie" if value.get("selected") == "none" else value.get("selected")
    return _PREFERENCES.get(column_key(keyword(value)))


def boolean(value: Any) -> bool | None:
    return _BOOLEANS.get(keyword(value))


def split(value: Any) -> Split | None:
    """The split that a name such as "Test set" or "train_prefs" means."""
    name = keyword(value)
    return next(
        (s for s, words in _SPLITS.items() if re.search(rf"(?<![a-z])({words})(?![a-z])", name)), None
    )


def number(value: Any, what: str) -> float | None:
    if is_blank(value):
        return None
    try:
        if math.isfinite(result := float(value)):
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadRow(f"{what} is {quoted(value)}, which is not a number. Correct it, or empty it.")


def timestamp(value: Any, what: str) -> float | None:
    """Unix time, given as a number or as an ISO date, which is in UTC unless it says otherwise."""
    try:
        return number(value, what)
    except BadRow:
        try:
            when = datetime.fromisoformat(str(value))
            return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
        except (ValueError, OverflowError):
            raise BadRow(
                f"{what} is {quoted(value)}, which is not a time. Correct it, or empty it."
            ) from None


def keyword(value: Any) -> str:
    """The value without the ways that people and spreadsheets vary a word: "Tie.", "１", "1,0", "1E+00"."""
    return _normalize(str(value)[:100])


@lru_cache(maxsize=1024)
def _normalize(typed: str) -> str:
    word = unicodedata.normalize("NFKC", typed).strip().casefold().removesuffix(".")
    return re.sub(r"^\+?(-?\d)(?:[.,]0{1,2})?(?:e\+?0+)?$", r"\1", word)


def _message(turn: Any, what: str) -> Message:
    if not isinstance(turn, dict):
        raise BadRow(f'{what} is not a message. Write it as {{"role": …, "content": …}}.')
    speaker = turn.get("role") or turn.get("from")
    role = _ROLES.get(keyword(speaker))
    if role is None:
        raise BadRow(f"{what} has the role {quoted(speaker)}. Use system, user, assistant or tool.")
    if turn.get("tool_calls"):
        raise BadRow(f"{what} is a tool call, and the lab stores only text. Write the call as text.")
    content = next((turn[key] for key in ("content", "value", "text") if turn.get(key) is not None), None)
    if isinstance(content, list):
        return Message(role=role, content="".join(_part(part, what) for part in content))
    return Message(role=role, content=text(content, what))


def _part(part: Any, what: str) -> str:
    if not isinstance(part, dict):
        return text(part, what)
    if part.get("type", "text") not in ("text", "input_text", "output_text"):
        raise BadRow(f"{what} has a part of type {quoted(part['type'])}, and the lab stores only text.")
    return text(part["value"] if part.get("text") is None and "value" in part else part.get("text"), what)
