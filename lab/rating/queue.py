"""Who sees which responses next."""

import random
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from lab.rating import pool
from lab.store import assignments, datasets, pairs, votes
from lab.store.assignments import Assignment
from lab.store.database import Database
from lab.store.pairs import QueuedPair
from lab.types import Answer, Conversation, DatasetInfo

HOLD_SECONDS = 15 * 60
"""How long an item stays reserved for the rater who has it on screen."""


@dataclass(frozen=True)
class Item:
    """All that a rater may know before voting: no model, no id and nobody else's vote."""

    token: str
    prompt: Conversation
    answers: tuple[Answer, ...]
    """Two to compare, or three to eight to rank, in the order to show."""
    changing: bool = False
    """Whether a vote on it will replace an earlier one."""


def current(
    db: Database, dataset: str, rater: str, *, ranking: bool = False, keep: bool = True
) -> Item | None:
    """The rater's item, or None when none is free. With `keep`, a reload shows the same one again."""
    info = datasets.get(db, dataset)
    pool.refresh(db, info.id)  # Outside the transaction first, since there may be much to do.
    with db.transaction():
        pool.refresh(db, info.id)
        held = assignments.latest(db, info.id, rater, "open")
        holds = _holds_of_others(db, info, rater)

        def free(pair: QueuedPair) -> bool:
            taken = len(pair.judges.voted) + holds[pair.responses]
            return taken < info.overlap and pool.wants(pair.judges, rater, info.overlap)

        if held:
            stays = keep and _still_theirs(db, held, free)
            assignments.mark(db, held.token, "open" if stays else "lapsed")
            if stays:
                return item_of(db, held)
        # At most one pair for each hold can be in the way, so one more than that is enough to read.
        candidates = (
            pair
            for judges in pairs.piles(db, info.id)
            if pool.wants(judges, rater, info.overlap)
            for pair in pairs.top_of_pile(db, info.id, judges, len(holds) + 1)
        )
        best = min(filter(free, candidates), key=_turn, default=None)
        if best is None:
            return None
        shown = list(best.responses)
        if ranking:
            shown = _widen(shown, filter(free, pairs.of_prompt(db, best.prompt_id)))
        random.shuffle(shown)
        return item_of(db, assignments.add(db, info.id, best.prompt_id, rater, tuple(shown), None))


def item_of(db: Database, assignment: Assignment) -> Item:
    responses = datasets.responses(db, assignment.prompt_id)
    return Item(
        assignment.token,
        datasets.prompt(db, assignment.prompt_id).messages,
        tuple(responses[response].answer for response in assignment.shown),
        changing=assignment.replaces is not None,
    )


def overtaken(db: Database, assignment: Assignment) -> bool:
    """Whether the rater has dealt with this some other way, such as in a second window."""
    own = [
        vote
        for vote in votes.of_prompt(db, assignment.prompt_id)
        if (vote.kind, vote.rater) == ("person", assignment.rater)
    ]
    if assignment.replaces is not None:
        return all(vote.id != assignment.replaces for vote in own)
    return any(len(set(vote.responses) & set(assignment.shown)) > 1 for vote in own)


def _turn(pair: QueuedPair) -> tuple[int, int, int]:
    """A pair that others have judged comes first, so that agreement is known early."""
    return -len(pair.judges.voted), pair.round, pair.prompt_id


def _holds_of_others(db: Database, info: DatasetInfo, rater: str) -> Counter[tuple[int, int]]:
    return Counter(
        pair
        for held in assignments.open_in(db, info.id)
        if held.rater != rater and held.replaces is None and not _expired(held)
        for pair in pool.pairs_among(held.shown)
    )


def _expired(held: Assignment) -> bool:
    return time.time() - held.changed > HOLD_SECONDS


def _still_theirs(db: Database, held: Assignment, free: Callable[[QueuedPair], bool]) -> bool:
    if overtaken(db, held):
        return False
    if held.replaces is not None or not _expired(held):
        return True
    available = {pair.responses for pair in pairs.of_prompt(db, held.prompt_id) if free(pair)}
    return available.issuperset(pool.pairs_among(held.shown))


def _widen(shown: list[int], free_pairs: Iterable[QueuedPair]) -> list[int]:
    """Add each response that the rater may compare with all that are there, up to a ranking's limit."""
    free = {pair.responses for pair in free_pairs}
    for response in sorted({response for pair in free for response in pair} - set(shown)):
        if len(shown) < pool.MOST_RANKED and free.issuperset(pool.pairs_among([*shown, response])):
            shown = [*shown, response]
    return shown
