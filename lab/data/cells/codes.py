"""What a winner's or a label's cell means. Words speak for themselves, and numbers need a coding."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from lab.data.cells import values
from lab.data.rows import BadRow, quoted
from lab.errors import LabError, unknown

StatedCodes = str | Mapping[str, Any]
Code = str | float
"""A meaning, or a number that a coding must explain."""

WINNERS = ("a", "b", "tie", "both_bad")
LABELS = ("good", "bad", "neutral")
_FILLER = re.compile(
    r"\b((than|over) .*|answer|option|response|model|output|completion|reply|assistant|candidate|choice"
    r"|the|one|i|is|are|was|about|much|slightly|clearly|significantly|somewhat|strongly|marginally|better|best"
    r"|wins?|won|winner|prefer|preferred)\b"
)
_SIDES = {
    **dict.fromkeys(("a", "left", "first"), "a"),
    **dict.fromkeys(("b", "right", "second"), "b"),
    **dict.fromkeys(("tie", "tied", "draw", "equal", "same", "both", "no preference"), "tie"),
    **dict.fromkeys(("both good", "equally good", "both equally good", "both equal"), "tie"),
    **dict.fromkeys(("tie bothbad", "tie both bad", "both bad", "bothbad", "neither"), "both_bad"),
    **dict.fromkeys(("equally bad", "both equally bad"), "both_bad"),
}
_THUMBS = {
    "good": r"(thumbs?[\W_]?)?up(vote)?|liked?|helpful|pass(ed)?|👍.?",
    "bad": r"(thumbs?[\W_]?)?down(vote)?|disliked?|(un|not[\W_])helpful|fail(ed)?|👎.?",
    "neutral": "neutral",
}


@dataclass(frozen=True)
class Codes:
    text: str = ""
    """As `--winner-codes` takes it. With none, only words have a meaning."""
    exact: dict[Code, str] = field(default_factory=dict)
    ranges: list[tuple[float, float, str]] = field(default_factory=list)

    def __str__(self) -> str:
        return self.text

    def meaning(self, cell: Any, read: Callable[[Any], Code | None]) -> str | None:
        """`read` is `side` or `label`. A number that is listed by itself overrules a range that holds it."""
        code = self.exact.get(values.keyword(cell)) or read(cell)
        if code is None or isinstance(code, str):
            return code
        held = {meaning for low, high, meaning in self.ranges if low <= code <= high}
        return self.exact.get(code) or (held.pop() if len(held) == 1 else None)

    @property
    def of_winners(self) -> bool:
        return self.text.lower().partition("=")[0] in WINNERS


def parse(given: StatedCodes) -> Codes:
    """From a=0,b=1,tie=2 or {"a": 0, "b": [1, 2]}. A meaning may repeat, and LOW..HIGH is a range."""
    if isinstance(given, Mapping):
        lists = {key: value if isinstance(value, list | tuple) else [value] for key, value in given.items()}
        items = [(str(key), str(value)) for key, listed in lists.items() for value in listed]
    else:
        items = [part.partition("=")[::2] for part in str(given).split(",") if part.strip()]
    if not items or not all(value.strip() for _, value in items):
        raise LabError(f'Cannot read the winner codes "{given}". Write them as in a=0,b=1,tie=2.')
    codes = Codes(",".join(f"{key.strip()}={value.strip()}" for key, value in items))
    for key, value in items:
        if (meaning := key.strip().lower()) not in (*WINNERS, *LABELS):
            raise unknown("winner code", meaning, (*WINNERS, *LABELS))
        if ".." in value:
            ends = zip(value.split("..", 1), (-math.inf, math.inf), strict=True)
            low, high = (number(end) if end.strip() else unbounded for end, unbounded in ends)
            if low is None or high is None:
                raise LabError(f'"{value}" is not a range of numbers. Write it as in a=1..3 or b=4..')
            codes.ranges.append((min(low, high), max(low, high), meaning))
            continue
        code = values.keyword(value) if (amount := number(value)) is None else amount
        if codes.exact.setdefault(code, meaning) != meaning:
            raise LabError(f'The winner codes give "{value.strip()}" two meanings. Give it one.')
    if len({key.strip().lower() in WINNERS for key, _ in items}) > 1:
        raise LabError(
            "Winner codes are for a pair (a, b, tie, both_bad) or for one answer (good, bad), not both."
        )
    return codes


def number(value: Any) -> float | None:
    """A number, however it was typed: 4, "4,5", "4/5", "4 stars" or "★★★★☆"."""
    return _number(values.keyword(value))


def quantity(value: Any, what: str) -> float | None:
    """The number in a cell that must hold one, or None if it is blank."""
    found = float(value) if isinstance(value, bool) else number(value)
    if found is None and not values.is_blank(value):
        raise BadRow(f"{what} is {quoted(value)}, which is not a number. Correct it, or empty it.")
    return found


@lru_cache(maxsize=1024)
def _number(word: str) -> float | None:
    if re.fullmatch("[★⭐\ufe0f]+☆*", word):
        return float(word.count("★") + word.count("⭐"))
    typed = re.fullmatch(
        r"([+-]?(?:\d+,\d\d?|\d+\.?\d*|\.\d+)(?:e[+-]?\d\d?)?) ?(stars?|/ ?\d+)?", word.replace("−", "-")
    )
    return float(typed[1].replace(",", ".")) if typed else None


def side(value: Any) -> Code | None:
    """What a winner's cell says: "A>B", "b-is-slightly-better", "Option 2" or 1.5."""
    return _side(values.keyword(value))


@lru_cache(maxsize=1024)
def _side(word: str) -> Code | None:
    if (amount := _number(word)) is not None:
        return amount
    if compared := re.fullmatch(r"\W*?([ab]) ?(>+|<+|[=≈~]+) ?(?!\1)([ab])\W*", word):
        return {">": compared[1], "<": compared[3]}.get(compared[2][0], "tie")
    if re.match(r"neither\b.*better", word):  # It does not say that both are bad.
        return "tie"
    rest = " ".join(_FILLER.sub("", " ".join(re.findall(r"[^\W\d_]+|\d+", word))).split())
    return float(rest) if rest in ("0", "1", "2") else _SIDES.get(rest)


def label(value: Any) -> Code | None:
    """What a label's cell says: true, "thumbs_down" or 4."""
    if (amount := number(value)) is not None:
        return amount
    if (good := values.boolean(value)) is not None:
        return "good" if good else "bad"
    return thumb(value)


def thumb(value: Any) -> str | None:
    word = values.keyword(value)
    return next((meaning for meaning, words in _THUMBS.items() if re.fullmatch(words, word)), None)


def of_sides(numbers: Collection[float], a: str, b: str) -> Codes:
    """The coding of these winners where only one is possible. `a` and `b` are the answers' columns."""
    own = [float(digit) for key in (a, b) for digit in re.findall(r"(?<!\d)\d$", key)]
    if numbers and len(set(own)) == 2 and set(numbers) <= set(own):  # As in response_0 and response_1
        return parse({"a": f"{own[0]:g}", "b": f"{own[1]:g}"})
    if not numbers or min(numbers) < 1 or not 1 < max(numbers) <= 2 or 0 in own:
        return Codes()
    return parse("a=1,b=2" if set(numbers) <= {1, 2} else "a=1..1.5,b=1.5..2,tie=1.5")


def of_labels(numbers: Collection[float]) -> Codes:
    """Only marks of yes and no speak for themselves. The top of a scale may be in no row."""
    binary = numbers and (set(numbers) <= {0, 1} or set(numbers) <= {-1, 1})
    return parse("good=1,bad=0,bad=-1") if binary else Codes()
