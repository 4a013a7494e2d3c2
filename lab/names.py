"""Names and places: what may be called what, and where the workspace is."""

import os
import re
from collections.abc import Callable, Collection, Iterable
from itertools import count
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from lab.errors import LabError, unknown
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


def checked_options(
    query: str, what: str, known: Collection[str], decode: Callable[[str], str] = unquote
) -> dict[str, str]:
    """By default a "+" stays, so that "C++" does."""
    options = {key: decode(value) for key, value in query_options(query).items()}
    for key in options.keys() - known:
        raise unknown(what, key, known)
    return options


def endpoint_name(address: str, model: str, version: str = "", reasoning: str = "") -> str:
    """With a hash in place of the address. A server may know its model by a path, which is cut too."""
    server = address.rstrip("/").removesuffix("/chat/completions")
    short = PurePosixPath(model).name if model.startswith("/") else model
    return f"{short}#{digest(*filter(None, [server, version, reasoning]))[:6]}"


def scorer_name(spec: str) -> str:
    """A judge's name holds no endpoint's address, and of a rubric, only the file's name."""
    if not (found := re.fullmatch(r"llm:([^?]*)\?(.*)", spec, re.DOTALL)):
        return spec
    options = {key: unquote(value) for key, value in query_options(found[2]).items()}
    judge = found[1]
    if is_address(judge):
        judge = endpoint_name(judge, *(options.get(key, "") for key in ("model", "version", "reasoning")))
    elif "rubric" not in options:
        return spec
    options["rubric"] = Path(options.get("rubric", "")).name
    told = "&".join(
        f"{key}={options[key]}" for key in ("criteria", "rubric", "reference") if options.get(key)
    )
    return f"llm:{judge}{'?' * bool(told)}{told}"


def is_address(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def workspace_root(path: str | os.PathLike[str] | None = None) -> Path:
    return Path(path or os.environ.get("LAB_WORKSPACE") or "workspace").expanduser().resolve()
