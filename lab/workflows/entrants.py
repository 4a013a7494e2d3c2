"""The models in a comparison, each with its stored answers to the test prompts."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import count

from lab.analysis.checks import probes
from lab.analysis.checks.probes import ProbeCache, Replies
from lab.analysis.lineage.graph import run_behind, starts
from lab.analysis.verdicts.forgetting import neutral_text
from lab.config.sampling import Sampling
from lab.errors import LabError, Remedy, unknown
from lab.inference import references
from lab.inference.calls import Plan
from lab.inference.engine import GENERATING_TOKENS, ChatEngine, Refusal, Reply, TokenEngine
from lab.inference.references import Model, with_system
from lab.inference.remote import RemoteModel
from lab.kept import free_memory
from lab.load import answer_tokens, load_engine, locate
from lab.runs.folder import RunFolder
from lab.runs.identity import entrant_key
from lab.store import comparisons, datasets
from lab.store.database import Database
from lab.types import Answer, Conversation, DatasetInfo, Progress, Prompt, digest, user_turn


class Contender(ABC):
    """A model under its own system prompt or the dataset's, and if `guided`, under the guidelines too."""

    def __init__(
        self, db: Database, dataset: DatasetInfo, sampling: Sampling, name: str, model: Model, guided: bool
    ) -> None:
        self._db, self._dataset, self._sampling = db, dataset, sampling
        self.name, self.model, self.guided = name, model, guided
        self._system = model.system or dataset.system
        self.source = self._locate()
        self.key = self._key()
        self.run: RunFolder | None = None
        self.starts: list[str] = []
        """The model that it started from, the one that that started from, and so on."""

    @abstractmethod
    def _locate(self) -> str:
        """What identifies the model: a folder, a hub id or a hash."""

    @abstractmethod
    def _answer(self, prompts: Sequence[Prompt], progress: Progress) -> None:
        """Store its answers to these."""

    @abstractmethod
    def probe_replies(self, progress: Progress) -> Replies | None:
        """None if it cannot be asked."""

    def is_chat(self) -> bool:
        """False for a base model, which continues its prompt as plain text."""
        return True

    def covered(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        """Those that it can answer."""
        return list(prompts)

    def plans(self, prompts: Sequence[Prompt], *, probed: bool) -> list[Plan]:
        """The calls that it will make."""
        return []

    def notes(self, prompts: Sequence[Prompt]) -> list[str]:
        """What a reader of the verdict must know about it."""
        return []

    @contextmanager
    def loaded(self) -> Iterator[None]:
        """The model is loaded at most once in this block, and only if it has something new to answer."""
        yield

    def answers(self, prompts: Sequence[Prompt], progress: Progress) -> dict[int, Answer]:
        """By prompt id, without those that it refused."""
        if missing := self._missing(prompts):
            self._answer(missing, progress)
        return comparisons.answers(self._db, self.key)

    def _key(self) -> str:
        guidelines = self._dataset.guidelines if self.guided else ""
        return entrant_key(self.source, self._sampling, self._system, guidelines, self.model.system)

    def _missing(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        known = comparisons.answers(self._db, self.key)
        return [prompt for prompt in prompts if prompt.id not in known]

    def _generate(self, engine: ChatEngine, prompts: Sequence[Prompt], progress: Progress) -> None:
        def keep(row: int, _: int, answer: Reply) -> None:
            if isinstance(answer, Refusal):
                comparisons.add_refusal(self._db, self.key, prompts[row].id, answer.reason)
            else:
                comparisons.add_answers(self._db, self.key, [(prompts[row].id, answer)])

        engine.generate(self._asked(prompts), self._sampling, 1, self._doing("answering", progress), keep)

    def _asked(self, prompts: Sequence[Prompt]) -> list[Conversation]:
        asked = [references.asked(self.model.system, prompt.messages) for prompt in prompts]
        guidelines = self._dataset.guidelines
        return [with_system(prompt, guidelines, self._system) for prompt in asked] if self.guided else asked

    def _doing(self, what: str, progress: Progress) -> Progress:
        return lambda step, *counts: progress(
            f"{self.name} is {what}{', in tokens' * (step == GENERATING_TOKENS)}", *counts
        )


class _Local(Contender):
    def __init__(
        self, db: Database, dataset: DatasetInfo, sampling: Sampling, name: str, model: Model, guided: bool
    ) -> None:
        super().__init__(db, dataset, sampling, name, model, guided)
        self.run = None if guided else run_behind(db.root, self.source)
        self.starts = starts(self.run) if self.run else []
        self._engine = cache(partial(load_engine, db.root, self.source, self._system))

    def _locate(self) -> str:
        return locate(self._db.root, self.model.spec)

    def is_chat(self) -> bool:
        from lab.models import loading

        return bool(loading.load_tokenizer(self.source).chat_template)

    @contextmanager
    def loaded(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._engine.cache_info().currsize:
                self._engine.cache_clear()
                free_memory()

    def _answer(self, prompts: Sequence[Prompt], progress: Progress) -> None:
        progress(f"Loading {self.name}", 0, 0)
        if isinstance(engine := self._engine(), TokenEngine):
            comparisons.set_fluency(self._db, self.key, engine.fluency(neutral_text()))
        self._generate(engine, prompts, progress)

    def probe_replies(self, progress: Progress) -> Replies:
        root = self._db.root
        stored = ProbeCache(root, self.source, self._system, answer_tokens(root, [self.source]))
        return stored.replies(self._dataset.probes, self._engine, self._doing("answering probes", progress))


class _Remote(Contender):
    def __init__(
        self, db: Database, dataset: DatasetInfo, sampling: Sampling, name: str, model: Model, guided: bool
    ) -> None:
        super().__init__(db, dataset, sampling, name, model, guided)
        assert model.endpoint
        self._engine = RemoteModel(db, model.endpoint, self._system, name)
        self._probes = [*probes.shipped(), *dataset.probes]
        self._greedy = probes.sampling_for(Sampling().max_new_tokens)

    def _locate(self) -> str:
        assert self.model.endpoint
        return self.model.endpoint.identity

    def _answer(self, prompts: Sequence[Prompt], progress: Progress) -> None:
        self._generate(self._engine, prompts, progress)

    def probe_replies(self, progress: Progress) -> Replies:
        return probes.ask(self._engine, self._probes, self._greedy, self._doing("answering probes", progress))

    def plans(self, prompts: Sequence[Prompt], *, probed: bool) -> list[Plan]:
        calls = self._engine.unanswered(self._asked(self._missing(prompts)), self._sampling)
        if probed:
            calls += self._engine.unanswered(
                [user_turn(probe.prompt) for probe in self._probes], self._greedy
            )
        return [Plan(self._engine.usage, calls)]

    def notes(self, prompts: Sequence[Prompt]) -> list[str]:
        ignored = " or ".join(self._engine.replies.ignored())
        return [f"{self.name} takes no {ignored}, so it used its own."] if ignored else []


class _Imported(Contender):
    def _locate(self) -> str:
        source, dataset = self.model.imported or "", self._dataset
        self._given = datasets.answers_from(self._db, dataset.id, source)
        if not self._given:
            advice = Remedy(
                "Add them", "import", f"FILE --dataset {dataset.name} --as responses --source {source}"
            )
            known = datasets.sources(self._db, dataset.id)
            raise unknown(f"source of answers in {dataset.name} called", source, known, advice)
        return self.model.spec

    def _key(self) -> str:
        """More answers from a source keep its arenas. Other answers to the same prompts start new ones."""
        keys = (digest(self.source, self._dataset.id, edition) for edition in count())
        return next(
            key
            for key in keys
            if all(self._given.get(id) == stored for id, stored in comparisons.answers(self._db, key).items())
        )

    def covered(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        if covered := [prompt for prompt in prompts if prompt.id in self._given]:
            return covered
        raise LabError(
            f"{self.name} has answers to none of the test prompts that are to be compared. Import answers "
            "to those, or import these into a new dataset with --split test."
        )

    def _answer(self, prompts: Sequence[Prompt], progress: Progress) -> None:
        comparisons.add_answers(
            self._db, self.key, ((prompt.id, self._given[prompt.id]) for prompt in prompts)
        )

    def probe_replies(self, progress: Progress) -> None:
        return None

    def notes(self, prompts: Sequence[Prompt]) -> list[str]:
        note = f"The answers of {self.name} were imported, so the sampling settings do not apply to them."
        if (covered := len(self.covered(prompts))) < len(prompts):
            note += f" They cover {covered} of {len(prompts)} test prompts, and the rest are left out."
        return [note]


def contender(
    db: Database, dataset: DatasetInfo, sampling: Sampling, name: str, model: Model, guided: bool = False
) -> Contender:
    kind = _Remote if model.endpoint else _Imported if model.imported else _Local
    return kind(db, dataset, sampling, name, model, guided)
