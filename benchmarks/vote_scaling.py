"""A vote with 100,000 stored should take at most 1.5 times as long as with 1,000.

A vote is all that the server does for one key press: store it durably, assign the next pair, and
count progress. The stored votes are the timed rater's own, at an overlap of 2, which is the hard
case: every one of those pairs is still open, and none may be offered to them again.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from lab.rating import pool, queue, voting
from lab.store import datasets, votes
from lab.store.database import Database
from lab.types import Answer, Vote, user_turn

SIZES = (1_000, 100_000)
TIMED = 200
TARGET = 1.5


def workspace_with(stored: int, root: Path) -> Database:
    db = Database(root)
    info = datasets.ensure(db, "d")
    datasets.configure(db, info.id, guidelines=None, overlap=2)
    with db.transaction():
        for number in range(stored + TIMED + 1):
            prompt, _ = datasets.add_prompt(db, info.id, user_turn(f"Prompt {number}"), "train")
            one, two = (datasets.add_response(db, prompt.id, Answer(side * 200), "model")[0] for side in "ab")
            if number < stored:
                votes.add(db, Vote(prompt.id, "rater", "person", ((one,), (two,)), (one, two)), "stored")
    return db


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        workspaces = {size: workspace_with(size, Path(folder) / str(size)) for size in SIZES}
        items = {}
        for size, db in workspaces.items():
            start = time.perf_counter()
            items[size] = queue.current(db, "d", "rater")
            print(f"{size:>7,} stored: the queue was indexed, once, in {time.perf_counter() - start:.1f} s")
        seconds: dict[int, list[float]] = {size: [] for size in SIZES}
        for _ in range(TIMED):
            for size, db in workspaces.items():  # In turn, so that both meet the same noise.
                start = time.perf_counter()
                voting.cast(db, items[size].token, "rater", voting.Ballot([1, 2]))
                items[size] = queue.current(db, "d", "rater")
                pool.progress_of(db, "d", "rater")
                seconds[size].append(time.perf_counter() - start)
    for size in SIZES:
        print(f"{size:>7,} stored: {1000 * median(seconds[size]):.2f} ms a vote (median of {TIMED})")
    ratio = median(seconds[SIZES[1]]) / median(seconds[SIZES[0]])
    print(f"ratio {ratio:.2f} (target: at most {TARGET})")
    return 0 if ratio <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
