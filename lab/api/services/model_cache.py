"""The models that the app keeps loaded between requests, and gives up when a run wants their device."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from lab.api.workspace import Workspace
from lab.errors import LabError
from lab.inference import references
from lab.inference.engine import ChatEngine
from lab.kept import free_memory
from lab.load import engine_for, load_scorer
from lab.runs import devices, queue
from lab.scoring.scorer import Scorer
from lab.types import Notice, Progress

_KEPT = 2  # The two sides of a chat.
_WATCH_SECONDS = 1


class ModelCache:
    def __init__(self, workspace: Workspace) -> None:
        self._db, self._root = workspace._db, workspace.path
        self._device = devices.available()[0].name
        self._loaded: dict[tuple[str, float], Any] = {}
        self._lock = threading.RLock()
        self._watching = False
        self._checked = 0.0

    def engine(self, model: str, system: str = "") -> ChatEngine:
        found = references.resolve(self._db, model)
        load = partial(engine_for, self._db, found, system)
        return self._get(f"engine {found.spec} {found.system or system}", load) if found.is_local else load()

    def scorer(self, spec: str, guidelines: str = "") -> Scorer:
        guidelines = guidelines if spec.startswith("llm:") else ""
        load = partial(load_scorer, self._root, spec, self._db, guidelines)
        return self._get(f"scorer {spec} {guidelines}", load)

    def give_way(self, *models: str) -> None:
        """Call this while working. A CPU can be shared with a run, but an accelerator's memory cannot.

        Work that uses no weights but these `models` goes on if they are all endpoints.
        """
        if self._device != "cpu" and time.monotonic() - self._checked > _WATCH_SECONDS:
            if models and not any(references.resolve(self._db, model).is_local for model in models):
                return
            if self._wanted():
                raise LabError(
                    f"A run is using {self._device}. Try again when it ends, or stop it in the Train tab."
                )
            self._checked = time.monotonic()

    def alone(self, progress: Progress, *models: str) -> Progress:
        """Make room for work that loads models of its own, and have it give way as it reports progress."""
        self.give_way(*models)
        self.clear()

        def report(what: str, done: int, total: int) -> None:
            if not isinstance(what, Notice):
                self.give_way(*models)
            progress(what, done, total)

        return report

    def clear(self) -> None:
        with self._lock:
            if self._loaded:
                self._loaded.clear()
                free_memory()

    def _get(self, name: str, load: Callable[[], Any]) -> Any:
        self.give_way()
        # A run can be deleted and trained again under its old name, which changes the folder of runs.
        runs = self._root / "runs"
        key = name, runs.stat().st_mtime if runs.exists() else 0
        with self._lock:
            if key not in self._loaded and len(self._loaded) == _KEPT:
                del self._loaded[next(iter(self._loaded))]
                free_memory()
            self._loaded[key] = self._loaded.pop(key, None) or load()
            if not self._watching:
                self._watching = True
                threading.Thread(target=self._watch, daemon=True).start()
            return self._loaded[key]

    def _wanted(self) -> bool:
        return self._device in queue.busy_devices(self._root)

    def _watch(self) -> None:
        """Runs also start from the command line and from Python, so the app has to look."""
        while not self._wanted():
            time.sleep(_WATCH_SECONDS)
        with self._lock:
            self.clear()
            self._watching = False
        time.sleep(3 * _WATCH_SECONDS)  # A request that was under way has given way by then.
        free_memory()
