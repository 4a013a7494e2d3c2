"""A round's third step: the learned judge labels fresh samples on every train prompt, to train on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

from lab.analysis.checks.relevance import relevance
from lab.analysis.rounds import labels
from lab.analysis.rounds.labels import Labelled
from lab.analysis.taste.judge import LearnedJudge
from lab.config.metrics import validation_metrics
from lab.config.parse import stage_config
from lab.config.stages import DPOConfig, SFTConfig
from lab.data import groups, snapshot
from lab.errors import LabError
from lab.load import counting_criteria, learn_judge, load_criteria, load_similarity
from lab.scoring.criteria import Criteria, passes_all
from lab.scoring.specs import TasteSpec
from lab.store import datasets, rounds, votes
from lab.store.database import Database
from lab.store.rounds import Lesson, StoredRound
from lab.types import Answer, Criterion, Progress, Prompt, Thread, digest
from lab.workflows.round.writers import Writers

_SAMPLES = 1_400
"""In all, unless that gives a prompt too few or too many."""
_FEWEST_PER_PROMPT, _MOST_PER_PROMPT = 4, 12
_TRIAL_PROMPTS, _TRIAL_ANSWERS = 16, 3
_RIVALS_PER_EDIT = 3
_MOST_RETRIED = 32
_MANY_VOTED_PROMPTS = 200
_ONLY_DPO = DPOConfig.model_fields.keys() - SFTConfig.model_fields.keys()


@dataclass(frozen=True)
class Taught:
    lesson: Lesson
    judge: TasteSpec
    rows: Mapping[int, list[Any]]
    """By prompt id."""
    helped: bool
    """Whether the helper, or any model that is not being trained, wrote any of the samples."""


def has_teaching(db: Database, dataset: datasets.Settings) -> bool:
    """Whether the team has said anything that a round could learn from."""
    return bool(counting_criteria(db, dataset)) or any(map(_says, votes.threads(db, dataset.id, "train")))


def basis(db: Database, dataset: datasets.Settings, one: StoredRound) -> str:
    """A hash of all that the round would learn from, and how. Empty if there is nothing."""
    return _basis(dataset, one, _threads(db, dataset, one), counting_criteria(db, dataset))


def samples_each(one: StoredRound, prompts: int) -> int:
    return one.settings.candidates or min(
        max(_SAMPLES // (prompts or 1), _FEWEST_PER_PROMPT), _MOST_PER_PROMPT
    )


def teach(db: Database, dataset: datasets.Settings, one: StoredRound, progress: Progress) -> Taught:
    return _Teacher(db, dataset, one, progress).teach()


def sample_ahead(db: Database, dataset: datasets.Settings, one: StoredRound, progress: Progress) -> None:
    """Write DPO's samples, which no vote or edit can change. `teach` takes them up if it chooses DPO."""
    _Teacher(db, dataset, one, progress).sample_to_compare(ahead=True)


def is_worth_sampling_ahead(db: Database, dataset: datasets.Settings, one: StoredRound) -> bool:
    return not _mostly_edited(_threads(db, dataset, one))


def _mostly_edited(threads: Sequence[Thread]) -> bool:
    return 2 * sum(bool(groups.demonstrations_of(thread)) for thread in threads) >= len(threads)


def _threads(db: Database, dataset: datasets.Settings, one: StoredRound) -> list[Thread]:
    threads = snapshot.threads_for(db, dataset, one.settings.dpo)
    return [thread for thread in threads if thread.prompt.id not in one.validation]


def _basis(
    dataset: datasets.Settings, one: StoredRound, threads: Sequence[Thread], criteria: Sequence[Criterion]
) -> str:
    said = [(thread.prompt.id, own) for thread in threads if (own := _says(thread))]
    told = dataset.guidelines, dataset.system, dataset.helper, [each.as_dict() for each in criteria]
    return digest(said, told, one.settings.model, one.settings.training) if said or criteria else ""


def _says(thread: Thread) -> list[object]:
    return [*groups.majority(thread.votes), *(r.id for r in thread.responses.values() if r.demonstration)]


def _sft_takes(settings: Mapping[str, Any]) -> bool:
    """They have been checked only as DPO's."""
    if settings.keys() & _ONLY_DPO:
        return False
    try:
        if (config := stage_config("sft", settings)).trl:
            from lab.train import options  # It imports TRL, which takes seconds.

            options.check("sft", config)
    except LabError:
        return False
    return config.metric_for_best_model.removeprefix("eval_") in validation_metrics("sft", [])


