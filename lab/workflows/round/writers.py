"""Who writes a round's candidates. They differ on purpose: one model's samples are often too alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from lab.analysis.rounds.labels import WriterKind
from lab.config.sampling import Sampling
from lab.data import examples
from lab.errors import LabError
from lab.inference import references
from lab.inference.prompted import Prompted
from lab.inference.references import ModelRef
from lab.load import engine_for, helper_of, is_chat, load_similarity, sampling_for
from lab.store import datasets, rounds
from lab.store.database import Database
from lab.store.rounds import StoredRound
from lab.types import Answer, Example, Notice, Progress, Prompt, digest
from lab.workflows import answering
from lab.workflows.round import report

_EXAMPLES, _NEAREST_EXAMPLES, _MOST_SEARCHED = 6, 3, 200
_GUIDED_TEMPERATURE = 0.6
"""These answers may be imitated, so they need to make sense more than they need to differ."""
_PARTS = {"guided": "With your guidelines and edits: ", "helper": "The helper: "}
"""Or one writer's count would seem to start again when the next one's begins."""


class SettingsChanged(LabError):
    """It is no fault of the round's, which can carry on."""


@dataclass(frozen=True)
class Writer:
    model: ModelRef
    guidelines: str = ""
    examples: Sequence[Example] = field(default=(), compare=False)

    @property
    def source(self) -> str:
        given = ["guidelines"] if self.guidelines else []
        given += ["examples"] if self.examples else []
        return " + ".join([self.model.source, *given])


class Writers:
    """A round's writers, and the answers that they have stored so far."""

    def __init__(self, db: Database, dataset: datasets.Settings, one: StoredRound) -> None:
        self._db, self._dataset, self._round = db, dataset, one
        start = references.resolve(db, one.settings.model)
        self.start = Writer(start)
        self.best = Writer(references.resolve(db, one.generator)) if _has_run(db, one) else self.start
        self.others = [Writer(references.resolve(db, model)) for model in one.settings.also]
        edits = examples.edits(db, dataset.id, one.validation, one.settings.dpo.exclude_raters).values()
        self._edits = examples.shortlist(edits, _MOST_SEARCHED)
        told = dataset.guidelines if dataset.guidelines.strip() else "", self._edits[:_EXAMPLES]
        guided = one.settings.guided and any(told) and is_chat(start)
        self.guided = Writer(start, *told) if guided else None
        """The starting model, given the guidelines, and edits as example turns."""
        helper = helper_of(db, dataset)
        self.helper = Writer(helper, *told) if helper else None
        # A seed of its own, since a round may come back to a prompt.
        seed = int(digest(one.settings.training.get("seed", 0), one.number)[:8], 16)
        self.sampling = sampling_for(
            [writer.model for writer in (*self.others, self.best)],
            {"max_new_tokens": one.settings.max_new_tokens, "seed": seed},
            dataset.reasoning,
        )

    def guided_for(self, prompt: Prompt) -> Writer | None:
        """With the edits whose prompts are most like this one, such as those in its language."""
        if not (self.guided and self._edits):
            return None
        asked = [edit.prompt[-1]["content"] for edit in self._edits]
        likeness = load_similarity()([prompt.messages[-1]["content"]] * len(asked), asked)
        nearest_last = sorted(range(len(asked)), key=likeness.__getitem__)[-_NEAREST_EXAMPLES:]
        return replace(self.guided, examples=[self._edits[index] for index in nearest_last])

    def engine(self, writer: Writer) -> Prompted:
        told = self._dataset.system, writer.guidelines, writer.examples
        return engine_for(self._db, writer.model, *told, job=f"round {self._round.id}")

    def kind_of(self, source: str) -> WriterKind:
        kinds: dict[WriterKind, Writer | None] = {
            "start": self.start,
            "guided": self.guided,
            "helper": self.helper,
        }
        return next((kind for kind, writer in kinds.items() if writer and writer.source == source), "other")

    def written(self) -> dict[int, list[tuple[str, Answer]]]:
        """By prompt id, each with its writer's `source`."""
        return rounds.candidates(self._db, self._round.id)

    def is_own(self, source: str) -> bool:
        """Whether it is the starting model or the best, however prompted."""
        return any(f"{source} + ".startswith(f"{own.source} + ") for own in (self.start, self.best))

    def take_up(self, writer: Writer) -> None:
        """Make candidates of what it wrote `ahead`."""
        rounds.move_candidates(self._db, self._round.id, rounds.AHEAD + writer.source, writer.source)

    def write(
        self,
        writer: Writer,
        prompts: Sequence[Prompt],
        count: int,
        progress: Progress,
        *,
        ahead: bool = False,
    ) -> None:
        """Bring each prompt up to `count` answers by this writer."""
        source = rounds.AHEAD + writer.source if ahead else writer.source
        counted = partial(rounds.count_candidates, self._db, self._round.id)
        have = {p.id: sum(counted(p.id, each) for each in {source, writer.source}) for p in prompts}
        refused: dict[int, str] = {}
        whose = _PARTS.get(self.kind_of(source), "")

        def tell(what: str, done: int, total: int) -> None:
            progress(what if isinstance(what, Notice) else whose + what, done, total)

        for first in sorted({known for known in have.values() if known < count}):

            def store(prompt_id: int, answers: dict[int, Answer], first: int = first) -> None:
                with self._db.transaction():
                    self._require_same_settings()
                    for position, answer in enumerate(answers.values(), first):
                        rounds.add_candidate(self._db, self._round.id, prompt_id, source, position, answer)

            progress("Loading the model", 0, 0)
            waiting = [prompt for prompt in prompts if have[prompt.id] == first]
            engine, sampling = self.engine(writer), self._draws(writer, first)
            done = answering.answer(engine, waiting, sampling, count - first, store, tell)
            engine.finish()
            refused |= done.refused
        if refused:
            reason = next(iter(refused.values()))
            said = f"{source} gave no answer to {len(refused):,} of the prompts. The first: {reason}."
            progress(Notice(said), 0, 0)

    def sampling_of(self, source: str) -> Sampling:
        cooler = {"temperature": _GUIDED_TEMPERATURE} if self.kind_of(source) in ("guided", "helper") else {}
        return self.sampling.model_copy(update=cooler)

    def _require_same_settings(self) -> None:
        """A change deletes the answers that were stored before it, and this keeps out the later ones."""
        now = datasets.get(self._db, self._dataset.id)
        if (now.system, now.reasoning) != (self._dataset.system, self._dataset.reasoning):
            raise SettingsChanged(
                "The dataset's system prompt or reasoning was changed while answers were being written. "
                "Carry on with the round, and it will write them under the new settings."
            )

    def _draws(self, writer: Writer, first: int) -> Sampling:
        """With the same random draws, later answers and a like writer's would repeat the first ones."""
        kind = (writer == self.guided) + 2 * (writer == self.start != self.best)
        return self.sampling_of(writer.source).model_copy(
            update={"seed": self.sampling.seed + 4 * first + kind}
        )


def _has_run(db: Database, one: StoredRound) -> bool:
    """The run that was best when the round began may since have been deleted."""
    past = rounds.every(db, one.dataset_id)
    return any(earlier.run == one.generator and report.run_of(db, earlier) for earlier in past)
