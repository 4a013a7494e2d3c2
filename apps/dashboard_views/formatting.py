"""Counts, times and settings as a person would say them."""

import time

from lab.progress import duration


def ago(moment: float) -> str:
    if not moment:
        return "date unknown"
    seconds = time.time() - moment
    if seconds > 48 * 3600:
        return f"{seconds / 86400:.0f} days ago"
    return "just now" if seconds < 90 else f"{duration(seconds)} ago"


def setting(value: object) -> str:
    match value:
        case None | "" | [] | ():
            return "not set"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.12g}"
        case dict():
            return ", ".join(f"{key}: {setting(part)}" for key, part in value.items()) or "not set"
        case list() | tuple():
            return ", ".join(map(setting, value))
    return str(value)
