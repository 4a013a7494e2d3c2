"""The votes that a taste may learn from, as pairs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from lab.data.groups import majority
from lab.errors import LabError
from lab.rating.pair_labels import Rater
from lab.scoring.specs import is_taste
from lab.types import Prompt, Response, Thread, digest

FEWEST_PAIRS, FEWEST_PROMPTS = 20, 10
MOST_PROMPTS = 5_000


class TooFewVotes(LabError):
    """The votes cannot show a taste yet."""


@dataclass(frozen=True)
class VotedPair:
    prompt: Prompt
    chosen: Response
    rejected: Response
    votes: dict[Rater, int]
    """The id of the vote of each rater who chose this way."""
    decided: bool
    """Whether this is the majority's choice, and counts towards the overall taste."""


@dataclass(frozen=True)
class Evidence:
    pairs: list[VotedPair]
    """By prompt, in the order of a hash, with the prompts that people have voted on first."""
    voters: Literal["people", "scorers"]
    notes: list[str]


def gather(dataset: str, threads: Iterable[Thread]) -> Evidence:
    """People's votes on train prompts decide. Until they are enough, scorers' fill in where they are not."""
    usable = (replace(t, votes=[v for v in t.votes if not is_taste(v.rater)]) for t in threads)
    voted = [thread for thread in usable if thread.votes and thread.prompt.split == "train"]
    voted.sort(key=lambda thread: (not _has_people(thread), digest("taste", thread.prompt.messages)))
    notes = []
    if len(voted) > MOST_PROMPTS:
        notes.append(f"This is a sample of {MOST_PROMPTS:,} of the {len(voted):,} prompts that have votes.")
        del voted[MOST_PROMPTS:]

    pairs = [pair for thread in voted for pair in _pairs(thread, ["person"])]
    if enough(by_people := [pair for pair in pairs if pair.decided]):
        if any(vote.kind == "scorer" for thread in voted for vote in thread.votes):
            notes.append("The overall taste is people's alone. Scorers' votes count only under their names.")
        return Evidence(pairs, "people", notes)
    pairs = [pair for thread in voted for pair in _pairs(thread, ["person", "scorer"])]
    if not enough(decided := [pair for pair in pairs if pair.decided]):
        raise TooFewVotes(
            f'"{dataset}" has too few votes to show a taste. It takes {FEWEST_PAIRS} decided pairs on '
            f"{FEWEST_PROMPTS} train prompts, and there are {len(decided):,} on {count_prompts(decided):,}. "
            "Rate more prompts, or import votes."
        )
    if by_people:
        notes.append(
            f"People's votes are too few to stand alone, so scorers' fill in until people have decided "
            f"{FEWEST_PAIRS} pairs on {FEWEST_PROMPTS} prompts."
        )
    return Evidence(pairs, "scorers", notes)


def enough(pairs: Sequence[VotedPair]) -> bool:
    return len(pairs) >= FEWEST_PAIRS and count_prompts(pairs) >= FEWEST_PROMPTS


def count_prompts(pairs: Iterable[VotedPair]) -> int:
    return len({pair.prompt.id for pair in pairs})


def _has_people(thread: Thread) -> bool:
    return any(vote.kind == "person" for vote in thread.votes)


def _pairs(thread: Thread, deciding: Collection[str]) -> Iterator[VotedPair]:
    decided = set(majority(vote for vote in thread.votes if vote.kind in deciding))
    backers: dict[tuple[int, int], dict[Rater, int]] = defaultdict(dict)
    for vote in thread.votes:
        for pair in vote.preferences():
            backers[pair][Rater(vote.kind, vote.rater)] = vote.id
    for (better, worse), votes in backers.items():
        chosen, rejected = thread.responses[better], thread.responses[worse]
        yield VotedPair(thread.prompt, chosen, rejected, votes, (better, worse) in decided)
