"""Long work that shows its progress, can be stopped, and carries on if the browser closes."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import gradio as gr

from lab import LabError
from lab.progress import TimeLeft
from lab.types import Intention, Notice
from rate_views.widgets import failure, on, panel, parts

_SHOW_SECONDS = 0.4


class Stopped(LabError):
    """Raised in the work, by its `Progress`, once Stop is pressed."""


class TaskPanel:
    """A panel with a Stop button, for one piece of work at a time."""

    def __init__(self, tab: gr.Tab, if_stopped: str) -> None:
        self._if_stopped = if_stopped
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._done.set()
        self._stopping = False
        self._html = ""
        self._notices: list[Notice] = []
        """What the work has said of its cost, and of anything that it left out."""
        self._asked: object = None
        self.succeeded = False
        """Whether the latest piece of work ran to its end."""
        self._clock = TimeLeft()
        self._outputs = [panel(), stop := gr.Button("Stop", size="md", visible=False)]
        on(stop.click, self.stop)
        # Gradio 6 runs one trigger's listeners in turn, so following there would hold up the tab's others.
        opened = on(tab.select, lambda: None, queue=False)
        opened.then(self.follow, None, self._outputs, concurrency_limit=None, show_progress="hidden")

    @property
    def busy(self) -> bool:
        return not self._done.is_set()

    def started_by(self, trigger: Any, work: Callable[..., str], inputs: list, **options: Any) -> Any:
        """`work` takes a `Progress` and the inputs' values, and returns the HTML to show at the end."""

        def start(*values: object) -> Iterator[tuple]:
            with self._lock:
                if not self._done.is_set() and self._asked != (work, values):
                    raise gr.Error(
                        "Other work is under way on this tab. Try again when it ends.", print_exception=False
                    )
                if self._done.is_set():  # Otherwise this is a second click, which follows the first.
                    self._asked = work, values
                    self._done.clear()
                    self._stopping = self.succeeded = False
                    self._notices = []
                    self._report("Starting", 0, 0)
                    threading.Thread(target=self._run, args=(work, values), daemon=True).start()
            yield from self.follow()

        options |= {"api_name": work.__name__, "concurrency_limit": None}
        return on(trigger, start, inputs, self._outputs, **options)

    def cleared_by(self, trigger: Any) -> None:
        """Take the last result off the screen when it no longer applies."""

        def forget() -> str:
            with self._lock:
                if self._done.is_set():
                    self._html, self._notices = "", []
            return self._shown()

        on(trigger, forget, None, self._outputs[0])

    def follow(self) -> Iterator[tuple]:
        while not self._done.is_set():
            yield self._shown(), gr.update(visible=True)
            self._done.wait(_SHOW_SECONDS)
        yield self._shown(), gr.update(visible=False)

    def stop(self) -> None:
        self._stopping = True

    def _shown(self) -> str:
        ended = self._done.is_set()
        said = " ".join(notice for notice in self._notices if not (ended and isinstance(notice, Intention)))
        return self._html + str(parts.remark(said)) if said else self._html

    def _run(self, work: Callable[..., str], values: tuple) -> None:
        try:
            self._html = str(work(self._report, *values))
            self.succeeded = True
        except Stopped:
            self._html = str(parts.notice("warn", self._if_stopped))
        except Exception as error:
            self._html = failure(error)
        finally:
            self._done.set()

    def _report(self, what: str, done: int, total: int) -> None:
        if isinstance(what, Notice):
            self._notices.append(what)
            return
        if self._stopping:
            raise Stopped("Stopped.")
        self._html = str(parts.working(what, done, total, self._clock.seconds(what, done, total)))
