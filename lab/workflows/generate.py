"""Filling a dataset by machine: responses from a model, and votes from a scorer."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, groupby

from lab.config.sampling import Sampling
from lab.errors import LabError
from lab.load import ScorerLike, load_scorer
from lab.runs import sources
from lab.scoring.llm import Judge
from lab.scoring.pairwise import gaps
from lab.scoring.scorer import Scorer
from lab.store import datasets, votes
from lab.store.database import Database
from lab.types import DatasetInfo, Progress, Ranking, Split, Thread, Vote, digest

# Work is stored in parts of about this many responses, so an interruption loses little.
_PART = 256


def generate(
    db: Database,
    dataset: DatasetInfo,
    model: str | os.PathLike[str],
    n: int,
    split: Split | None,
    sampling: Sampling,
    progress: Progress,
) -> int:
    """Bring each prompt up to `n` responses from this model, and count those added."""
    if n < 1:
        raise LabError(f"n={n} is not valid. Ask for at least one response a prompt.")
    name = sources.reference(db.root, os.fspath(model))
    source = sources.resolve_model(db.root, name)
    prompts = list(datasets.prompts(db, dataset.id, split))
    if not prompts:
        kind = f"{split} prompts" if split else "prompts"
        raise LabError(f'"{dataset.name}" has no {kind}. Add some: lab import FILE --dataset {dataset.name}')
    missing = {
        p.id: n - sum(r.source == name for r in datasets.responses(db, p.id).values()) for p in prompts
    }
    waiting = [prompt for prompt in prompts if missing[prompt.id] > 0]
    if not waiting:
        return 0
    progress("Loading the model", 0, 0)
    from lab.models.language import LanguageModel

    writer, added, size = LanguageModel.load(source), 0, max(1, _PART // n)
    for start in range(0, len(waiting), size):
        part = waiting[start : start + size]

        def told(what: str, done: int, _: int, before: int = start * n) -> None:
            progress(what, before + done, len(waiting) * n)

        written = writer.generate([prompt.messages for prompt in part], sampling, n, told)
        with db.transaction():
            for prompt, answers in zip(part, written, strict=True):
                for answer in answers:
                    if (
                        missing[prompt.id]
                        and datasets.add_response(db, prompt.id, answer, name, sampling=sampling)[1]
                    ):
                        missing[prompt.id] -= 1
                        added += 1
    return added


def judge(db: Database, dataset: DatasetInfo, scorer: ScorerLike, progress: Progress) -> int:
    """Have the scorer rank each prompt's responses. An old vote that now differs is retracted."""
    threads = [t for t in map(_without_edits, votes.threads(db, dataset.id)) if len(t.responses) > 1]
    if not threads:
        raise LabError(
            f'No prompt of "{dataset.name}" has two responses to choose between. '
            f"Add some with: lab generate {dataset.name} --model M"
        )
    rater, added = load_scorer(db.root, scorer), 0

    def own(thread: Thread) -> list[Vote]:
        return [vote for vote in thread.votes if (vote.kind, vote.rater) == ("scorer", rater.name)]

    if isinstance(rater, Judge):  # Slow or paid for, so it is not asked the same thing again.
        threads = [t for t in threads if all(set(vote.responses) != set(t.responses) for vote in own(t))]
    size = _PART // 4
    for start in range(0, len(threads), size):
        progress("Judging", start, len(threads))
        part = threads[start : start + size]
        rankings = _rankings(rater, part)
        with db.transaction():
            for thread, ranking in zip(part, rankings, strict=True):
                earlier = own(thread)
                if [vote.ranking for vote in earlier] == [ranking]:
                    continue
                for vote in earlier:
                    votes.retract(db, vote.id)
                vote = Vote(thread.prompt.id, rater.name, "scorer", ranking, shown=())
                added += votes.add(db, vote, digest(rater.name, ranking, [vote.id for vote in earlier]))[1]
    return added


def _without_edits(thread: Thread) -> Thread:
    """An edit is its author's vote, and must go when that vote does."""
    return replace(thread, responses={id: r for id, r in thread.responses.items() if r.source != "edit"})


def _rankings(scorer: Scorer, threads: Sequence[Thread]) -> list[Ranking]:
    scores: dict[int, float] = defaultdict(float)
    if isinstance(scorer, Judge):
        pairs = [(t.prompt, a, b) for t in threads for a, b in combinations(t.responses.values(), 2)]
        texts = [(prompt.messages, a.answer, b.answer) for prompt, a, b in pairs]
        for (_, first, second), gap in zip(pairs, gaps(scorer, texts, lambda *_: None), strict=True):
            scores[first.id] += gap
            scores[second.id] -= gap
    else:
        rows = [(thread.prompt, response) for thread in threads for response in thread.responses.values()]
        values = scorer.score([prompt.messages for prompt, _ in rows], [r.answer for _, r in rows])
        scores.update(zip((response.id for _, response in rows), values, strict=True))
    ordered = (sorted(thread.responses, key=lambda response: -scores[response]) for thread in threads)
    return [tuple(tuple(tier) for _, tier in groupby(ids, scores.__getitem__)) for ids in ordered]
