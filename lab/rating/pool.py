"""The pairs that people can be asked about, and how far the team has got with them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations

from lab.store import assignments, datasets, pairs, votes
from lab.store.database import Database
from lab.store.pairs import Judges, QueuedPair
from lab.types import Response

MOST_RANKED = 8
_PROMPTS_A_TRANSACTION = 500  # After a large import, others can vote between batches.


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
    info = datasets.get(db, dataset)
    refresh(db, info.id)
    piles = [(len(judges.voted), size) for judges, size in pairs.piles(db, info.id).items()]
    return TeamProgress(
        pairs=sum(size for _, size in piles),
        finished=sum(size for people, size in piles if people >= info.overlap),
        started=sum(size for people, size in piles if 0 < people < info.overlap),
        overlap=info.overlap,
        done=sum(size * min(people, info.overlap) for people, size in piles),
    )


def progress_of(db: Database, dataset: str, rater: str) -> RaterProgress:
    info = datasets.get(db, dataset)
    refresh(db, info.id)
    piles = pairs.piles(db, info.id).items()
    return RaterProgress(
        judged=sum(size for judges, size in piles if rater in judges.voted),
        left=sum(size for judges, size in piles if wants(judges, rater, info.overlap)),
        skipped=sum(
            size for judges, size in piles if rater in judges.skipped and len(judges.voted) < info.overlap
        ),
    )


def wants(judges: Judges, rater: str, overlap: int) -> bool:
    return len(judges.voted) < overlap and rater not in judges.voted and rater not in judges.skipped


def pairs_among(responses: Iterable[int]) -> Iterator[tuple[int, int]]:
    return combinations(sorted(set(responses)), 2)


def refresh(db: Database, dataset_id: int) -> None:
    """Bring the index up to date with every response, vote and skip, wherever it came from."""
    while pairs.stale_prompts(db, dataset_id, 1):
        with db.transaction():
            for prompt_id in pairs.stale_prompts(db, dataset_id, _PROMPTS_A_TRANSACTION):
                pairs.replace(db, dataset_id, prompt_id, _derive(db, prompt_id))


def _derive(db: Database, prompt_id: int) -> list[QueuedPair]:
    place = {
        response: index for index, response in enumerate(_ratable(datasets.responses(db, prompt_id).values()))
    }
    voted: dict[tuple[int, int], set[str]] = defaultdict(set)
    skipped: dict[tuple[int, int], set[str]] = defaultdict(set)
    for vote in votes.of_prompt(db, prompt_id):
        if vote.kind == "person":
            for pair in pairs_among(place.keys() & vote.responses):
                voted[pair].add(vote.rater)
    for assignment in assignments.of_prompt(db, prompt_id):
        if assignment.state == "skipped":
            for pair in pairs_among(assignment.shown):
                skipped[pair].add(assignment.rater)

    def turn(pair: tuple[int, int]) -> tuple[int, int, int]:
        # Of four responses: 0-1 and 2-3 show each once, then 1-2 links them all, then the rest.
        first, gap = place[pair[0]], place[pair[1]] - place[pair[0]]
        return gap, first // gap % 2, first

    # A response meets only its neighbours, or a prompt with hundreds would swamp the queue.
    ids = list(place)
    near = {(one, other) for index, one in enumerate(ids) for other in ids[index + 1 : index + MOST_RANKED]}
    return [
        QueuedPair(
            prompt_id,
            pair,
            round_,
            Judges(tuple(sorted(voted[pair])), tuple(sorted(skipped[pair] - voted[pair]))),
        )
        for round_, pair in enumerate(sorted(near | voted.keys(), key=turn))
    ]


def _ratable(responses: Collection[Response]) -> list[int]:
    """One id for each text that looks different. An edit is left out: it is its author's vote."""
    first_of: dict[str, int] = {}
    for response in responses:
        if response.source != "edit":
            first_of.setdefault(response.text.strip(), response.id)
    return list(first_of.values())
