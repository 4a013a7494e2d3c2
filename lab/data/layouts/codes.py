"""What a winner's or a label's cell means. Words speak for themselves, and numbers need a coding."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from lab.data.layouts import values
from lab.data.rows import BadFile
from lab.errors import LabError, unknown

StatedCodes = str | Mapping[str, Any]
Code = str | float
"""A meaning, or a number that a coding must explain."""

WINNERS = ("a", "b", "tie", "both_bad")
LABELS = ("good", "bad", "neutral")
_SLIPS = 0.05
"""Numbers that a coding lacks are taken for slips up to this share, and beyond it for another coding."""
_SCALES = ((0, 1), (-1, 1), (1, 5), (0, 4), (0, 5), (1, 10), (0, 10), (0, 100))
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
    "good": r"(thumbs?[\W_]?)?up(vote)?|liked?|helpful|👍.?",
    "bad": r"(thumbs?[\W_]?)?down(vote)?|disliked?|(un|not[\W_])helpful|👎.?",
    "neutral": "neutral",
}


@dataclass(frozen=True)
class Codes:
    flag: str
    """As `--winner-codes` takes it."""
    description: str
    exact: dict[Code, str] = field(default_factory=dict)
    ranges: list[tuple[float, float, str]] = field(default_factory=list)
    stated: bool = False

    def meaning(self, code: Code | None) -> str | None:
        """A number that is listed by itself overrules a range that holds it."""
        if code is None or isinstance(code, str):
            return code
        held = {meaning for low, high, meaning in self.ranges if low <= code <= high}
        return self.exact.get(code) or (held.pop() if len(held) == 1 else None)

    def word(self, value: Any) -> str | None:
        """The meaning that the user gave this cell's word, if any."""
        return self.exact.get(values.keyword(value)) if self.stated else None

    @property
    def meanings(self) -> set[str]:
        return {*self.exact.values(), *(meaning for *_, meaning in self.ranges)}


def parse(given: StatedCodes) -> Codes:
    """From a=0,b=1,tie=2 or {"a": 0, "b": [1, 2]}. A meaning may repeat, and LOW..HIGH is a range."""
    if isinstance(given, Mapping):
        lists = {key: value if isinstance(value, list | tuple) else [value] for key, value in given.items()}
        items = [(str(key), str(value)) for key, listed in lists.items() for value in listed]
    else:
        parts = str(given).strip().removeprefix("--winner-codes").split(",")
        items = [part.partition("=")[::2] for part in parts if part.strip()]
    flag = ",".join(f"{key.strip()}={value.strip()}" for key, value in items)
    if not items or not all(value.strip() for _, value in items):
        raise LabError(f'Cannot read the winner codes "{given}". Write them as in a=0,b=1,tie=2.')
    codes = Codes(flag, flag, stated=True)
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
    if codes.meanings & set(WINNERS) and codes.meanings & set(LABELS):
        raise LabError(
            "Winner codes are for a pair (a, b, tie, both_bad) or for one answer (good, bad), not both."
        )
    return codes


def number(value: Any) -> float | None:
    """A number, however it was typed: 4, "4,5", "4/5", "4 stars" or "★★★★☆"."""
    return _number(values.keyword(value))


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


def _usual(flag: str, description: str) -> Codes:
    return replace(parse(flag), description=description, stated=False)


DOCUMENTED = _usual("a=1,b=2,tie=0", "1 for the first answer, 2 for the second and 0 for a tie")
BINARY = _usual("good=1,bad=0,bad=-1", "1 for good, and 0 or -1 for bad")
_SIGNED = _usual("a=..0,b=0..,tie=0", "below 0 for the first answer, above 0 for the second and 0 for a tie")
_FRACTIONS = _usual(
    "a=1..1.5,b=1.5..2,tie=1.5,tie=0",
    "below 1.5 for the first answer, above for the second and 1.5 for a tie",
)


def of_winners(seen: Counter[Code], what: str, numbered: str = "") -> Codes:
    """The coding that fits the cells. `numbered` is "01" for columns such as response_0 and response_1."""
    numbers = sorted(code for code in seen if not isinstance(code, str))
    odd = [code for code in numbers if code not in (0, 1, 2)]
    if numbered:
        by_name = f"a={numbered[0]},b={numbered[1]}"
        if 2 in numbers or odd:
            raise _unclear(what, numbers, [f"{by_name},tie={(odd or [2])[0]:g}", DOCUMENTED.flag])
        return _usual(by_name, "the number in the name of the better answer's column")
    if odd and len(numbers) > 1 and all(1 < code < 2 for code in odd):
        return _FRACTIONS
    strays = sum(seen[code] for code in odd)
    if strays > _SLIPS * seen.total() and (strays > 1 or -5 <= odd[0] < 1):
        low, high = numbers[0], numbers[-1]
        if -5 <= low <= -2 and high <= 5:
            return _SIGNED
        middle = 0 if low < 0 else 0.5 if high <= 1 else (low + high) / 2
        halves = f"{min(low, middle):g}..{middle:g}", f"{middle:g}..{max(high, middle):g}"
        if numbers in ([-1, 1], [-1, 0, 1], [1, 2, 3], [0, 0.5, 1]):
            halves = f"{low:g}", f"{high:g}"
        flags = [f"a={a},b={b},tie={middle:g}" for a, b in (halves, halves[::-1])]
        raise _unclear(what, numbers, [*flags, "a=1,b=2,tie=3" if high == 3 else DOCUMENTED.flag])
    if seen[0] and seen[1] and not (seen[2] or seen["b"]):
        raise _unclear(what, [0, 1], ["a=0,b=1", "a=1,b=0", DOCUMENTED.flag])
    return DOCUMENTED


def of_labels(seen: Counter[Code], what: str) -> Codes:
    if not (found := scale(seen)):
        numbers = sorted(code for code in seen if not isinstance(code, str))
        middle = (numbers[0] + numbers[-1]) / 2
        raise _unclear(what, numbers, [f"good={middle:g}..,bad=..{middle:g},neutral={middle:g}"])
    return found


def scale(seen: Counter[Code]) -> Codes | None:
    """Good above the middle of the narrowest usual scale that holds the numbers, and bad below it."""
    numbers = sorted(code for code in seen if not isinstance(code, str))
    strays = sum(seen[code] for code in numbers if code not in (-1, 0, 1))
    if strays <= _SLIPS * seen.total() and not (seen[-1] and seen[0]):
        return BINARY
    whole = all(code.is_integer() for code in numbers)
    for low, high in _SCALES:
        middle = (low + high) / 2
        if low <= numbers[0] and middle < numbers[-1] <= high and (whole or high <= 5):
            flag = f"good={middle:g}..{high},bad={low}..{middle:g},neutral={middle:g}"
            return _usual(flag, f"a scale from {low} to {high}, good above {middle:g} and bad below")
    return None


def _unclear(what: str, numbers: list[float], flags: list[str]) -> BadFile:
    held = ", ".join(f"{code:g}" for code in numbers[:-1]) + " and " * (len(numbers) > 1) + f"{numbers[-1]:g}"
    held = held if len(numbers) <= 7 else f"numbers from {numbers[0]:g} to {numbers[-1]:g}"
    choices = " or ".join(f"--winner-codes {flag}" for flag in dict.fromkeys(flags))
    return BadFile(
        f"has {held} in {what}, which can be read in more than one way. Say what each means, as in {choices}"
    )
