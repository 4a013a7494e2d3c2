"""Words, sentences and phrases, as criteria count and find them."""

import re
import unicodedata
from collections.abc import Callable, Iterable

_SAME = str.maketrans("‘’‛ʼ“”„‟‐", "''''\"\"\"\"-", "\u00ad\u200b\u2060\ufeff\u0307")
_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_IDEOGRAPH}]|[^\s{_IDEOGRAPH}\u3000-\u303f\uff00-\uff20]+")
# A digit, or a letter of an alphabet such as Latin, Greek or Cyrillic. Other scripts join their words.
_LETTER = r"[^\W_\u0590-\u1dff\u2000-\U0010ffff]"
_SPACE = r"[*_]*\s[\s*_]*"  # With any Markdown emphasis that ends or begins there.
_SHORTEST_STEM = 4
_ABBREVIATIONS = ("e.g", "i.e", "vs", "cf", "approx", "mr", "mrs", "ms", "dr", "prof", "z.b", "bzw", "sra")
_NOT_ABBREVIATED = "".join(rf"(?<!\b{re.escape(word)})" for word in _ABBREVIATIONS)
_SENTENCE_END = re.compile(
    rf"(?:(?=\.){_NOT_ABBREVIATED}\.|[!?…؟।])[\"'”’»)\]*_]*(?=\s|\Z)|[。！？]|(?<![,\s])[^\S\n]*\n",
    re.IGNORECASE,
)
_LIST_NUMBER = re.compile(r"^[ \t#*]*(?:step )?\d{1,2}[.):](?=[\s*])", re.MULTILINE | re.IGNORECASE)


def fold(text: str) -> str:
    """The same for any letter case, Unicode form and style of quotation mark."""
    return unicodedata.normalize("NFKC", text).casefold().translate(_SAME)


def words(text: str) -> list[str]:
    """What stands between spaces. As in a word processor, each Chinese or Japanese character is a word."""
    return _WORD.findall(text)


def without_list_numbers(text: str) -> str:
    return _LIST_NUMBER.sub("", text)


def sentences(text: str) -> list[str]:
    """A line ends one too, unless it ends with a comma, as a greeting does."""
    text = without_list_numbers(text)
    ends = [found.end() for found in _SENTENCE_END.finditer(text)]
    parts = (text[start:end].strip() for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [part for part in parts if any(map(str.isalnum, part))]


def finder(phrases: Iterable[str]) -> Callable[[str], bool]:
    """A test of whether a text holds any of the phrases."""
    patterns = [_pattern(folded) for phrase in phrases if (folded := fold(phrase).strip())]
    pattern = re.compile("|".join(patterns) or "(?!)")
    return lambda text: bool(pattern.search(fold(text)))


def _pattern(phrase: str) -> str:
    """It starts where a word does. Its last word may be a stem, as "apolog" is, unless that is very short."""
    pattern = _SPACE.join(map(re.escape, phrase.split()))
    if re.match(_LETTER, phrase):
        pattern = f"(?<!{_LETTER}){pattern}"
    if not (last := re.search(rf"{_LETTER}+\Z", phrase)):
        return pattern
    if phrase[-1].isdigit():
        return rf"{pattern}(?!\d)"
    if len(last[0]) >= _SHORTEST_STEM:
        return pattern
    plural = "s?" if len(last[0]) == _SHORTEST_STEM - 1 else ""
    return f"{pattern}{plural}(?!{_LETTER})"
