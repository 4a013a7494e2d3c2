"""The pairs that people can be asked about, and how far the team has got with them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations

from lab.data.pairing import is_cut_off, offered
from lab.store import assignments, comparisons, datasets, pairs, queues, votes
from lab.store.database import Database
from lab.store.pairs import QueuedPair, Seen
from lab.store.queues import Queue, QueueRef

_PROMPTS_PER_TRANSACTION = 500  # After a large import, others can vote between batches.
_SeenByPair = defaultdict[tuple[int, int], dict[str, Seen]]


@dataclass(frozen=True)
class TeamProgress:
    pairs: int
    """The pairs on train prompts."""
    finished: int
    """Those that as many people have judged as the overlap asks."""
    started: int
    """Those that somebody has judged, but too few."""
    overlap: int
    done: int
    """Judgements given, of the `pairs * overlap` that are wanted."""


@dataclass(frozen=True)
class RaterProgress:
    """Counts of pairs. A ranking judges every pair in it."""

    judged: int
    left: int
    skipped: int


def progress(db: Database, dataset: str) -> TeamProgress:
    queue = refreshed(db, dataset)
    lanes = pairs.lanes(db, queue.id)
    return TeamProgress(
        pairs=sum(lane.size for lane in lanes),
        finished=sum(lane.size for lane in lanes if lane.voters >= queue.overlap),
        started=sum(lane.size for lane in lanes if 0 < lane.voters < queue.overlap),
        overlap=queue.overlap,
        done=sum(lane.size * min(lane.voters, queue.overlap) for lane in lanes),
    )


def progress_of(db: Database, ref: QueueRef, rater: str) -> RaterProgress:
    queue = refreshed(db, ref)
    lanes = pairs.lanes(db, queue.id, rater)
    return RaterProgress(
        judged=sum(lane.voted for lane in lanes),
        left=sum(lane.unseen for lane in lanes if lane.voters < queue.overlap),
        skipped=sum(lane.skipped for lane in lanes if lane.voters < queue.overlap),
    )


def pairs_among(answers: Iterable[int]) -> Iterator[tuple[int, int]]:
    return combinations(sorted(set(answers)), 2)


def refreshed(db: Database, ref: QueueRef) -> Queue:
    """The queue, with its index brought up to date with every answer, vote and skip."""
    queue = queues.get(db, ref)
    while pairs.stale_prompts(db, queue.id, 1):
        with db.transaction():
            for prompt_id in pairs.stale_prompts(db, queue.id, _PROMPTS_PER_TRANSACTION):
                seen = _seen(db, queue, prompt_id)
                if queue.arena:
                    pairs.replace(db, queue.id, prompt_id, _entrant_pairs(db, queue.arena, prompt_id, seen))
                else:
                    pairs.replace(db, queue.id, prompt_id, _response_pairs(db, queue, prompt_id, seen))
    return queue


def _seen(db: Database, queue: Queue, prompt_id: int) -> _SeenByPair:
    seen: _SeenByPair = defaultdict(dict)
    for assignment in assignments.of_prompt(db, prompt_id):
        if (assignment.queue_id, assignment.state) == (queue.id, "skipped"):
            for pair in pairs_among(assignment.shown):
                seen[pair][assignment.rater] = "skipped"
    for vote in votes.of_prompt(db, prompt_id, queue.arena):
        if vote.kind == "person":
            for pair in pairs_among(vote.responses):
                seen[pair][vote.rater] = "voted"
    return seen


def _response_pairs(db: Database, queue: Queue, prompt_id: int, seen: _SeenByPair) -> Iterator[QueuedPair]:
    responses = datasets.responses(db, prompt_id)
    voted = [pair for pair, raters in seen.items() if "voted" in raters.values()]
    for pair, priority in offered(db, queue, prompt_id, responses, voted).items():
        yield QueuedPair(prompt_id, pair, is_cut_off(responses, pair), priority, seen[pair])


def _entrant_pairs(db: Database, arena: int, prompt_id: int, seen: _SeenByPair) -> Iterator[QueuedPair]:
    """Each pass takes one pair from every prompt, so a rater does not meet an answer twice running.

    Cut-off answers keep their turn: an arena that stops early must still have seen a fair sample.
    """
    position, answers = comparisons.entry(db, arena, prompt_id)
    matchups = list(pairs_among(range(len(answers))))
    for at, (first, second) in enumerate(matchups):
        if answers[first].key != answers[second].key:
            priority = ((at - position) % len(matchups) << 32) + position
            yield QueuedPair(prompt_id, (first, second), False, priority, seen[first, second])
