"""Progress: a bar in a terminal or a notebook, and anywhere else, a line on standard error now and then."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from html import escape

from rich import progress as bars
from rich.console import Console

from lab.types import Notice, Progress

_LINE_SECONDS = 15


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_words(parts: Sequence[str], conjunction: str = "and") -> str:
    """Such as "tea, rain and snow"."""
    return f" {conjunction} ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"


def roughly(seconds: float) -> str:
    """For an estimate, which should not look exact."""
    return "1 min" if 55 <= seconds < 90 else duration(max(round(seconds, -1), 5))


class TimeLeft:
    """From the pace since the present phase began."""

    def __init__(self) -> None:
        self._phase = "", 0.0, 0

    def seconds(self, what: str, done: int, total: int) -> float | None:
        if what != self._phase[0] or done < self._phase[2]:
            self._phase = what, time.monotonic(), done
        _, began, already = self._phase
        return (
            (time.monotonic() - began) * (total - done) / (done - already) if total > done > already else None
        )

    def counted(self, what: str, done: int, total: int) -> str:
        left = self.seconds(what, done, total)
        return f"{done:,} of {total:,}" + (f", about {duration(left)} left" if left else "")


def in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


@contextmanager
def showing(progress: Progress | None = None) -> Iterator[Progress]:
    """The caller's own `progress`, or else one that prints."""
    console = Console(stderr=True)
    if progress is not None:
        yield progress
    elif in_notebook():
        with _cell_bar() as in_cell:
            yield in_cell
    elif console.is_terminal:
        columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn()
        counts = bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
        with bars.Progress(*columns, *counts, console=console, transient=True) as bar:
            task = bar.add_task("", total=None)

            def draw(what: str, done: int, total: int) -> None:
                if isinstance(what, Notice):
                    console.print(what, markup=False, highlight=False, emoji=False)
                else:
                    bar.update(task, description=what, completed=done, total=total or None)

            yield draw
    else:
        yield _Lines()


@contextmanager
def _cell_bar() -> Iterator[Progress]:
    from IPython.display import display

    handle, shown = display({}, raw=True, display_id=True), ("", 0)
    clock = TimeLeft()

    def draw(what: str, done: int, total: int) -> None:
        nonlocal shown
        if isinstance(what, Notice):
            print(what)
        elif (what, total and done * 200 // total) != shown:
            shown = what, total and done * 200 // total
            bar = f'<progress value="{done}" max="{total}"></progress> {clock.counted(what, done, total)}'
            handle.update({"text/html": f"{escape(what)} {bar * bool(total)}"}, raw=True)

    try:
        yield draw
    finally:
        handle.update({}, raw=True)


class _Lines:
    def __init__(self) -> None:
        self._printed: dict[str, float] = {}
        self._clock = TimeLeft()

    def __call__(self, what: str, done: int, total: int) -> None:
        counted = self._clock.counted(what, done, total)
        if time.monotonic() - self._printed.get(what, -_LINE_SECONDS) >= _LINE_SECONDS:
            self._printed[what] = time.monotonic()
            print(f"{what}: {counted}" if total else what, file=sys.stderr, flush=True)
