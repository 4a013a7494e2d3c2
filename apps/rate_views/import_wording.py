"""An import's messages for the Data tab, which name its fields where the terminal's name flags."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from lab import LabError
from lab.api.services.data import parse_map

KINDS = {"": "Detect", "prompts": "Prompts only", "responses": "Answers to rate", "text": "Plain text"}
_MAPS = re.compile(r"--map (?:'[^']+'|[^\s=]+=[^\s]*\w)(?: --map (?:'[^']+'|[^\s=]+=[^\s]*\w))*")
_CODES = re.compile(r"--winner-codes (\w+=\S*(?:\w\.\.|\w))")
_FIELDS = {"--winner-codes": "Winner codes", "--source": "Source", "--map ": "the role "}


def for_form(text: str) -> str:
    def lines(found: re.Match[str]) -> str:
        pairs = [f"{role}={name}" for role, names in parse_map([found[0]]).items() for name in names]
        return " and ".join(f"“{pair}”" for pair in pairs) + " under Columns"

    text = _CODES.sub(r"“\1” under Winner codes", _MAPS.sub(lines, text))
    text = re.sub(r"--as (prompts|responses|text)", lambda found: f"“Read as: {KINDS[found[1]]}”", text)
    text = text.replace("” under Winner codes or “", "” or “")
    for flag, field in _FIELDS.items():
        text = text.replace(flag, field)
    return text


def reworded(found: Any) -> Any:
    """A preview or a report."""
    reasons = {reason: for_form(reason) for reason in {skipped.reason for skipped in found.skipped}}
    skipped = [replace(skipped, reason=reasons[skipped.reason]) for skipped in found.skipped]
    return replace(found, notes=list(map(for_form, found.notes)), skipped=skipped)


@contextmanager
def errors_reworded() -> Iterator[None]:
    try:
        yield
    except LabError as error:
        raise LabError(for_form(error.problem), error.remedy) from error
