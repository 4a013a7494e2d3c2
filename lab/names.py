"""Names and places: what may be called what, and where the workspace is."""

import os
import re
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from urllib.parse import unquote

from lab.errors import LabError
from lab.types import digest

_NAME = re.compile(r"\w[\w.-]{0,79}")


def is_name(name: str) -> bool:
    """Whether `name` is safe as one folder name on any system."""
    return bool(_NAME.fullmatch(name)) and not name.endswith(".") and len(name.encode()) <= 255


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


def query_options(query: str) -> dict[str, str]:
    """KEY=VALUE&…, not yet unquoted. An "&" that no KEY= follows is text, as in "brief & polite"."""
    parts = (part.partition("=") for part in re.split(r"&(?=[\w-]+=|$)", query) if part)
    return {key: value for key, _, value in parts}


def scorer_name(spec: str) -> str:
    """A judge behind an endpoint goes by its model, its criteria, and a hash in place of its address."""
    if not (found := re.fullmatch(r"llm:(https?://[^?]*)\?(.*)", spec, re.IGNORECASE | re.DOTALL)):
        return spec
    options = {key: unquote(value) for key, value in query_options(found[2]).items()}
    server = digest(found[1].rstrip("/").removesuffix("/chat/completions"))[:6]
    criteria = f"?criteria={options['criteria']}" if options.get("criteria") else ""
    return f"llm:{options.get('model')}#{server}{criteria}"


def workspace_root(path: str | os.PathLike[str] | None = None) -> Path:
    return Path(path or os.environ.get("LAB_WORKSPACE") or "workspace").expanduser().resolve()
