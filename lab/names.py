"""Names and places: what may be called what, and where the workspace is."""

import os
import re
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


def workspace_root(path: str | os.PathLike[str] | None = None) -> Path:
    return Path(path or os.environ.get("LAB_WORKSPACE") or "workspace").expanduser().resolve()
