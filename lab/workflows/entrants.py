"""The models in a comparison, each with its stored answers to the test prompts."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import count

from lab.analysis.checks import probes
from lab.analysis.checks.probes import ProbeCache, Replies
from lab.analysis.lineage.graph import run_behind, starts
from lab.analysis.verdicts.forgetting import neutral_text
from lab.config.sampling import Sampling
from lab.errors import LabError, Remedy, unknown
from lab.inference.calls import Plan
from lab.inference.prompted import Prompted
from lab.inference.references import ModelRef
from lab.load import engine_for, is_chat, load_engine, locate, sampling_for
from lab.runs.identity import entrant_key
from lab.store import comparisons, datasets
from lab.store.database import Database
from lab.types import Answer, DatasetInfo, Probe, Progress, Prompt, digest, user_turn
from lab.workflows import answering
from lab.workflows.pins import Pins

_GREEDY = probes.sampling_for(Sampling().max_new_tokens)


class Contender:
    """A model under its own system prompt or the dataset's, and if `guided`, under the guidelines too."""

    def __init__(
        self,
        db: Database,
        dataset: DatasetInfo,
        sampling: Sampling,
        pins: Pins,
        model: ModelRef,
        guided: bool = False,
    ) -> None:
        self._db, self._dataset, self._sampling, self._pins = db, dataset, sampling, pins
        model = pins.endpoint(model)
        self.name, self.model, self.guided = model.name, model, guided
        self._guidelines = dataset.guidelines if guided else ""
        # Local weights are never held here, so that the cache can drop them to make room for the next.
        self._remote = self._load() if model.endpoint else None
        self.source = locate(model) if model.is_local else model.identity
        self._system, self._conditions = model.system or dataset.system, model.found
        if model.is_local:
            from lab.models import language

            with pins.weights(self.source):
                self._conditions |= language.conditions(self.source)
        self.key = self._key()
        self.run = run_behind(db.root, self.source) if model.is_local and not guided else None
        self.starts = starts(self.run) if self.run else []
        """The model that it started from, the one that that started from, and so on."""

    def covered(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        """Those that it can answer."""
        return list(prompts)

    def plans(self, prompts: Sequence[Prompt], *, probed: bool) -> list[Plan]:
        """The calls that it will make."""
        if not self._remote:
            return []
        asked = [user_turn(probe.prompt) for probe in self._probes] if probed else []
        missing = [prompt.messages for prompt in self._missing(prompts)]
        (answers,) = self._remote.plans(missing, self._sampling)
        (replies,) = self._remote.plans(asked, _GREEDY)
        return [Plan(answers.usage, answers.calls + replies.calls)]

    def answers(self, prompts: Sequence[Prompt], progress: Progress) -> dict[int, Answer]:
        """By prompt id, without those that it refused."""
        if missing := self._missing(prompts):
            self._answer(missing, progress)
        return comparisons.answers(self._db, self.key)

    def probe_replies(self, progress: Progress) -> Replies:
        progress = self._doing("answering probes", progress)
        if self._remote:
            return probes.ask(self._remote, self._probes, _GREEDY, progress)
        limit = sampling_for([self.model], {}).max_new_tokens
        stored = ProbeCache(self._db.root, self.source, self._system, limit, **self._conditions)
        return stored.replies(self._dataset.probes, self._load, progress)

    def notes(self, prompts: Sequence[Prompt]) -> list[str]:
        """What a reader of the verdict must know about it."""
        if self._remote and (ignored := " or ".join(self._remote.ignored())):
            return [f"{self.name} takes no {ignored}, so it used its own."]
        if self._system and not self.guided and not is_chat(self.model):
            return [f"{self.name} has no chat template, so it was not given the system prompt."]
        return []

    @property
    def _probes(self) -> list[Probe]:
        return [*probes.shipped(), *self._dataset.probes]

    def _key(self) -> str:
        prompts = {"system": self._system, "guidelines": self._guidelines, "own_system": self.model.system}
        return entrant_key(self.source, self._sampling, **prompts, **self._conditions)

    def _missing(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        known = comparisons.answers(self._db, self.key)
        return [prompt for prompt in prompts if prompt.id not in known]

    def _load(self) -> Prompted:
        with self._pins.weights(self.source) if self.model.is_local else nullcontext():
            return engine_for(self._db, self.model, self._dataset.system, self._guidelines)

    def _answer(self, prompts: Sequence[Prompt], progress: Progress) -> None:
        def store(prompt_id: int, answers: dict[int, Answer]) -> None:
            comparisons.add_answers(self._db, self.key, [(prompt_id, answers[0])])

        if self.model.is_local:
            progress(f"Loading {self.name}", 0, 0)
            with self._pins.weights(self.source):
                fluency = load_engine(self.model).fluency(neutral_text())
            comparisons.set_fluency(self._db, self.key, fluency)
        engine, progress = self._remote or self._load(), self._doing("answering", progress)
        answered = answering.answer(engine, prompts, self._sampling, 1, store, progress, announce=False)
        for prompt_id, reason in answered.refused.items():
            comparisons.add_refusal(self._db, self.key, prompt_id, reason)

    def _doing(self, what: str, progress: Progress) -> Progress:
        unit = ", in tokens" if self.model.is_local else ""
        return lambda _, done, total: progress(f"{self.name} is {what}{unit}", done, total)


class ImportedAnswers(Contender):
    def __init__(
        self, db: Database, dataset: DatasetInfo, sampling: Sampling, pins: Pins, model: ModelRef
    ) -> None:
        source = model.imported or ""
        self._given = datasets.answers_from(db, dataset.id, source)
        if not self._given:
            advice = Remedy(
                "Add them", "import", f"FILE --dataset {dataset.name} --as responses --source {source}"
            )
            known = datasets.count_by_source(db, dataset.id)
            raise unknown(f"source of answers in {dataset.name} called", source, known, advice)
        super().__init__(db, dataset, sampling, pins, model)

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

    def notes(self, prompts: Sequence[Prompt]) -> list[str]:
        note = f"The answers of {self.name} were imported, so the sampling settings do not apply to them."
        if (covered := len(self.covered(prompts))) < len(prompts):
            note += f" They cover {covered} of {len(prompts)} test prompts, and the rest are left out."
        return [note]
