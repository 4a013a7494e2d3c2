"""The models in a comparison, each with its stored answers to the test prompts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial

from lab.analysis.checks.probes import ProbeCache
from lab.analysis.lineage.graph import run_behind, starts
from lab.analysis.verdicts.forgetting import neutral_text
from lab.config.sampling import Sampling
from lab.inference.engine import TokenEngine
from lab.load import answer_tokens, free_memory, load_engine
from lab.runs.identity import entrant_key
from lab.store import comparisons
from lab.store.database import Database
from lab.types import Answer, Conversation, DatasetInfo, Message, Progress, Prompt


class Contender:
    """A model under the dataset's system prompt, and if `prompted`, under its guidelines too."""

    def __init__(
        self,
        db: Database,
        dataset: DatasetInfo,
        sampling: Sampling,
        name: str,
        source: str,
        prompted: bool = False,
    ) -> None:
        self._db, self._dataset, self._sampling = db, dataset, sampling
        self.name, self.source, self.prompted = name, source, prompted
        self.key = entrant_key(source, sampling, dataset.system, dataset.guidelines if prompted else "")
        self.run = None if prompted else run_behind(db.root, source)
        self.starts = starts(self.run) if self.run else []
        """The model that it started from, the one that that started from, and so on."""
        self._engine = cache(partial(load_engine, db.root, source, dataset.system))

    @contextmanager
    def loaded(self) -> Iterator[None]:
        """The model is loaded at most once in this block, and only if it has something new to answer."""
        try:
            yield
        finally:
            if self._engine.cache_info().currsize:
                self._engine.cache_clear()
                free_memory()

    def answers(self, prompts: Sequence[Prompt], progress: Progress) -> list[Answer]:
        known = comparisons.answers(self._db, self.key)
        if missing := [prompt for prompt in prompts if prompt.id not in known]:
            progress(f"Loading {self.name}", 0, 0)
            if isinstance(engine := self._engine(), TokenEngine):
                comparisons.set_fluency(self._db, self.key, engine.fluency(neutral_text()))

            def keep(row: int, _: int, answer: Answer) -> None:
                comparisons.add_answers(self._db, self.key, [(missing[row].id, answer)])
                known[missing[row].id] = answer

            asked = [self._asked(prompt.messages) for prompt in missing]
            engine.generate(
                asked,
                self._sampling,
                1,
                lambda _, *counts: progress(f"{self.name} is answering", *counts),
                keep,
            )
        return [known[prompt.id] for prompt in prompts]

    def probe_replies(self, progress: Progress) -> dict[str, str]:
        root, dataset = self._db.root, self._dataset
        stored = ProbeCache(root, self.source, dataset.system, answer_tokens(root, [self.source]))
        return stored.replies(
            dataset.probes,
            self._engine,
            lambda _, *counts: progress(f"{self.name} is answering probes", *counts),
        )

    def _asked(self, prompt: Conversation) -> Conversation:
        if not self.prompted:
            return prompt
        own = prompt[0]["role"] == "system"
        system = prompt[0]["content"] if own else self._dataset.system
        return [
            Message(role="system", content=f"{system}\n\n{self._dataset.guidelines}".strip()),
            *prompt[own:],
        ]
