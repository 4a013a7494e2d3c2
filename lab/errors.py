"""Errors whose message is written for the user."""

from collections.abc import Iterable
from difflib import get_close_matches


class LabError(Exception):
    """Bad input. The message says what is wrong, where, and what to do; nothing was changed."""


class RunFailed(LabError):
    """A training run ended in failure."""


def unknown(what: str, name: str, known: Iterable[str], otherwise: str = "") -> LabError:
    """The error for a name that is not among `known`, offering the nearest one."""
    known = sorted(known)
    if nearest := get_close_matches(name, known, n=1):
        advice = f'Did you mean "{nearest[0]}"?'
    elif 0 < len(known) <= 12:
        advice = f"Choose from: {', '.join(known)}."
    else:
        advice = otherwise
    return LabError(f'There is no {what} "{name}". {advice}'.strip())
