"""The names that version 2 gave to judges. Version 1 had named a judge by its whole spec."""

import hashlib
import json
import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote


def without_address(name: str) -> str:
    """The name with a hash in place of an endpoint's address, and of a rubric, only the file's name."""
    if not (found := re.fullmatch(r"llm:([^?]*)\?(.*)", name, re.DOTALL)):
        return name
    judge, query = found.groups()
    parts = (part.partition("=") for part in re.split(r"&(?=[\w-]+=|$)", query) if part)
    options = {key: unquote(value) for key, _, value in parts}
    if judge.lower().startswith(("http://", "https://")):
        judge = _endpoint_name(judge, options.get("model", ""), options.get("version", ""))
    elif "rubric" not in options:
        return name
    options["rubric"] = Path(options.get("rubric", "")).name
    told = [f"{key}={options[key]}" for key in ("criteria", "rubric", "reference") if options.get(key)]
    return f"llm:{judge}?{'&'.join(told)}" if told else f"llm:{judge}"


def _endpoint_name(address: str, model: str, version: str) -> str:
    server = address.rstrip("/").removesuffix("/chat/completions")
    hashed = hashlib.sha256(json.dumps([server, version] if version else [server]).encode())
    short = PurePosixPath(model).name if model.startswith("/") else model
    return f"{short}#{hashed.hexdigest()[:6]}"
