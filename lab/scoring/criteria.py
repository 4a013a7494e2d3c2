"""Which answers pass which of a team's criteria."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lab.errors import LabError
from lab.inference.calls import Plan, announced
from lab.progress import counted, in_words
from lab.scoring import specs, wording
from lab.scoring.llm import Judge, Question
from lab.scoring.scorer import Sample, Scorer
from lab.scoring.specs import JudgeSpec, RewardSpec, TasteSpec
from lab.store.database import Database
from lab.types import Answer, Columns, Conversation, Criterion, Progress, no_progress, with_system

_BUILT_IN = {
    "same_language": "Is in the user's language.",
    "grounded": "Has no number, address or link that is not in the prompt.",
}


@dataclass(frozen=True)
class Criteria:
    """Criteria, with the scorers and the helper that they need. `lab.load` makes one."""

    records: list[Criterion]
    system: str = ""
    """The dataset's system prompt, for prompts that have none of their own."""
    scorers: Mapping[str, Scorer] = field(default_factory=dict)
    """By spec."""
    helper: Judge | None = None

    def __len__(self) -> int:
        return len(self.records)

    @property
    def names(self) -> list[str]:
        return [criterion.name for criterion in self.records]

    def without_questions(self) -> "Criteria":
        return replace(self, records=[one for one in self.records if not one.ask], helper=None)

    def passes(
        self,
        prompts: Sequence[Conversation],
        answers: Sequence[Answer],
        progress: Progress = no_progress,
        columns: Sequence[Columns] = (),
        *,
        announce: bool = True,
    ) -> np.ndarray:
        """[answers, criteria]: 1 for a pass, 0 for a fail, and NaN for no opinion, as on a tool call.

        It says how many calls it will make to an endpoint, unless the caller has, and `announce` is false.
        """
        rows = zip(prompts, answers, columns or [{}] * len(answers), strict=True)
        samples = [Sample(with_system(p, self.system), a, c) for p, a, c in rows if not a.only_calls]
        found = self._ask(samples, progress, announce)
        found |= {one: self._check(one, samples, progress) for one in self.records if not one.ask}
        table = np.full((len(answers), len(self)), math.nan)
        in_text = np.array([not answer.only_calls for answer in answers], bool)
        for index, criterion in enumerate(self.records):
            table[in_text, index] = found.get(criterion, math.nan)
        return table

    def plans(self, known: Iterable[tuple[Conversation, Answer]], unknown: int = 0) -> list[Plan]:
        """The calls that `passes` would make for these answers, and for so many that are not yet written."""
        if not self.helper:
            return []
        later = unknown * len(self._asked)
        plans = self.helper.plans_for(self._questions(known))
        return [Plan(plan.usage, plan.calls + later, exact=not later) for plan in plans]

    @property
    def _asked(self) -> list[Criterion]:
        return [criterion for criterion in self.records if criterion.ask]

    def _questions(self, answers: Iterable[tuple[Conversation, Answer]]) -> list[Question]:
        assert self.helper
        return [
            self.helper.yes_or_no(criterion.ask, with_system(prompt, self.system), answer)
            for prompt, answer in answers
            if not answer.only_calls
            for criterion in self._asked
        ]

    def _check(self, criterion: Criterion, samples: Sequence[Sample], progress: Progress) -> list[float]:
        answers = [sample.answer for sample in samples]
        if not criterion.scorer:
            return list(map(rule_of(criterion), (answer.text for answer in answers)))
        prompts, columns = [sample.prompt for sample in samples], [sample.columns for sample in samples]
        scores = self.scorers[criterion.scorer].score(prompts, answers, progress, columns)
        return [score if math.isnan(score) else score > 0 for score in scores]

    def _ask(
        self, samples: Sequence[Sample], progress: Progress, announce: bool
    ) -> dict[Criterion, list[float]]:
        if not (self.helper and (asked := self._asked) and samples):
            return {}
        questions = self._questions((sample.prompt, sample.answer) for sample in samples)
        plans = [plan for plan in self.helper.plans_for(questions) if announce and plan.calls]
        with announced(plans, progress):
            said = self.helper.agrees(questions, progress)
        return {criterion: said[index :: len(asked)] for index, criterion in enumerate(asked)}


def passes_all(passes: np.ndarray) -> np.ndarray:
    """For each answer, whether it failed no criterion."""
    return ~(passes == 0).any(axis=1)


def rule_of(criterion: Criterion) -> Callable[[str], bool]:
    """For a criterion of phrases or of length, which needs only the answer's text."""
    holds = wording.finder(criterion.never or criterion.always or criterion.last_sentence)
    rules: dict[str, Callable[[str], bool]] = {
        "never": lambda text: not holds(text),
        "always": holds,
        "last_sentence": lambda text: any(map(holds, wording.sentences(text)[-1:])),
        "max_words": lambda text: len(wording.words(text)) <= criterion.value,
        "min_words": lambda text: len(wording.words(text)) >= criterion.value,
        "max_sentences": lambda text: len(wording.sentences(text)) <= criterion.value,
    }
    return rules[criterion.kind]


def describe(criterion: Criterion) -> str:
    """What a passing answer is like, in a sentence that holds no path."""
    phrases = criterion.never or criterion.always or criterion.last_sentence
    any_of = in_words([f'"{phrase}"' for phrase in phrases], "or")
    match criterion.kind:
        case "never":
            return f"Does not say {any_of}."
        case "always":
            return f"Says {any_of}."
        case "last_sentence":
            return f"Says {any_of} in its last sentence."
        case "max_words":
            return f"Has at most {counted(criterion.value, 'word')}."
        case "min_words":
            return f"Has at least {counted(criterion.value, 'word')}."
        case "max_sentences":
            return f"Has at most {counted(criterion.value, 'sentence')}."
        case "scorer":
            return _BUILT_IN.get(criterion.scorer, f"Scores above 0 with {scorer_name(criterion)}.")
    return criterion.ask


def scorer_name(criterion: Criterion) -> str:
    """Without the folders on the way to its file or its model."""
    spec = specs.parse(criterion.scorer)
    if isinstance(spec, RewardSpec) and Path(spec.model).is_absolute():
        return replace(spec, model=Path(spec.model).name).name
    return spec.name


def resolved(db: Database, criterion: Criterion) -> Criterion:
    """With a checked scorer that means the same from any working folder."""
    if not criterion.scorer:
        return criterion
    try:
        if isinstance(spec := specs.parse(criterion.scorer), JudgeSpec):
            raise LabError('A judge grades from 1 to 9, so every answer would pass. Use "ask" instead.')
        if isinstance(spec, TasteSpec):
            raise LabError("A taste only ranks answers against each other, so it has no pass mark.")
        if isinstance(spec := specs.resolve(db.root, criterion.scorer, db), specs.FunctionSpec):
            spec.load()
    except LabError as error:
        raise LabError(f'The criterion "{criterion.name}": {error.problem}', error.remedy) from None
    return replace(criterion, scorer=str(spec))
