"""The blind arena, as a rater meets it. No record or message here names a model or a comparison."""

import secrets
import time
from collections import Counter
from dataclasses import dataclass
from typing import get_args

from lab.analysis.verdicts.outcomes import schedule
from lab.errors import LabError
from lab.store import arena as store
from lab.store import comparisons, datasets
from lab.store.arena import Choice, Ticket
from lab.store.comparisons import PromptAnswers, Setup
from lab.store.database import Database
from lab.types import Answer, Conversation

# For this long, a pair on one rater's screen is offered to others only after the rest.
_HELD_SECONDS = 600


@dataclass(frozen=True)
class Arena:
    id: int
    label: str
    guidelines: str


@dataclass(frozen=True)
class BlindPair:
    token: str
    """Random. It is all that `vote` needs, and says nothing of the models or their sides."""
    prompt: Conversation
    left: Answer
    right: Answer
    done: int
    """How many of the arena's `total` pairs this rater has voted on or skipped."""
    total: int


def arenas(db: Database) -> list[Arena]:
    """The comparisons that people judge, newest first."""
    return [
        Arena(setup.id, label(setup), datasets.get(db, setup.dataset).guidelines)
        for setup in comparisons.every(db)
        if setup.scorer is None
    ]


def label(setup: Setup) -> str:
    """What raters know it by. A comparison's own name gives its models away."""
    return f"Arena {setup.id} ({setup.dataset})"


def next_pair(db: Database, arena_id: int, rater: str) -> BlindPair | None:
    """The pair that the rater should see, the same one until they vote. None when they have seen all."""
    items = _items(comparisons.rounds(db, _find(db, arena_id)))
    with db.transaction():
        tickets = store.tickets(db, arena_id)
        mine = [ticket for ticket in tickets if ticket.rater == rater]
        ticket = next((ticket for ticket in reversed(mine) if ticket.choice is None), None)
        if ticket is None:
            seen = {ticket.item for ticket in mine}
            if not (unseen := [item for item in items if item not in seen]):
                return None
            # A vote on a new prompt narrows the interval more than a second vote on an old one.
            attention = Counter(ticket.item for ticket in tickets if _counts(ticket))
            prompt_id, *models = min(unseen, key=attention.__getitem__)
            left, right = secrets.SystemRandom().sample(models, 2)
            ticket = store.issue(db, arena_id, prompt_id, left, right, rater)
    shown = items[ticket.item]
    return BlindPair(
        ticket.token,
        shown.prompt.messages,
        shown.answers[ticket.left],
        shown.answers[ticket.right],
        done=sum(ticket.choice is not None for ticket in mine),
        total=len(items),
    )


def vote(db: Database, token: str, rater: str, choice: Choice) -> bool:
    """Store the vote, and say whether it is new. "both_bad" counts as a tie, and "skip" as nothing."""
    if choice not in get_args(Choice):
        raise LabError(f'"{choice}" is not a vote. Choose from: {", ".join(get_args(Choice))}.')
    if store.holder(db, token) != rater:
        raise LabError("That pair was not shown to you. Reload the page to get your next one.")
    return store.add_vote(db, token, choice)


def undo(db: Database, arena_id: int, rater: str) -> BlindPair | None:
    """Take back the rater's latest vote and show its pair again, on the same sides. None if no vote."""
    _find(db, arena_id)
    with db.transaction():
        voted = [ticket for ticket in store.tickets(db, arena_id) if ticket.rater == rater and ticket.choice]
        if not voted:
            return None
        last = max(voted, key=lambda ticket: ticket.vote_id or 0)
        store.retract(db, last.token)
        store.issue(db, arena_id, last.prompt_id, last.left, last.right, rater)
    return next_pair(db, arena_id, rater)


def _find(db: Database, arena_id: int) -> Setup:
    for setup in comparisons.every(db):
        if setup.id == arena_id and setup.scorer is None:
            return setup
    raise LabError("There is no such arena. Choose one from the list.")


def _items(rounds: list[PromptAnswers]) -> dict[tuple[int, int, int], PromptAnswers]:
    """Every prompt and pair of models whose answers differ, in the order that they are served."""
    return {
        (shown.prompt.id, first, second): shown
        for shown, first, second in schedule(rounds)
        if shown.differ(first, second)
    }


def _counts(ticket: Ticket) -> bool:
    if ticket.choice is None:
        return time.time() - ticket.created < _HELD_SECONDS
    return ticket.choice != "skip"
