"""Whether a text's final answer is the reference: a number, a formula, an option's letter or some words.

A text gets one guess, which must be whole, and neither denied nor one of several. A reward for anything
less would teach a model to list every candidate.
"""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Literal, NamedTuple

from lab.scoring import maths
from lab.scoring.notation import plain, with_plain_numbers

_Place = Literal["box", "whole", "start", "end"]
_MARKS: dict[str, _Place] = {
    r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\})*)\}": "box",
    r"(?is)<answer>(.{0,2000}?)</answer>": "whole",
    r"####(.+)\s*\Z": "whole",  # GSM8K's last line. Higher up, it is a Markdown heading.
    r"(?i)(?:\b(?:answer|correct (?:option|choice))(?: is\b|:)|答案[是为:]|答えは)[\s:]*(?=(.+))": "start",
}
_AROUND = " \t\n.,;:!?。'()*$\"“”「」"
_CJK = "\u3040-\u9fff"
_WORDY = rf"[^\W{_CJK}]"
"""A letter or digit of a script that has spaces. Each Chinese or Japanese character is a word."""

_DECIMAL = r"-?(?:\d+\.\d+|\d+|\.\d+)"
_NUMBER = _DECIMAL + r"(?:/\d+|\*10\^\{-?\d+\}|\\frac\{\d+\}\{\d+\})?%?"
_UNIT = rf"(?:[a-z°{_CJK}]|[A-Z]+\b|[A-Z][a-z]\b)[^\s.,;$]*"
_QUANTITY = re.compile(rf"({_NUMBER})(?:(?: +|(?![a-z]$))({_UNIT}))?")  # In 10x, the letter is no unit.
_FORMULA = re.compile(
    r"\\[a-z]|\^|\w ?[+=<>*] ?\w|^-?\d+[a-z]$"  # A command, an operator or a variable.
    r"|^[(\[].*\d.*,.*[)\]]$|^-?\d+(?:, -?\d+)+$"  # A point, an interval or several solutions.
)
_ATOM = r"\\[a-zA-Z]+|\d+(?:\.\d+)*|(?<![\w.])\.\d+|(?<![a-zA-Z'])[a-zA-Z](?![a-zA-Z'])|[{}^_%]"
_BRACKETS = r"\([^()\n]{0,40}\)(?<![a-z]{3}\))"
_TERM = rf"-?(?:{_ATOM}|{_BRACKETS})++"
_MATHS = re.compile(
    r"\$(?=\S)[^$\n]{1,500}(?<=\S)\$(?!\d)"  # Pandoc's rule, which tells a formula from two prices.
    rf"|(?<![a-zA-Z]){_TERM}(?: ?(?:[-+*/:=÷]|\\times|\\cdot| x ) ?{_TERM})*"
)
_SUM_STILL_TO_DO = re.compile(r"[\d)] *(?:[-+÷]|\\div|(?:\*|x|\\times|\\cdot)(?! *10\^)) *[\d(]")
_ARTICLE_OR_PRONOUN = r"[AI] (?!(?:is|or|and|because)\b)[a-z]"
_LETTER = re.compile(
    rf"(?<!{_WORDY})(?<!')(?:(?!{_ARTICLE_OR_PRONOUN})[A-J](?!{_WORDY}|'|\.\w)|[a-j](?=\)|\.?$))"
)

_OR = r"(?:\b(?:or|oder|ou)\b|或|还是|または)"
_NOT = r"(?:\b(?:not|never|neither|nor|cannot|except|nicht|keine?|pas)\b|n't\b|不是|≠)"
_BOUND = r"(?:\b(?:than|least|most|between|over|under|above|below)|(?<![-=])[<>≤≥])"
_DENIED = r"(?:(?:is|was)(?: not|n't| wrong| incorrect)|ではな|ではあり)"
_DOUBT_BEFORE = re.compile(rf"(?i)(?:{_NOT}(?: +[a-z']+){{0,4}}|{_OR}(?: +\w+){{0,2}}|{_BOUND})[ $(\"]*$")
_DOUBT_AFTER = re.compile(rf"(?i)(?:[ ,)$]+\w+){{0,3}}[ ,.()$]*{_OR}|[ )$]*{_DENIED}")
_LISTED = re.compile(r"[ ,;/()$]*(?:and|to|maybe|perhaps|、|和)?[ ($]*")
_PART_OF_MORE = re.compile(r"\b(?!(?:The|An?|At|In|On|Probably) )[A-Z]\w+ $|\w[-/]$|, \w+, $|\w,? and $")
"""What makes the next word the end of a longer name, or of a list."""
_END_OF_CLAUSE = re.compile(r"[ \"”」')*$]*(?:\n|$|[,;:.!?。](?!\d)|\(|- |because\b|since\b|です)")
_NEAR = 80  # In characters.


class _Span(NamedTuple):
    text: str
    start: int
    end: int

    @property
    def said(self) -> str:
        return self.text[self.start : self.end]

    @property
    def before(self) -> str:
        return self.text[max(0, self.start - _NEAR) : self.start]

    @property
    def after(self) -> str:
        return self.text[self.end : self.end + _NEAR]

    @property
    def is_firm(self) -> bool:
        before = re.sub(r"(?i)(?:\\boxed\{|<answer>)\s*$", "", self.before)
        return not (_DOUBT_BEFORE.search(before) or _DOUBT_AFTER.match(self.after.lstrip("}")))

    def find(self, pattern: re.Pattern[str]) -> list["_Span"]:
        return [
            _Span(self.text, *found.span()) for found in pattern.finditer(self.text, self.start, self.end)
        ]


