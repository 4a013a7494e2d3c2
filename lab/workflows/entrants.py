"""The models in a comparison, each with its stored answers to the test prompts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import count

from lab.analysis.checks import probes
from lab.analysis.checks.probes import ProbeCache, Replies
from lab.analysis.lineage.graph import run_behind, starts
from lab.analysis.verdicts.forgetting import neutral_text
from lab.config.sampling import Sampling
from lab.errors import LabError, Remedy, unknown
from lab.inference.calls import Plan
from lab.inference.engine import GENERATING_TOKENS
from lab.inference.prompted import Prompted
from lab.inference.references import ModelRef
from lab.inference.remote import RemoteModel
from lab.load import engine_for, load_engine, locate, sampling_for
from lab.runs.identity import entrant_key
from lab.store import comparisons, datasets
from lab.store.database import Database
from lab.types import Answer, DatasetInfo, Progress, Prompt, digest, user_turn
from lab.workflows import answering


class Contender(ABC):
    """A model under its own system prompt or the dataset's, and if `guided`, under the guidelines too."""

    def __init__(
        self, db: Database, dataset: DatasetInfo, sampling: Sampling, model: ModelRef, guided: bool
    ) -> None:
        self._db, self._dataset, self._sampling = db, dataset, sampling
        self.name, self.model, self.guided = model.name, model, guided
        self._system = model.system or dataset.system
        self._guidelines = dataset.guidelines if guided else ""
        self.source = self._locate()
        self.key = self._key()
        self.run = run_behind(db.root, self.source) if model.is_local and not guided else None
        self.starts = starts(self.run) if self.run else []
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

    def covered(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        """Those that it can answer."""
        return list(prompts)

    def plans(self, prompts: Sequence[Prompt], *, probed: bool) -> list[Plan]:
        """The calls that it will make."""
        return []

    def notes(self, prompts: Sequence[Prompt]) -> list[str]:
        """What a reader of the verdict must know about it."""
        return []

    def answers(self, prompts: Sequence[Prompt], progress: Progress) -> dict[int, Answer]:
        """By prompt id, without those that it refused."""
        if missing := self._missing(prompts):
            self._answer(missing, progress)
        return comparisons.answers(self._db, self.key)

    def _key(self) -> str:
        return entrant_key(self.source, self._sampling, self._system, self._guidelines, self.model.system)

    def _missing(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        known = comparisons.answers(self._db, self.key)
        return [prompt for prompt in prompts if prompt.id not in known]

    def _load(self) -> Prompted:
        return engine_for(self._db, self.model, self._dataset.system, self._guidelines)

    def _generate(self, engine: Prompted, prompts: Sequence[Prompt], progress: Progress) -> None:
        def store(prompt_id: int, answers: dict[int, Answer]) -> None:
            comparisons.add_answers(self._db, self.key, [(prompt_id, answers[0])])

        progress = self._doing("answering", progress)
        answered = answering.answer(engine, prompts, self._sampling, 1, store, progress, announce=False)
        for prompt_id, reason in answered.refused.items():
            comparisons.add_refusal(self._db, self.key, prompt_id, reason)

    def _doing(self, what: str, progress: Progress) -> Progress:
        def tell(step: str, done: int, total: int) -> None:
            unit = ", in tokens" if step == GENERATING_TOKENS else ""
            progress(f"{self.name} is {what}{unit}", done, total)

        return tell


class _Local(Contender):
    """It never holds its weights, so the cache can drop them to make room for the next model's."""

    def _locate(self) -> str:
        return locate(self.model)

    def _answer(self, prompts: Sequence[Prompt], progress: Progress) -> None:
        progress(f"Loading {self.name}", 0, 0)
        comparisons.set_fluency(self._db, self.key, load_engine(self.model).fluency(neutral_text()))
        self._generate(self._load(), prompts, progress)

    def probe_replies(self, progress: Progress) -> Replies:
        limit = sampling_for([self.model], {}).max_new_tokens
        stored = ProbeCache(self._db.root, self.source, self._system, limit)
        return stored.replies(self._dataset.probes, self._load, self._doing("answering probes", progress))


class _Remote(Contender):
    _GREEDY = probes.sampling_for(Sampling().max_new_tokens)

    @cached_property
    def _engine(self) -> Prompted:
        """One for the whole comparison, since it counts the calls."""
        return self._load()

    def _locate(self) -> str:
        assert self.model.endpoint
        return self.model.endpoint.identity

    def _answer(self, prompts: Sequence[Prompt], progress: Progress) -> None:
        self._generate(self._engine, prompts, progress)

    def probe_replies(self, progress: Progress) -> Replies:
        asked = [*probes.shipped(), *self._dataset.probes]
        return probes.ask(self._engine, asked, self._GREEDY, self._doing("answering probes", progress))

    def plans(self, prompts: Sequence[Prompt], *, probed: bool) -> list[Plan]:
        asked = [*probes.shipped(), *self._dataset.probes] if probed else []
        missing = [prompt.messages for prompt in self._missing(prompts)]
        (answers,) = self._engine.plans(missing, self._sampling)
        (replies,) = self._engine.plans([user_turn(probe.prompt) for probe in asked], self._GREEDY)
        return [Plan(answers.usage, answers.calls + replies.calls)]

    def notes(self, prompts: Sequence[Prompt]) -> list[str]:
        assert isinstance(self._engine.bare, RemoteModel)
        ignored = " or ".join(self._engine.bare.replies.ignored())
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
    db: Database, dataset: DatasetInfo, sampling: Sampling, model: ModelRef, guided: bool = False
) -> Contender:
    kind = _Remote if model.endpoint else _Imported if model.imported else _Local
    return kind(db, dataset, sampling, model, guided)
