"""A scorer's votes on a dataset's responses."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, groupby

from lab.errors import LabError
from lab.load import ScorerLike, load_scorer
from lab.scoring.pairwise import PairwiseScorer, margins
from lab.scoring.scorer import Scorer
from lab.store import votes
from lab.store.database import Database
from lab.types import DatasetInfo, Progress, Ranking, Thread, Vote, digest

_PROMPTS_PER_SAVE = 64


def judge(db: Database, dataset: DatasetInfo, scorer: ScorerLike, progress: Progress) -> int:
    """Have the scorer rank each prompt's responses. An old vote that now differs is retracted."""
    threads = [t for t in map(_without_edits, votes.threads(db, dataset.id)) if len(t.responses) > 1]
    if not threads:
        raise LabError(
            f'No prompt of "{dataset.name}" has two responses to choose between. '
            f"Add some with: lab generate {dataset.name} --model M"
        )
    rater, added = load_scorer(db.root, scorer, db), 0

    def own(thread: Thread) -> list[Vote]:
        return [vote for vote in thread.votes if (vote.kind, vote.rater) == ("scorer", rater.name)]

    if isinstance(rater, PairwiseScorer):  # Slow or paid for, so it is not asked the same thing again.
        threads = [t for t in threads if all(set(vote.responses) != set(t.responses) for vote in own(t))]
    for start in range(0, len(threads), _PROMPTS_PER_SAVE):
        progress("Judging", start, len(threads))
        part = threads[start : start + _PROMPTS_PER_SAVE]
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
    if isinstance(scorer, PairwiseScorer):
        pairs = [(t.prompt, a, b) for t in threads for a, b in combinations(t.responses.values(), 2)]
        texts = [(prompt.messages, a.answer, b.answer) for prompt, a, b in pairs]
        for (_, first, second), margin in zip(pairs, margins(scorer, texts), strict=True):
            scores[first.id] += margin
            scores[second.id] -= margin
    else:
        rows = [(thread.prompt, response) for thread in threads for response in thread.responses.values()]
        values = scorer.score([prompt.messages for prompt, _ in rows], [r.answer for _, r in rows])
        scores.update(zip((response.id for _, response in rows), values, strict=True))
    ordered = (sorted(thread.responses, key=lambda response: -scores[response]) for thread in threads)
    return [tuple(tuple(tier) for _, tier in groupby(ids, scores.__getitem__)) for ids in ordered]
