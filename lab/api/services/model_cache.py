"""The models that the app keeps loaded between requests, and gives up when a run wants their device."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

from lab import kept
from lab.api.workspace import Workspace
from lab.config.sampling import Sampling
from lab.errors import LabError
from lab.inference.engine import ChatEngine
from lab.inference.references import ModelRef
from lab.load import engine_for, load_scorer
from lab.progress import Stopped, holding, pulse, stopping_when
from lab.runs import devices, queue
from lab.scoring.scorer import Scorer
from lab.scoring.specs import ScorerLike
from lab.store import datasets
from lab.types import Answer, Conversation, Notice, Progress

_KEPT = 2  # The two sides of a chat.
_WATCH_SECONDS, _END_SECONDS = 1, 0.05


class ModelCache:
    def __init__(self, workspace: Workspace) -> None:
        self._db, self._root = workspace._db, workspace.path
        self._device = devices.available()[0].name
        self._cache = kept.Cache(_KEPT)
        self._watching = threading.Lock()
        self._turn = threading.Lock()
        """Requests that run loaded weights take turns. One that waits for an endpoint holds up no other."""
        self._checked = 0.0
        self._meanwhile = threading.Lock()
        self._latest: object = None
        """Stands for the work that was last given to `meanwhile`, until anything else wants a model."""

    def engine(self, model: ModelRef, dataset: str | None = None) -> ChatEngine:
        """Under the dataset's system prompt, if the dataset exists yet."""
        info = datasets.find(self._db, dataset)
        with self._loading(model):
            return engine_for(self._db, model, info.system if info else "")

    def scorer(self, spec: ScorerLike, dataset: str | None = None) -> Scorer:
        info = datasets.find(self._db, dataset)
        with self._loading():
            return load_scorer(self._root, spec, self._db, *((info.guidelines, info.system) if info else ()))

    def stream(
        self, model: ModelRef, dataset: str | None, prompt: Conversation, sampling: Sampling
    ) -> Iterator[Answer]:
        """The answer so far, after each token."""
        answers = self.engine(model, dataset).stream(prompt, sampling)
        while True:
            with holding(self._turn) if model.is_local else nullcontext():
                answer = next(answers, None)
            if answer is None:
                return
            self.give_way(model)
            yield answer

    def score(self, spec: ScorerLike, dataset: str | None, prompt: Conversation, answer: Answer) -> float:
        scorer = self.scorer(spec, dataset)
        with nullcontext() if scorer.usage else holding(self._turn):
            return scorer.score([prompt], [answer])[0]

    def give_way(self, *models: ModelRef) -> None:
        """Call this while working. A CPU can be shared with a run, but an accelerator's memory cannot.

        Work that uses no weights but these `models` goes on if they are all endpoints.
        """
        if self._device != "cpu" and time.monotonic() - self._checked > _WATCH_SECONDS:
            if _only_endpoints(models):
                return
            if self._wanted():
                raise LabError(
                    f"A run is using {self._device}. Try again when it ends, or stop it in the Train tab."
                )
            self._checked = time.monotonic()

    def alone(self, progress: Progress, *models: ModelRef) -> Progress:
        """Make room for work that loads models of its own, and have it give way as it reports progress."""
        self.give_way(*models)
        self.clear()

        def report(what: str, done: int, total: int) -> None:
            if not isinstance(what, Notice):
                self.give_way(*models)
            progress(what, done, total)

        return report

    def meanwhile(self, work: Callable[[], None]) -> None:
        """Start work that nobody waits for. It ends, with nothing said, once anything else wants a model."""
        own = self._latest = object()

        def unwanted() -> bool:
            self.give_way()
            return self._latest is not own

        def run() -> None:
            with self._meanwhile:
                with suppress(Stopped, LabError), stopping_when(unwanted):
                    work()
                kept.free_memory()  # A stop's traceback held the model until now.

        threading.Thread(target=run, daemon=True).start()

    def clear(self) -> None:
        self._end_meanwhile()
        self._cache.clear()

    def _end_meanwhile(self) -> None:
        self._latest = None
        while self._meanwhile.locked():
            self._latest = None  # Again, since more may have been started.
            time.sleep(_END_SECONDS)
            pulse()

    @contextmanager
    def _loading(self, *models: ModelRef) -> Iterator[None]:
        self.give_way(*models)
        if not _only_endpoints(models):
            self._end_meanwhile()
        with kept.keeping_models(self._cache):
            yield
        if self._watching.acquire(blocking=False):
            threading.Thread(target=self._watch, daemon=True).start()

    def _wanted(self) -> bool:
        return self._device in queue.busy_devices(self._root)

    def _watch(self) -> None:
        """Runs also start from the command line and from Python, so the app has to look."""
        while not self._wanted():
            time.sleep(_WATCH_SECONDS)
        self._watching.release()
        self.clear()
        time.sleep(3 * _WATCH_SECONDS)  # A request that was under way has given way by then.
        kept.free_memory()


def _only_endpoints(models: Sequence[ModelRef]) -> bool:
    return bool(models) and not any(model.is_local for model in models)
