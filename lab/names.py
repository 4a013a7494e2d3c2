"""Names and places: what may be called what, and where the workspace is."""

import os
import re
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from lab.errors import LabError

_NAME = re.compile(r"\w[\w.-]{0,79}")


def is_name(name: str) -> bool:
    """Whether `name` is safe as one folder name on any system."""
    return bool(_NAME.fullmatch(name)) and not name.endswith(".")


def check_name(what: str, name: str) -> str:
    if not is_name(name):
        raise LabError(
            f'"{name}" cannot be a {what} name. Use up to 80 letters, digits, "-", "_" and ".", '
            "starting with a letter or a digit."
        )
    return name


def unused_name(wanted: str, taken: Iterable[str]) -> str:
    """`wanted`, or else with a number after it. Case is ignored, as some file systems ignore it."""
    folded = {name.casefold() for name in taken}
    names = (wanted if n == 1 else f"{wanted[:74]}-{n}" for n in count(1))
    return next(name for name in names if len(name) <= 80 and name.casefold() not in folded)


def workspace_root(path: str | os.PathLike[str] | None = None) -> Path:
    return Path(path or os.environ.get("LAB_WORKSPACE") or "workspace").expanduser().resolve()
