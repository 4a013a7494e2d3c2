"""A round's first step: models answer train prompts, and some pairs of their answers are put up for votes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from lab.analysis.checks.relevance import WordOverlap
from lab.config.sampling import Sampling
from lab.errors import LabError, Remedy
from lab.inference import references
from lab.inference.calls import Plan, announced
from lab.inference.engine import ChatEngine, Refusal, Reply, TokenEngine
from lab.inference.references import Model
from lab.inference.remote import RemoteModel
from lab.load import engine_for, sampling_for
from lab.rating import selection
from lab.rating.selection import CandidatePair, Selector
from lab.store import columns, datasets, rounds
from lab.store.database import Database
from lab.store.rounds import SelectedPair, StoredRound
from lab.types import Answer, Conversation, Notice, Progress, Prompt, digest

PER_PROMPT = 4
_MOST_PER_PROMPT = 32
_MOST_VALIDATION_PROMPTS = 32
_RIVALS_PER_EDIT = 3


@dataclass(frozen=True)
class _Contributor:
    model: Model
    count: int
    """Of answers per prompt."""
    guided: bool = False

    @property
    def source(self) -> str:
        return self.model.source + " + guidelines" * self.guided

    def asked(self, dataset: datasets.Settings, prompt: Prompt) -> Conversation:
        messages = references.asked(self.model.system, prompt.messages)
        system = self.model.system or dataset.system
        return references.with_system(messages, dataset.guidelines, system) if self.guided else messages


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
    prompts = _least_asked(db, dataset, one)[:wanted]
    count = min(max(PER_PROMPT, 2 * math.ceil(wanted / len(prompts)) + 2), _MOST_PER_PROMPT)
    best = references.resolve(db, one.generator)
    guided = count // 2 * (one.settings.guided and bool(dataset.guidelines.strip()))
    contributors = [
        # Endpoints go first, so that a wrong key does not wait for the local model.
        *(_Contributor(references.resolve(db, model), 1) for model in one.settings.also),
        _Contributor(best, count - guided),
        *([_Contributor(best, guided, guided=True)] if guided else []),
    ]
    sampling = _sampling(db, one, [contributor.model for contributor in contributors])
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
    best = _Contributor(references.resolve(db, one.generator), _RIVALS_PER_EDIT)
    sampling = _sampling(db, one, [best.model])
    progress("Loading the model", 0, 0)
    written = engine_for(db, best.model, dataset.system).generate(
        [best.asked(dataset, datasets.prompt(db, prompt_id)) for _, prompt_id in edits],
        sampling.model_copy(update={"seed": sampling.seed + 1}),
        best.count,
        progress,
    )
    for (edit_id, _), answers in zip(edits, written, strict=True):
        rounds.set_rivals(db, one.id, edit_id, [answer for answer in answers if isinstance(answer, Answer)])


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


def _sampling(db: Database, one: StoredRound, models: Sequence[Model]) -> Sampling:
    """With a seed of its own, since a round may come back to a prompt."""
    seed = int(digest(one.settings.training.get("seed", 0), one.number)[:8], 16)
    return sampling_for(db.root, models, {"max_new_tokens": one.settings.max_new_tokens, "seed": seed})


def _write(
    db: Database,
    dataset: datasets.Settings,
    one: StoredRound,
    contributor: _Contributor,
    prompts: Sequence[Prompt],
    sampling: Sampling,
    progress: Progress,
) -> None:
    stored, source, refused = rounds.candidates(db, one.id), contributor.source, set()
    waiting = [p for p in prompts if sum(own == source for own, _ in stored[p.id]) < contributor.count]
    if not waiting:
        return

    def keep(row: int, position: int, answer: Reply) -> None:
        if isinstance(answer, Refusal):
            refused.add(row)
        else:
            rounds.add_candidate(db, one.id, waiting[row].id, source, position, answer)

    progress("Loading the model", 0, 0)
    engine: ChatEngine = engine_for(db, contributor.model, dataset.system)
    asked, plans = [contributor.asked(dataset, prompt) for prompt in waiting], []
    if isinstance(engine, RemoteModel):
        plans.append(Plan(engine.usage, engine.unanswered(asked, sampling, contributor.count)))
    with announced(plans, progress):
        engine.generate(asked, sampling, contributor.count, progress, keep)
    if refused:
        progress(Notice(f"{source} refused or filtered answers to {len(refused):,} of the prompts."), 0, 0)


def _new_answers(db: Database, prompt: Prompt, written: Sequence[tuple[str, Answer]]) -> dict[Answer, str]:
    """Each with its source. None has the text of another, or of one of the prompt's responses."""
    known, found = {response.text.strip() for response in datasets.responses(db, prompt.id).values()}, {}
    for source, answer in written:
        if answer.text.strip() not in known:
            known.add(answer.text.strip())
            found[answer] = source
    return found


def _add_log_probs(
    db: Database,
    dataset: datasets.Settings,
    model: Model,
    sign: int,
    prompts: Sequence[Prompt],
    rewards: dict[int, dict[Answer, float]],
    progress: Progress,
) -> None:
    engine = engine_for(db, model, dataset.system)
    assert isinstance(engine, TokenEngine)
    for done, prompt in enumerate(prompts, 0 if sign > 0 else len(prompts)):
        progress("Choosing pairs", done, 2 * len(prompts))
        if answers := list(rewards[prompt.id]):
            values = engine.log_probs(references.asked(model.system, prompt.messages), answers)
            for answer, value in zip(answers, values, strict=True):
                rewards[prompt.id][answer] += sign * value


def _value(selector: Selector, pair: CandidatePair) -> float:
    try:
        value = float(selector(pair))
    except Exception as error:
        raise LabError(f"The selector must give each pair a number, and failed: {error!r}") from error
    return -math.inf if math.isnan(value) else value
