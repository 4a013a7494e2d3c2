"""The built-in scorer `same_language`, on langid.py's classifier (Lui and Baldwin 2012)."""

import re
from functools import cache, lru_cache
from typing import Any

from lab.scoring.grounding import ADDRESS
from lab.types import Conversation

Languages = dict[str, float]
"""Those that a text could be in, each with its probability as a share of the likeliest one's."""

_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
_ENOUGH_CHARACTERS = 1000
_SURE_ENOUGH = 0.3
_PLAUSIBLE, _RULED_OUT = 0.25, 0.02


def same_language(messages: list[Conversation], completions: list[str]) -> list[float | None]:
    """1 for an answer in the user's language, 0 for one in another, and None where that is unclear."""
    return [_verdict(prompt, answer) for prompt, answer in zip(messages, completions, strict=True)]


def _verdict(prompt: Conversation, answer: str) -> float | None:
    """Pasted text may be in another language than the user's own words, so all paragraphs have to agree."""
    written = _languages(_prose(answer))
    verdicts = {_agree(asked, written) for asked in _paragraphs(prompt)} if written else set()
    return verdicts.pop() if len(verdicts) == 1 else None


def _paragraphs(prompt: Conversation) -> list[Languages]:
    """Of the latest user turn that is long enough to tell."""
    for turn in reversed(prompt):
        if turn["role"] == "user":
            parts = re.split(r"\n\s*\n", _prose(turn["content"]))
            if found := list(filter(None, map(_languages, parts))):
                return found
    return []


def _agree(asked: Languages, written: Languages) -> float | None:
    """By the language that suits both best, since a short text cannot be told from its language's kin."""
    shared = max((min(share, written.get(language, 0)) for language, share in asked.items()), default=0)
    if shared >= _PLAUSIBLE:
        return 1.0
    return 0.0 if shared < _RULED_OUT else None


def _prose(text: str) -> str:
    return ADDRESS.sub(" ", _CODE.sub(" ", text))


@lru_cache(1024)
def _languages(text: str) -> Languages:
    """Empty for a text that is too short to tell, or is in no language."""
    ranked = _identifier().rank(text[:_ENOUGH_CHARACTERS])
    likeliest, most = ranked[0]
    if most < _SURE_ENOUGH or likeliest == "zxx":
        return {}
    return {language: chance / most for language, chance in ranked if chance / most >= _RULED_OUT}


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