class _Teacher:
    def __init__(
        self, db: Database, dataset: datasets.Settings, one: StoredRound, progress: Progress
    ) -> None:
        self._db, self._dataset, self._round, self._progress = db, dataset, one, progress
        self._writers, self._criteria = Writers(db, dataset, one), load_criteria(db, dataset.id)
        self._config = one.settings.dpo
        self._threads = _threads(db, dataset, one)
        self._prompts = {thread.prompt.id: thread.prompt for thread in self._threads}
        self._edited = [thread.prompt for thread in self._threads if groups.demonstrations_of(thread)]
        self._unedited = [thread.prompt for thread in self._threads if not groups.demonstrations_of(thread)]
        self._mostly_edited = _mostly_edited(self._threads)
        self._many_votes = sum(bool(thread.votes) for thread in self._threads) >= _MANY_VOTED_PROMPTS
        self._count = samples_each(one, len(self._prompts))

    def teach(self) -> Taught:
        said = _basis(self._dataset, self._round, self._threads, self._criteria.records)
        self._draw_rivals()
        self._rivals = rounds.rivals(self._db, self._dataset.id)
        shown = self._must_be_shown()
        if shown:
            self._sample_to_show()
        else:
            self.sample_to_compare()
        judge, labelled = self._labelled(self._criteria)
        rows_of = self._examples if shown else self._groups
        rows = {
            thread.prompt.id: rows_of(thread, labelled.get(thread.prompt.id, [])) for thread in self._threads
        }
        trusted = judge.summary.usable and judge.evidence.voters == "people"
        summary = replace(judge.summary, criteria=len(self._criteria))  # With the questions.
        lesson = Lesson("sft" if shown else "dpo", summary, trusted, sum(map(len, labelled.values())), said)
        sources = {source for own in self._writers.written().values() for source, _ in own}
        helped = not all(map(self._writers.is_own, sources))
        return Taught(lesson, judge.spec, rows, helped)

    def _draw_rivals(self) -> None:
        """An edit beats whatever the model would say, as in DITTO (Shaikh et al. 2024, arXiv:2406.00888)."""
        writers, one = self._writers, self._round
        tried = [prompt.id for prompt in self._edited[:_TRIAL_PROMPTS]]  # Imported ones may be thousands.
        edits = {edit: at for edit, at in rounds.edits_without_rivals(self._db, one) if at in self._prompts}
        edited = [self._prompts[id] for id in dict.fromkeys([*edits.values(), *tried])]
        # Two more, since those that were voted on lose to the edit already.
        writers.write(writers.start, edited, _RIVALS_PER_EDIT + 2, self._progress)
        written = writers.written()
        for edit_id, prompt_id in edits.items():
            voted = {response.answer for response in datasets.responses(self._db, prompt_id).values()}
            own = [answer for source, answer in written[prompt_id] if source == writers.start.source]
            rounds.set_rivals(
                self._db, one.id, edit_id, [a for a in own if a not in voted][:_RIVALS_PER_EDIT]
            )

    def _must_be_shown(self) -> bool:
        """Tried on a few prompts, so that the rest of the samples come from the writer that is needed."""
        writers = self._writers
        if not _sft_takes(self._round.settings.training):
            return False
        if self._mostly_edited:
            return True
        if not (writers.guided or writers.helper):
            return False
        tried = sorted(self._unedited, key=lambda prompt: digest("trial", prompt.messages))[:_TRIAL_PROMPTS]
        for writer, count in (
            (writers.helper, 1),
            (writers.start, _TRIAL_ANSWERS),
            (writers.guided, _TRIAL_ANSWERS),
        ):
            if writer:
                writers.write(writer, tried, count, self._progress)
        judge, labelled = self._labelled(self._criteria.without_questions())
        trusted = judge.summary.usable or bool(self._edited)
        return trusted and labels.must_be_shown(labelled.get(prompt.id, []) for prompt in tried)

    def _sample_to_show(self) -> None:
        writers, count = self._writers, self._count
        if writers.helper:
            writers.write(writers.helper, self._unedited, 1, self._progress)
        if writers.best != writers.start:
            writers.write(writers.best, self._unedited, count // 2, self._progress)
            count -= count // 2
        writers.write(writers.guided or writers.start, self._unedited, count, self._progress)
        # The hardest kinds of prompt would otherwise have no example at all, and so stay as they were.
        _, labelled = self._labelled(self._criteria.without_questions())
        lacking = [prompt for prompt in self._unedited if not labels.finalists(labelled.get(prompt.id, []))]
        for prompt in lacking[:_MOST_RETRIED]:
            if writer := writers.guided_for(prompt):
                writers.write(writer, [prompt], count + _MOST_PER_PROMPT, self._progress)

    def sample_to_compare(self, *, ahead: bool = False) -> None:
        """The best model's answers reach further than the starting model's, which are there to be beaten."""
        writers, prompts = self._writers, list(self._prompts.values())
        by_best = 0 if writers.best == writers.start else self._count // 2
        for writer, count in ((writers.best, by_best), (writers.start, self._count - by_best)):
            if not ahead:
                writers.take_up(writer)
            writers.write(writer, prompts, count, self._progress, ahead=ahead)

    def _labelled(self, criteria: Criteria) -> tuple[LearnedJudge, dict[int, list[Labelled]]]:
        """The judge, and its view of every candidate so far, by prompt id."""
        writers, progress = self._writers, self._progress
        written = {id: own for id, own in writers.written().items() if id in self._prompts}
        samples = [(self._prompts[id], [answer for _, answer in own]) for id, own in written.items()]
        progress("Fitting the judge", 0, 0)
        judge = learn_judge(self._db, self._dataset.id, samples, progress, threads=self._threads)
        prompts = [prompt for prompt, own in samples for _ in own]
        answers = [answer for _, own in samples for answer in own]
        close = iter(relevance(load_similarity(), [prompt.messages for prompt in prompts], answers))
        passes = iter(_passing(criteria.without_questions(), prompts, answers, progress))
        labelled, waived = {}, self._dataset.waived
        called = datasets.logged_calls(self._db, self._dataset.id)
        for (prompt, own), scores in zip(samples, judge.score(samples, progress), strict=True):
            sound = labels.soundness(prompt.messages, own, waived, called=prompt.id in called)
            kinds = [writers.kind_of(source) for source, _ in written[prompt.id]]
            every = list(map(Labelled, own, kinds, scores, sound, islice(passes, len(own))))
            labelled[prompt.id] = labels.on_topic(every, list(islice(close, len(own))), waived)
        if any(criterion.ask for criterion in criteria.records):
            labelled = self._questioned(criteria, labelled)
        return judge, labelled

    def _questioned(
        self, criteria: Criteria, labelled: dict[int, list[Labelled]]
    ) -> dict[int, list[Labelled]]:
        """Questions cost a call each, so only the answers that could be chosen are asked about."""
        asked = [(id, one) for id, own in labelled.items() for one in labels.finalists(own)]
        prompts, answers = [self._prompts[id] for id, _ in asked], [one.answer for _, one in asked]
        passed = dict(zip(asked, _passing(criteria, prompts, answers, self._progress), strict=True))
        return {
            id: [labels.questioned(one, passed.get((id, one))) for one in own] for id, own in labelled.items()
        }

    def _examples(self, thread: Thread, labelled: Sequence[Labelled]) -> list[Any]:
        prompt = thread.prompt.messages
        edits = [labels.example(prompt, edit.answer) for edit in groups.demonstrations_of(thread)]
        taught = edits or labels.examples_of(prompt, labelled)
        if self._mostly_edited:
            return taught
        # Every prompt weighs the same, or the easy ones, with several good samples, would drown the rest.
        return list(islice(cycle(taught), max(labels.EXAMPLES_PER_PROMPT, len(taught))))

    def _groups(self, thread: Thread, labelled: Sequence[Labelled]) -> list[Any]:
        """A few noisy votes teach more through the judge. Edits, and many votes, hold what it cannot see."""
        judged = labels.group_of(thread.prompt.messages, labelled)
        direct = self._many_votes or groups.demonstrations_of(thread) or not judged
        voted = groups.group_of(thread, self._config.pairs, self._rivals) if direct else None
        return list(filter(None, [judged, voted]))


def _passing(
    criteria: Criteria, prompts: Sequence[Prompt], answers: Sequence[Answer], progress: Progress
) -> list[bool]:
    messages, columns = [prompt.messages for prompt in prompts], [prompt.columns for prompt in prompts]
    return passes_all(criteria.passes(messages, answers, progress, columns)).tolist()
