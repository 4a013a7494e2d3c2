"""A vote in a large queue should cost at most 1.5 times the CPU time of one in a small queue.

A vote is all that the server does for one key press: store it durably, assign the next pair, and
count progress. The cases:

- One rater at an overlap of 2, whose own votes are all still open and may not be offered to them again.
- 50 raters at an overlap of 3, each with a pair on screen. Half of the stored pairs are finished, and
  the rest have one or two votes, by raters drawn at random.
- The same 50 in an arena of two models, where every prompt but the last 50 has a vote.

The same holds for what the dashboard's Data page reads after one more vote by those 50.
"""

import random
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from lab import Workspace
from lab.api.services.data_quality import DataQuality
from lab.api.services.rating import RaterRequest, Rating
from lab.config.sampling import Sampling
from lab.store import comparisons, datasets, votes
from lab.store.comparisons import Caveats, Entrant, Setup
from lab.store.database import Database
from lab.types import Answer, Vote, user_turn

TIMED = 200
TARGET = 1.5
TEAM = [f"rater-{number}" for number in range(50)]


def fill_dataset(db: Database, stored: int, raters: list[str], overlap: int) -> None:
    datasets.configure(db, datasets.ensure(db, "d").id, overlap=overlap)
    chance, number, fresh = random.Random(0), 0, TIMED + 2 * len(raters)
    while fresh:
        prompt, _ = datasets.add_prompt(db, 1, user_turn(f"Prompt {(number := number + 1)}"), "train")
        one, two = (datasets.add_response(db, prompt.id, Answer(side * 200), "model")[0] for side in "ab")
        fresh -= not stored
        for rater in chance.sample(raters, min(chance.choice([1, 2, 3, 3]), len(raters), stored)):
            votes.add(db, Vote(prompt.id, rater, "person", ((one,), (two,)), (one, two)), rater)
            stored -= 1


def fill_arena(db: Database, prompts: int) -> None:
    dataset, chance = datasets.ensure(db, "d"), random.Random(0)
    ids = [
        datasets.add_prompt(db, dataset.id, user_turn(f"Prompt {n}"), "test")[0].id for n in range(prompts)
    ]
    for model in "ab":
        comparisons.add_answers(db, model, ((prompt_id, Answer(model * 200)) for prompt_id in ids))
    entrants = [Entrant(model, model, []) for model in "ab"]
    comparisons.save(db, Setup("arena", "key", "d", None, Sampling(), entrants, Caveats([], [])), ids)
    for prompt_id in ids[: -len(TEAM)]:
        votes.add(db, Vote(prompt_id, chance.choice(TEAM), "person", ((0,), (1,)), (0, 1)), "stored", arena=1)


def data_page(workspace: Workspace) -> Callable[[], object]:
    quality = DataQuality(workspace)
    follower = quality.follower("d")
    return lambda: (quality.fingerprint(), follower.read(), quality.progress("d"), follower.disputed(0, 20))


def measure(
    case: str,
    fill: Callable[[Database, int], None],
    sizes: tuple[int, int],
    raters: list[str],
    reader: Callable[[Workspace], Callable[[], object]] | None = None,
) -> bool:
    """Times each vote, or with a `reader`, its reading after each vote."""
    arena = fill is fill_arena
    with tempfile.TemporaryDirectory() as folder:
        services, desks, readers = {}, {}, {}
        for size in sizes:
            db = Database(Path(folder) / str(size))
            with db.transaction():
                fill(db, size)
            services[size], start = Rating(Workspace(db.root)), time.process_time()
            for rater in raters:
                desks[size, rater] = services[size].desk(rater, RaterRequest(), arena=arena)
            if reader:
                start, readers[size] = time.process_time(), reader(Workspace(db.root))
                readers[size]()
            indexing = time.process_time() - start
        seconds: dict[int, list[float]] = {size: [] for size in sizes}
        for turn in range(TIMED):
            rater = raters[turn % len(raters)]
            for size in sizes:  # In turn, so that both meet the same noise.
                desk, start = desks[size, rater], time.process_time()
                asked = RaterRequest(
                    action="vote", source=str(desk.chosen.ref), token=desk.item.token, ranks=[1, 2]
                )
                desks[size, rater] = services[size].desk(rater, asked, arena=arena)
                if reader:
                    start = time.process_time()
                    readers[size]()
                seconds[size].append(time.process_time() - start)
    small, large = (1000 * median(seconds[size]) for size in sizes)
    print(
        f"{case}, {sizes[0]:,} and {sizes[1]:,}: {small:.2f} and {large:.2f} ms per vote, ratio "
        f"{large / small:.2f} (target: at most {TARGET}). Indexing the larger took {indexing:.1f} s, once."
    )
    return large / small <= TARGET


if __name__ == "__main__":
    alone, team_votes = TEAM[:1], partial(fill_dataset, raters=TEAM, overlap=3)
    met = [
        measure("One rater's votes", partial(fill_dataset, raters=alone, overlap=2), (1_000, 100_000), alone),
        measure("50 raters' votes", team_votes, (500, 50_000), TEAM),
        measure("An arena's prompts", fill_arena, (100, 10_000), TEAM),
        measure("The Data page's votes", team_votes, (500, 50_000), TEAM, data_page),
    ]
    sys.exit(not all(met))
