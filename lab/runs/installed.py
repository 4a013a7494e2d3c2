"""What is installed on this machine: the lab's code, and the libraries that decide what a run learns."""

from collections.abc import Mapping
from hashlib import sha256
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

LIBRARIES = ("rlhf-lab", "torch", "transformers", "trl", "peft", "accelerate", "datasets")
_PACKAGE = Path(__file__).parents[1]


def versions(libraries: tuple[str, ...] = LIBRARIES) -> dict[str, str]:
    return {library: _version(library) for library in libraries}


def code_hash() -> str:
    """It tells two checkouts apart, which the version number does not. Only a wheel holds `_apps`."""
    files = sorted(file for file in _PACKAGE.rglob("*.py") if _PACKAGE / "_apps" not in file.parents)
    return sha256("".join(file.read_text(encoding="utf-8") for file in files).encode()).hexdigest()[:12]


def software() -> dict[str, str]:
    """What a run's machines must agree on. A head with no GPU may have another build of the same torch."""
    releases = {library: found.partition("+")[0] for library, found in versions().items()}
    return releases | {"rlhf-lab": f"code {code_hash()}"}


def mismatch(theirs: Mapping[str, str]) -> str:
    """How another machine's `software` differs from this one's, as the rest of a sentence about it."""
    differences = [
        f"{name} is {theirs.get(name, 'unknown')} there and {ours} here"
        for name, ours in software().items()
        if theirs.get(name) != ours
    ]
    if not differences:
        return ""
    return f"has other software than this machine: {'; '.join(differences)}. Install the same on every node."


def _version(library: str) -> str:
    try:
        return version(library)
    except PackageNotFoundError:
        return "not installed"
