"""Progress on standard error: a bar in a terminal, and a line now and then anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from lab.types import Progress

_LINE_SECONDS = 15


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"


@contextmanager
def showing(progress: Progress | None = None) -> Iterator[Progress]:
    """The caller's own `progress`, or else one that prints."""
    console = Console(stderr=True)
    if progress is not None:
        yield progress
    elif console.is_terminal:
        columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn()
        counts = bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
        with bars.Progress(*columns, *counts, console=console, transient=True) as bar:
            task = bar.add_task("", total=None)
            yield lambda what, done, total: bar.update(
                task, description=what, completed=done, total=total or None
            )
    else:
        yield _Lines()


class _Lines:
    def __init__(self) -> None:
        self._printed: dict[str, float] = {}

    def __call__(self, what: str, done: int, total: int) -> None:
        if time.monotonic() - self._printed.get(what, -_LINE_SECONDS) >= _LINE_SECONDS:
            self._printed[what] = time.monotonic()
            print(f"{what}: {done} of {total}" if total else what, file=sys.stderr, flush=True)
