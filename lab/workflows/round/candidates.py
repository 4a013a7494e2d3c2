"""A round's first step: models answer train prompts, and some pairs of their answers are put up for votes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from lab.analysis.checks.relevance import WordOverlap
from lab.config.sampling import Sampling
from lab.errors import LabError, PromptTooLong, Remedy
from lab.inference import references
from lab.inference.prompted import Prompted
from lab.inference.references import ModelRef
from lab.load import engine_for, load_engine, sampling_for
from lab.rating import selection
from lab.rating.selection import CandidatePair, Selector
from lab.store import columns, datasets, rounds
from lab.store.database import Database
from lab.store.rounds import SelectedPair, StoredRound
from lab.types import Answer, Notice, Progress, Prompt, digest
from lab.workflows import answering

PER_PROMPT = 4
_MOST_PER_PROMPT = 32
_MOST_VALIDATION_PROMPTS = 32
_RIVALS_PER_EDIT = 3


@dataclass(frozen=True)
class _Contributor:
    model: ModelRef
    count: int
    """Of answers per prompt."""
    guidelines: str = ""

    @property
    def source(self) -> str:
        return f"{self.model.source} + guidelines" if self.guidelines else self.model.source


def validation_prompts(db: Database, dataset: datasets.Settings, earlier: Sequence[int]) -> list[int]:
    """The same in every round, so that rounds can be compared. Those with no votes cost training nothing."""
    prompts = list(datasets.prompts(db, dataset.id, "train"))
    if not prompts:
        raise LabError(
            f'"{dataset.name}" has no train prompts.',
            Remedy("Add some", "import", f"FILE --dataset {dataset.name}"),
        )
    kept, asked = set(earlier), rounds.times_asked(db, dataset.id)
    prompts.sort(key=lambda p: (p.id not in kept, asked[p.id], digest("validation", p.messages)))
    return [prompt.id for prompt in prompts[: min(_MOST_VALIDATION_PROMPTS, len(prompts) // 4)]]


def propose(
    db: Database, dataset: datasets.Settings, one: StoredRound, selector: Selector, progress: Progress
) -> None:
    wanted = math.ceil(one.settings.votes / (1 if one.settings.scorer else dataset.overlap))
    best = references.resolve(db, one.generator)
    others = [references.resolve(db, model) for model in one.settings.also]
    sampling = _sampling(dataset, one, [*others, best])
    guidelines = dataset.guidelines if one.settings.guided and dataset.guidelines.strip() else ""
    waiting = _least_asked(db, dataset, one)
    progress("Loading the model", 0, 0)
    prompts = _fitting(engine_for(db, best, dataset.system, guidelines), waiting, wanted, sampling, progress)
    count = min(max(PER_PROMPT, 2 * math.ceil(wanted / len(prompts)) + 2), _MOST_PER_PROMPT)
    guided = count // 2 if guidelines else 0
    contributors = [
        # Endpoints go first, so that a wrong key does not wait for the local model's answers.
        *(_Contributor(model, 1) for model in others),
        _Contributor(best, count - guided),
        *([_Contributor(best, guided, guidelines)] if guided else []),
    ]
    for contributor in contributors:
        _write(db, dataset, one, contributor, prompts, sampling, progress)

    written = rounds.candidates(db, one.id)
    sources = {prompt.id: _new_answers(db, prompt, written[prompt.id]) for prompt in prompts}
    rewards = {prompt_id: dict.fromkeys(answers, 0.0) for prompt_id, answers in sources.items()}
    if selector is not selection.at_random and one.generator != one.settings.model:
        for sign, model in ((1, best), (-1, references.resolve(db, one.settings.model))):
            _add_log_probs(db, dataset, model, sign, prompts, rewards, progress)
    pairs = [
        pair for p in prompts for pair in selection.pairs_of(p.id, p.messages, rewards[p.id], WordOverlap())
    ]
    if not (chosen := selection.select(pairs, wanted, partial(_value, selector), sampling.seed)):
        rounds.remove(db, one.id)
        raise LabError("The model's answers are too alike to choose between. Add prompts, or another model.")

    def store(pair: CandidatePair, answer: Answer) -> int:
        source = sources[pair.prompt_id][answer]
        return datasets.add_response(db, pair.prompt_id, answer, source, sampling=sampling)[0]

    with db.transaction():
        selected = [
            SelectedPair(pair.prompt_id, store(pair, pair.first), store(pair, pair.second), at, drawn)
            for at, (pair, drawn) in enumerate(chosen)
        ]
        rounds.open_for_rating(db, one.id, selected)


def draw_rivals(db: Database, dataset: datasets.Settings, one: StoredRound, progress: Progress) -> None:
    """An edit beats whatever the model would say, as in DITTO (Shaikh et al. 2024, arXiv:2406.00888)."""
    if not (edits := rounds.edits_without_rivals(db, one)):
        return
    best = references.resolve(db, one.generator)
    sampling = _sampling(dataset, one, [best])

    def store(prompt_id: int, answers: dict[int, Answer]) -> None:
        for edit_id in (edit_id for edit_id, edited in edits if edited == prompt_id):
            rounds.set_rivals(db, one.id, edit_id, list(answers.values()))

    progress("Loading the model", 0, 0)
    prompts = [datasets.prompt(db, prompt_id) for prompt_id in dict.fromkeys(edited for _, edited in edits)]
    engine = engine_for(db, best, dataset.system)
    answering.answer(engine, prompts, _reseeded(sampling, 1), _RIVALS_PER_EDIT, store, progress)


def _least_asked(db: Database, dataset: datasets.Settings, one: StoredRound) -> list[Prompt]:
    prompts = [
        prompt
        for prompt in datasets.prompts(db, dataset.id, "train")
        if prompt.id not in one.validation and columns.matches(prompt.columns, dataset.rate_only)
    ]
    if not prompts:
        raise LabError(f'"{dataset.name}" has no train prompts to rate. Import more, or clear --rate-only.')
    asked, seed = rounds.times_asked(db, dataset.id), one.settings.training.get("seed", 0)
    return sorted(prompts, key=lambda prompt: (asked[prompt.id], digest("round", seed, prompt.messages)))


def _fitting(
    engine: Prompted, prompts: Sequence[Prompt], wanted: int, sampling: Sampling, progress: Progress
) -> list[Prompt]:
    """The first that the model has room for. The others never get votes, so would fill every round."""
    fitting: list[Prompt] = []
    too_long = []
    for prompt in prompts:
        if len(fitting) == wanted:
            break
        if refusal := engine.too_long(prompt.messages, sampling):
            too_long.append(refusal.reason)
        else:
            fitting.append(prompt)
    if not fitting:
        raise LabError(
            f"Every prompt is too long for the model. The first is {too_long[0]}. Shorten the system prompt, "
            "lower the length limit, or choose a model that reads more."
        )
    if too_long:
        progress(Notice(f"Left out {len(too_long):,} of the prompts, as too long for the model."), 0, 0)
    return fitting


def _sampling(dataset: datasets.Settings, one: StoredRound, models: Sequence[ModelRef]) -> Sampling:
    """With a seed of its own, since a round may come back to a prompt."""
    seed = int(digest(one.settings.training.get("seed", 0), one.number)[:8], 16)
    return sampling_for(
        models, {"max_new_tokens": one.settings.max_new_tokens, "seed": seed}, dataset.reasoning
    )


def _reseeded(sampling: Sampling, offset: int) -> Sampling:
    return sampling.model_copy(update={"seed": sampling.seed + offset})


def _write(
    db: Database,
    dataset: datasets.Settings,
    one: StoredRound,
    contributor: _Contributor,
    prompts: Sequence[Prompt],
    sampling: Sampling,
    progress: Progress,
) -> None:
    stored, source = rounds.candidates(db, one.id), contributor.source
    waiting = [p for p in prompts if sum(own == source for own, _ in stored[p.id]) < contributor.count]
    if not waiting:
        return

    def store(prompt_id: int, answers: dict[int, Answer]) -> None:
        for position, answer in answers.items():
            rounds.add_candidate(db, one.id, prompt_id, source, position, answer)

    progress("Loading the model", 0, 0)
    engine = engine_for(db, contributor.model, dataset.system, contributor.guidelines)
    if contributor.guidelines:  # With the draws of the plain candidates, these would often repeat them.
        sampling = _reseeded(sampling, 2)
    if refused := answering.answer(engine, waiting, sampling, contributor.count, store, progress).refused:
        reason = next(iter(refused.values()))
        progress(
            Notice(f"{source} gave no answer to {len(refused):,} of the prompts. The first: {reason}."), 0, 0
        )


def _new_answers(db: Database, prompt: Prompt, written: Sequence[tuple[str, Answer]]) -> dict[Answer, str]:
    """Each with its source. None says the same as another, or as one of the prompt's responses."""
    known, found = {(r.text.strip(), r.calls) for r in datasets.responses(db, prompt.id).values()}, {}
    for source, answer in written:
        if (said := (answer.text.strip(), answer.calls)) not in known:
            known.add(said)
            found[answer] = source
    return found


def _add_log_probs(
    db: Database,
    dataset: datasets.Settings,
    model: ModelRef,
    sign: int,
    prompts: Sequence[Prompt],
    rewards: dict[int, dict[Answer, float]],
    progress: Progress,
) -> None:
    engine, prompted = load_engine(model), engine_for(db, model, dataset.system)
    for done, prompt in enumerate(prompts, 0 if sign > 0 else len(prompts)):
        progress("Choosing pairs", done, 2 * len(prompts))
        if answers := list(rewards[prompt.id]):
            try:
                values = engine.log_probs(prompted.messages(prompt.messages), answers)
            except PromptTooLong:  # Another model's answers may need more room than was left.
                continue
            for answer, value in zip(answers, values, strict=True):
                rewards[prompt.id][answer] += sign * value


def _value(selector: Selector, pair: CandidatePair) -> float:
    try:
        value = float(selector(pair))
    except Exception as error:
        raise LabError(f"The selector must give each pair a number, and failed: {error!r}") from error
    return -math.inf if math.isnan(value) else value
