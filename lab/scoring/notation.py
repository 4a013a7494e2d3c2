"""The many ways to write a number, brought to one."""

import re
import unicodedata
from collections.abc import Callable

_Rule = tuple[str, str | Callable[[re.Match[str]], str]]
_POWERS_OF_TEN = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12, "万": 4, "亿": 8}
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_SYMBOLS = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "’": "'", "π": r"\pi", "√": r"\sqrt", "×": "*", "·": "*"}
)
_BEFORE_NFKC: list[_Rule] = [  # It would make 52 of 5², and 21/2 of 2½.
    (r"[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda found: f"^{{{found[0].translate(_SUPERSCRIPTS)}}}"),
    (r"[¼-¾⅐-⅞]", lambda found: " " + unicodedata.normalize("NFKC", found[0]).replace("⁄", "/")),
]
_MARKUP: list[_Rule] = [
    (r"\*\*|`|\\[!$]|\\displaystyle", ""),
    (r"(?<!\\)\\[,;: ]", " "),
    (r"\{,\}", ","),
    (r"\\text(?:bf|it)?\{([^{}]*)\}", r" \1"),
    (r"\\%", "%"),
    (r"(?s)(?:\$\$|\\[\[(])(.{0,500}?)(?:\$\$|\\[\])])", lambda found: f"${' '.join(found[1].split())}$"),
]
_NUMBERS: list[_Rule] = [
    (r"[€£¥₹]|(?<=-)\$(?=\d)", ""),
    (r"\b(?:minus|negative) (?=\d)", "-"),
    (r"(?<=\d)e\+?(-?\d+)\b", r"*10^{\1}"),
    (r"(?<!\\)\bsqrt\(([^()]*)\)", r"\\sqrt{\1}"),
    (r"\^\{?\\circ\}?", "°"),
    (r"(?<![\d.,])\d{1,3}(?:([, '])\d{3})(?:\1\d{3})*(?!\d)", lambda found: re.sub(r"\D", "", found[0])),
    (r"(?<![\d.,])\d{1,3}\.\d{3}(?:(?:\.\d{3})+|(?=,\d))(?!\d)", lambda found: found[0].replace(".", "")),
    (r"(?<![\d.,(\[])(\d+),(\d+)(?!,?\d)", r"\1.\2"),
    (r"(?<![\d.])(\d+) (\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
    (r"(?<=\d) ?(?:percent|per cent|%)", "%"),
    (rf"(?<=\d) *({'|'.join(_POWERS_OF_TEN)})", lambda found: f"*10^{{{_POWERS_OF_TEN[found[1]]}}}"),
]


def plain(text: str) -> str:
    """Without Markdown's and LaTeX's styling, and with each formula between single dollar signs."""
    text = unicodedata.normalize("NFKC", _rewritten(text, _BEFORE_NFKC))
    return _rewritten(text.translate(_SYMBOLS), _MARKUP)


def with_plain_numbers(text: str) -> str:
    """With a decimal point and no separators. 2,500 and 2.500 are ambiguous, and are read as in English."""
    return _rewritten(text, _NUMBERS)


def _rewritten(text: str, rules: list[_Rule]) -> str:
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text