def is_right(text: str, reference: str) -> bool:
    """A worked solution in place of the reference is cut down to its own final answer."""
    # In "4, not 5", the guess is 4.
    text = re.sub(r", not [^\s{}$]+(?=\s*$)", "", plain(text.rpartition("</think>")[2]))
    wanted = _final(plain(reference))[0].said.strip().rstrip(".").replace("$", "").strip() or reference
    if letter := re.fullmatch(r"\(?([A-Ja-j])\)?", wanted):
        return _chooses(text, letter[1])
    if quantity := _QUANTITY.fullmatch(with_plain_numbers(wanted)):
        return _gives_number(with_plain_numbers(text), quantity[1], quantity[2] or "")
    if _FORMULA.search(wanted) and not re.search(r"(?<![\\a-zA-Z{])[a-zA-Z]{4}", wanted):
        return _gives_formula(text, wanted)
    return _says(text, wanted)


def _final(text: str) -> tuple[_Span, _Place]:
    """What is marked as the final answer, or else all of the text; and where in that to look."""
    for mark, place in _MARKS.items():
        if found := list(re.finditer(mark, text)):
            return _Span(text, *found[-1].span(1)), place
    return _Span(text, 0, len(text)), "end"


def _one_guess(candidates: list[_Span], place: _Place) -> _Span | None:
    if not candidates or (place in ("box", "whole") and len(_distinct(candidates)) > 1):
        return None
    guess, pair = (candidates[0], candidates[:2]) if place == "start" else (candidates[-1], candidates[-2:])
    listed = len(_distinct(pair)) > 1 and _LISTED.fullmatch(guess.text, pair[0].end, pair[1].start)
    return guess if guess.is_firm and not listed else None


def _distinct(candidates: Iterable[_Span]) -> set[str]:
    return {candidate.said for candidate in candidates}


def _chooses(text: str, letter: str) -> bool:
    """With no mark, the text must end with the letter, or name no other."""
    final, place = _final(text)
    letters = final.find(_LETTER)
    if place == "end" and letters and text[letters[-1].end :].strip(_AROUND):
        place = "whole"
    guess = _one_guess(letters, place)
    return guess is not None and guess.said.upper() == letter.upper()


def _maths_in(text: str, counts: Callable[[str], object]) -> _Span | None:
    final, place = _final(text)
    if place == "box":
        listed = re.search(r"\\boxed\{.*\}[ $,]*(?:and)?[ $]*\\boxed\{$", final.before)
        return final if final.is_firm and not listed else None
    candidates = [span for span in final.find(_MATHS) if counts(span.said)]
    if place == "start" and candidates and len(text[final.start : candidates[0].start].split()) > 2:
        place = "end"  # As in "The answer is found by adding 3 and 4, which gives 7."
    return _one_guess(candidates, place)


def _result(formula: str) -> str:
    return formula.rpartition("=")[2].strip("$ ")


def _gives_number(text: str, number: str, unit: str) -> bool:
    """The reference's unit may be left out, and another may not take its place."""
    guess = _maths_in(text, lambda said: re.match(r"[-(]*(?:\.?\d|\\)", _result(said)))
    if guess is None:
        return False
    result = _result(guess.said)
    given, rest = found.groups("") if (found := _QUANTITY.fullmatch(result)) else (result, "")
    rest = (rest + guess.after.lstrip("}")).lstrip(" $")
    same_unit = re.match(rf"{re.escape(unit.removesuffix('s') or unit)}s?(?![a-z^/])", rest)
    if _SUM_STILL_TO_DO.search(given) or (unit and not (same_unit or _END_OF_CLAUSE.match(rest))):
        return False
    if re.fullmatch(_DECIMAL, given) and re.fullmatch(_DECIMAL, number):
        return Decimal(given) == Decimal(number)  # math-verify would round both to six places.
    return maths.are_equal(number, given)


def _gives_formula(text: str, formula: str) -> bool:
    guess = _maths_in(text, lambda said: re.search(r"[\d\\$+=]", said))
    return guess is not None and maths.are_equal(formula, guess.said.strip("$"))


def _says(text: str, words: str) -> bool:
    final, place = _final(text)
    tokens = re.findall(rf"{_WORDY}+|\S", words.strip(_AROUND) or words)
    phrase = r"[\s*\"“”]*".join(map(re.escape, tokens))
    for found in final.find(re.compile(rf"(?<!{_WORDY}){phrase}(?!{_WORDY})", re.IGNORECASE)):
        before, after = text[final.start : found.start], text[found.end : final.end]
        opens = before.strip(_AROUND).lower() in ("", "the", "a", "an")
        closes = after.strip(_AROUND) in ("", "です")
        if place == "end":
            whole = closes and not _PART_OF_MORE.search(found.before)
        else:
            whole = opens and (closes or (place == "start" and bool(_END_OF_CLAUSE.match(after))))
        if whole:
            return found.is_firm
    return False
