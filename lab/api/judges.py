"""From an `llm:` spec to a judge: a local chat model, or one behind an OpenAI-compatible endpoint."""

import math
from pathlib import Path
from urllib.parse import unquote

from lab.errors import LabError, unknown
from lab.runs.sources import resolve_model
from lab.scoring.llm import DEFAULT_CRITERIA, Judge


def load_judge(root: Path, spec: str) -> Judge:
    """`spec` is MODEL, or ADDRESS?model=NAME, which also takes `timeout`. Both take `criteria`."""
    target, _, query = spec.partition("?")
    remote = target.lower().startswith(("http://", "https://"))
    # Not parse_qsl, which would turn the "C++" of a criterion into spaces.
    options = {key: unquote(value) for key, _, value in (p.partition("=") for p in query.split("&") if p)}
    known = ["criteria", "model", "timeout"] if remote else ["criteria"]
    for key in options.keys() - known:
        raise unknown("option of a remote judge" if remote else "option of a local judge", key, known)
    if not target or (remote and not options.get("model")):
        raise LabError(
            "The judge names no model. Write llm:MODEL, or llm:http://localhost:8000/v1?model=NAME."
        )
    name, criteria = f"llm:{spec}", options.get("criteria") or DEFAULT_CRITERIA
    if remote:
        from lab.scoring.llm_endpoint import Endpoint

        return Judge(
            name, Endpoint(target, options["model"], _seconds(options.get("timeout", "60"))), criteria
        )
    source = resolve_model(root, target)
    from lab.models.judge import LocalChooser

    return Judge(name, LocalChooser(source), criteria)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise LabError(f'The judge\'s timeout is "{text}". Give a number of seconds above 0.')
    return seconds
