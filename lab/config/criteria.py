"""Reading a team's criteria, from a YAML file or from dictionaries."""

import os
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lab.config.parse import load_yaml
from lab.errors import LabError, unknown
from lab.types import CRITERION_KINDS, Criterion

CriteriaLike = str | os.PathLike[str] | Sequence[Mapping[str, Any] | Criterion]
MOST_CRITERIA = 50
_MOST_PHRASES = 500
_LONGEST = {"name": 80, "phrase": 200, "scorer": 4096, "ask": 1000}
_KEYS = ("name", *CRITERION_KINDS, "must")
_EXAMPLE = "{name: short, max_words: 55}"


def read_criteria(given: CriteriaLike) -> list[Criterion]:
    """From a file's path or a list. An empty string is no criteria."""
    if not isinstance(given, str | os.PathLike):
        return parse_criteria(given)
    if not given:
        return []
    entries = load_yaml(path := Path(given).expanduser())
    try:
        return parse_criteria(entries)
    except LabError as error:
        raise LabError(f"{path}: {error}") from None


def parse_criteria(entries: object) -> list[Criterion]:
    if not isinstance(entries, list | tuple):
        raise LabError(f'The criteria must be a list, with an entry for each, such as "- {_EXAMPLE}".')
    if len(entries) > MOST_CRITERIA:
        raise LabError(f"There are {len(entries):,} criteria. The most is {MOST_CRITERIA}.")
    found: dict[str, Criterion] = {}
    for number, entry in enumerate(entries, 1):
        fields = entry.as_dict() if isinstance(entry, Criterion) else entry
        if not isinstance(fields, Mapping):
            raise LabError(f"Criterion {number} is {reprlib.repr(fields)}. Write it like {_EXAMPLE}.")
        try:
            criterion = _criterion(fields)
        except LabError as error:
            named = f" ({reprlib.repr(fields['name'])})" if fields.get("name") else ""
            raise LabError(f"Criterion {number}{named}: {error}") from None
        if found.setdefault(criterion.name.casefold(), criterion) is not criterion:
            raise LabError(f'Two criteria are called "{criterion.name}". Give each a name of its own.')
    return list(found.values())


def _criterion(fields: Mapping[str, Any]) -> Criterion:
    for key in fields:
        if key not in _KEYS:
            raise unknown("key", str(key), _KEYS)
    kinds = [kind for kind in CRITERION_KINDS if fields.get(kind) is not None]
    if not kinds:
        raise LabError(f"It does not say what to check. Give one of: {', '.join(CRITERION_KINDS)}.")
    if len(kinds) > 1:
        raise LabError(f"It has {' and '.join(kinds)}. Make a separate criterion of each.")
    (kind,) = kinds
    read = {"phrases": _phrases, "count": _count, "text": _text}[CRITERION_KINDS[kind]]
    rule: dict[str, Any] = {kind: read(kind, fields[kind])}
    name = " ".join(_text("name", fields.get("name")).split())
    return Criterion(name, must=_share(fields.get("must")), **rule)


def _text(what: str, value: object) -> str:
    if value is None or (isinstance(value, str) and not value.strip()):
        raise LabError(f"The {_noun(what)} is empty.")
    if what == "scorer" and callable(value):
        raise LabError("A function cannot be stored. Put it in a file, and write python:FILE.py:FUNCTION.")
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise LabError(f"The {_noun(what)} {reprlib.repr(value)} is not text. Put it in quotes.")
    if len(text := str(value).strip()) > _LONGEST[what]:
        raise LabError(f"The {_noun(what)} has {len(text):,} characters. The most is {_LONGEST[what]:,}.")
    return text


def _noun(what: str) -> str:
    return "question" if what == "ask" else what


def _phrases(kind: str, value: object) -> tuple[str, ...]:
    phrases = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(phrases) <= _MOST_PHRASES:
        raise LabError(f"{kind} has {len(phrases):,} phrases. Give from 1 to {_MOST_PHRASES}.")
    return tuple(dict.fromkeys(_text("phrase", phrase) for phrase in phrases))


def _count(kind: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise LabError(f"{kind} is {reprlib.repr(value)}. Give a whole number, 1 or more.")
    return value


def _share(value: object) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= 1:
        raise LabError(
            f"must is {reprlib.repr(value)}. Give the share of answers that have to pass, above 0 and up "
            "to 1, such as 0.95."
        )
    return float(value)
