"""Reading one cell. `what` is how a message refers to it."""

import math
import re
import unicodedata
from collections.abc import Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from lab.data.rows import BadRow, Number, quoted
from lab.types import Split

CALLS = ("function_call", "tool_call")
"""The roles of a turn that is nothing but a call."""
REASONING = ("reasoning_content", "reasoning", "thinking", "thought")
_ITEMS = ("function_call", "function_call_output")
"""In OpenAI's Responses API, these types stand in for a role."""
_ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "ai", *CALLS), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "observation", "function", "tool_response", "function_call_output"), "tool"),
}
_BOOLEANS = {
    **dict.fromkeys(("true", "1", "yes", "good", "desirable", "positive", "chosen"), True),
    **dict.fromkeys(("false", "0", "-1", "no", "bad", "undesirable", "negative", "rejected"), False),
}
_SPLITS: dict[Split, str] = {
    "test": r"test(ing)?|val(id(ation)?)?|dev|eval(uation)?|h[eo]ld[\W_]?out",
    "train": r"train(ing)?",
}
_TIME: TypeAdapter[float | datetime] = TypeAdapter(FiniteFloat | datetime)


class Each(list):
    """One field from each item of a list, such as every choice's message. It is never a conversation."""


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or (isinstance(value, list | dict) and not value)


def is_chat(value: Any) -> bool:
    """Whether the value is a message, a list of them, or an object that holds them."""
    return is_turns(value) or (isinstance(value, dict) and "messages" in value)


def is_turns(value: Any) -> bool:
    ends = value[:1] + value[-1:] if isinstance(value, list) and not isinstance(value, Each) else [value]
    return any(
        isinstance(turn, dict) and ("role" in turn or "from" in turn or speaker(turn)) for turn in ends
    )


def is_several(value: Any) -> bool:
    """Whether the value is a list of answers, and not one conversation."""
    return isinstance(value, list) and bool(value) and not is_turns(value)


def is_texts(value: Any) -> bool:
    return is_several(value) and all(isinstance(item, str) and not isinstance(item, Number) for item in value)


def is_options(value: Any) -> bool:
    """Whether the value is the options of a multiple-choice question: a list, or an object by letter."""
    cells = list(value.values()) if isinstance(value, dict) else value
    return is_several(cells) and not any(map(is_structured, cells))


def is_structured(value: Any) -> bool:
    return isinstance(value, list | dict)


def is_sentence(value: Any, words: int = 2) -> bool:
    """Or a list that starts with one. In a script with no spaces, two characters count as a word."""
    value = value[0] if is_several(value) else value
    return (
        isinstance(value, str)
        and len(re.findall(r"[\u0e00-\u0eff\u3000-\u9fff]{1,2}|[^\s\u3000-\u9fff]+", value[:500])) >= words
    )


def ends_with_answer(value: Any) -> bool:
    turns = value.get("messages", [value]) if isinstance(value, dict) else value
    return is_turns(turns) and isinstance(turns, list) and role(turns[-1]) == "assistant"


def has_reasoning(value: Any) -> bool:
    """In a message's own field, or as a part of it."""
    if isinstance(value, dict):
        inside = [value.get(key) for key in ("messages", "content", "replies")]
        return is_reasoning(value) or any(map(value.get, REASONING)) or has_reasoning(inside)
    return isinstance(value, list) and any(map(has_reasoning, value))


def is_reasoning(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") in ("reasoning", "thinking", "redacted_thinking")


def beside(value: Any, items: Sequence[Any]) -> Sequence[Any]:
    """One value for each item: from a list of the same length, or else the row's one value."""
    if not isinstance(value, list):
        return [value] * len(items)
    return value if len(value) == len(items) else [None] * len(items)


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


def json_value(value: Any) -> Any:
    """The cell as plain JSON values, with its numbers as numbers."""
    if isinstance(value, Number):
        value = int(value) if value.lstrip("-").isdigit() and len(value) < 100 else float(value)
    if isinstance(value, dict):
        return {json_value(str(key)): json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, date):
        return value.isoformat()
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()


def boolean(value: Any) -> bool | None:
    return _BOOLEANS.get(keyword(value))


def ended(value: Any) -> bool:
    """From true or false, or from an API's reason for stopping."""
    return value is None or (boolean(value) is not False and keyword(value) not in ("length", "max_tokens"))


def source(value: Any) -> str:
    return "import" if is_blank(value) or isinstance(value, list | dict) else text(value, "The model")


def speaker(turn: dict[str, Any]) -> Any:
    """The turn's role as it is written."""
    return turn.get("role") or turn.get("from") or (turn["type"] if turn.get("type") in _ITEMS else None)


def role(turn: Any) -> str | None:
    return _ROLES.get(keyword(speaker(turn))) if isinstance(turn, dict) else None


def split(value: Any) -> Split | None:
    """The split that a name such as "Test set" or "train_prefs" means."""
    name = keyword(value)
    return next(
        (s for s, words in _SPLITS.items() if re.search(rf"(?<![a-z])({words})(?![a-z])", name)), None
    )


def timestamp(value: Any, what: str) -> float | None:
    """Unix time, given as a number or as an ISO date, which is in UTC unless it says otherwise."""
    try:
        when = None if is_blank(value) else _TIME.validate_python(value)
    except ValidationError:
        raise BadRow(f"{what} is {quoted(value)}, which is not a time. Correct it, or empty it.") from None
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp() if isinstance(when, datetime) else when


def keyword(value: Any) -> str:
    """The value without the ways that people and spreadsheets vary a word: "Tie.", "１", "1,0", "1E+00"."""
    return _normalize(str(value)[:100])


@lru_cache(maxsize=1024)
def _normalize(typed: str) -> str:
    word = unicodedata.normalize("NFKC", typed).strip().casefold().removesuffix(".")
    return re.sub(r"^\+?(-?\d)(?:[.,]0{1,2})?(?:e\+?0+)?$", r"\1", word)
