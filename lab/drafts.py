"""Scratch folders that the next attempt clears away if their process was killed."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_PREFIX = ".lab-draft-"


@contextmanager
def scratch_in(parent: Path) -> Iterator[Path]:
    sweep(parent)
    scratch = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    try:
        with FileLock(scratch / ".lock"):
            yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def sweep(parent: Path) -> None:
    """Remove the scratch folders whose lock no process holds."""
    for scratch in parent.glob(f"{_PREFIX}*"):
        with suppress(Timeout, OSError), FileLock(scratch / ".lock", timeout=0):
            shutil.rmtree(scratch, ignore_errors=True)
