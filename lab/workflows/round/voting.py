"""A round's second step: its votes."""

from dataclasses import dataclass, replace

from lab.rating import pool
from lab.scoring.scorer import Scorer
from lab.store import datasets, pairs, queues, rounds, votes
from lab.store.database import Database
from lab.store.rounds import SelectedPair, StoredRound
from lab.types import DatasetInfo, Progress, Thread, Vote
from lab.workflows import judge


@dataclass(frozen=True)
class Turnout:
    cast: int
    wanted: int
    complete: bool
    """Whether it has its votes, or all of its pairs have been voted on or skipped."""


def turnout(db: Database, dataset: DatasetInfo, one: StoredRound) -> Turnout:
    """Of a round that is being rated."""
    queue, selected = pool.refreshed(db, queues.of_dataset(db, dataset.id)), rounds.pairs(db, one.id)
    prompts = {pair.prompt_id for pair in selected}
    seen = [len(pair.seen) for prompt_id in prompts for pair in pairs.of_prompt(db, queue.id, prompt_id)]
    cast, wanted = rounds.votes_in(db, one), len(selected) * queue.overlap
    return Turnout(cast, wanted, cast >= wanted or all(raters >= queue.overlap for raters in seen))


def with_threads(db: Database, one: StoredRound) -> list[tuple[SelectedPair, Thread]]:
    return [
        (pair, votes.thread_of(db, datasets.prompt(db, pair.prompt_id))) for pair in rounds.pairs(db, one.id)
    ]


def by_scorer(db: Database, one: StoredRound, scorer: Scorer, progress: Progress) -> None:
    """It votes on the pairs that nobody has."""

    def store(thread: Thread, vote: Vote) -> bool:
        first, second = thread.responses
        return len(vote.responses) == 2 and votes.add(db, vote, f"{rounds.SCORER_VOTE}{first} {second}")[1]

    waiting = [
        replace(thread, responses={id: thread.responses[id] for id in (pair.first, pair.second)})
        for pair, thread in with_threads(db, one)
        if not any({pair.first, pair.second} <= set(vote.responses) for vote in thread.votes)
    ]
    judge.cast(db, scorer, waiting, store, progress)
