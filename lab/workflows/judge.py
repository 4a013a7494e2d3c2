"""A scorer's votes on a dataset's responses."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, groupby, takewhile

from lab.errors import LabError, Remedy
from lab.inference.calls import Plan, announced
from lab.load import ScorerLike, load_scorer
from lab.scoring.llm import Judge
from lab.scoring.pairwise import AnswerPair, PairwiseScorer, margins
from lab.scoring.scorer import Scorer, expect_columns
from lab.store import datasets, votes
from lab.store.database import Database
from lab.types import DatasetInfo, Progress, Thread, Vote, digest

_PROMPTS_PER_SAVE = 64
_QUOTED = 8  # In words.


def judge(db: Database, dataset: DatasetInfo, scorer: ScorerLike, progress: Progress) -> int:
    """Have the scorer rank each prompt's responses. An old vote that now differs is retracted."""
    threads = [t for t in map(_without_edits, votes.threads(db, dataset.id)) if len(t.responses) > 1]
    if not threads:
        raise LabError(
            f'No prompt of "{dataset.name}" has two responses to choose between.',
            Remedy("Add some", "generate", f"{dataset.name} --model M"),
        )
    rater = load_scorer(db.root, scorer, db, dataset.guidelines)
    expect_columns(rater, datasets.column_names(db, dataset.id))
    plans = []
    if isinstance(rater, PairwiseScorer):
        threads = [thread for thread in threads if not _judged_in_version_1(rater, thread)]
        if rater.usage:
            plans.append(Plan(rater.usage, sum(rater.unasked(_pairs(thread)) for thread in threads)))
    added = 0
    with announced(plans, progress):
        for start in range(0, len(threads), _PROMPTS_PER_SAVE):
            progress("Judging", start, len(threads))
            part = threads[start : start + _PROMPTS_PER_SAVE]
            cast = _votes(rater, part, partial(_within, progress, start, len(part), len(threads)))
            with db.transaction():
                added += sum(_store(db, thread, vote) for thread, vote in zip(part, cast, strict=True))
    return added


def _within(progress: Progress, start: int, size: int, whole: int, _: str, done: int, total: int) -> None:
    progress("Judging", start + size * done // total, whole)


def _own(rater: str, thread: Thread) -> list[Vote]:
    return [vote for vote in thread.votes if (vote.kind, vote.rater) == ("scorer", rater)]


def _judged_in_version_1(judge: Scorer, thread: Thread) -> bool:
    """Those votes have no reasons or stored judgements. Unless the question is new, that would pay twice."""
    if isinstance(judge, Judge) and judge.standard.note([thread.prompt]):
        return False
    return any(not v.note and set(v.responses) == set(thread.responses) for v in _own(judge.name, thread))


def _store(db: Database, thread: Thread, vote: Vote) -> bool:
    earlier = _own(vote.rater, thread)
    if [(old.ranking, old.note) for old in earlier] == [(vote.ranking, vote.note)]:
        return False
    for old in earlier:
        votes.retract(db, old.id)
    key = digest(vote.rater, vote.ranking, votes.retracted(db, vote.prompt_id, vote.rater))
    return len(vote.responses) > 1 and votes.add(db, vote, key)[1]


def _without_edits(thread: Thread) -> Thread:
    """An edit is its author's vote, and must go when that vote does."""
    return replace(thread, responses={id: r for id, r in thread.responses.items() if r.source != "edit"})


def _pairs(thread: Thread) -> list[AnswerPair]:
    return [
        AnswerPair(thread.prompt, a.answer, b.answer) for a, b in combinations(thread.responses.values(), 2)
    ]


def _votes(scorer: Scorer, threads: Sequence[Thread], progress: Progress) -> list[Vote]:
    """A response that a function has no opinion of is left out of its vote."""
    scores: dict[int, float] = defaultdict(float)
    reasons: dict[int, list[str]] = defaultdict(list)
    if isinstance(scorer, PairwiseScorer):
        pairs = [pair for thread in threads for pair in combinations(thread.responses.values(), 2)]
        leads = margins(scorer, [pair for thread in threads for pair in _pairs(thread)], progress)
        for (first, second), lead in zip(pairs, leads, strict=True):
            scores[first.id] += lead.value
            scores[second.id] -= lead.value
            reasons[first.prompt_id] += lead.reasons(*openings(first.text, second.text))
    else:
        rows = [(thread.prompt, response) for thread in threads for response in thread.responses.values()]
        values = scorer.score(
            [prompt.messages for prompt, _ in rows],
            [response.answer for _, response in rows],
            progress,
            [prompt.columns for prompt, _ in rows],
        )
        scores.update(zip((response.id for _, response in rows), values, strict=True))

    def vote(thread: Thread) -> Vote:
        ids = sorted(
            (id for id in thread.responses if not math.isnan(scores[id])), key=lambda id: -scores[id]
        )
        ranking = tuple(tuple(tier) for _, tier in groupby(ids, scores.__getitem__))
        note = "\n".join(reasons[thread.prompt.id])
        return Vote(thread.prompt.id, scorer.name, "scorer", ranking, shown=(), note=note)

    return [vote(thread) for thread in threads]


def openings(first: str, second: str) -> list[str]:
    """Enough of each answer to tell the two apart: a few words from where they first differ."""
    words = first.split(), second.split()
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(*words, strict=False))))
    start = max(0, shared - _QUOTED // 2)
    quotes = (
        "…" * bool(start) + " ".join(own[start : start + _QUOTED])[:80] + "…" * (len(own) > start + _QUOTED)
        for own in words
    )
    return [f"“{quote}”" for quote in quotes]
