"""Importing ten times the pairs should take at most twelve times as long, in under 500 MB.

    python benchmarks/import_scaling.py [jsonl | json | csv]

Each import runs in a new process, so that its peak memory is its own. Start-up is not timed, since
it would flatter the ratio. The small import runs before and after the large one, and the mean is used.
"""

import csv
import json
import random
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from statistics import mean

from lab.data.importing import import_data
from lab.store.database import Database

SMALL, LARGE = 20_000, 200_000
MOST_RATIO, MOST_MB = 12, 500


@dataclass(frozen=True)
class Measurement:
    seconds: float
    locked_seconds: float
    peak_mb: float


class TimedDatabase(Database):
    longest_transaction = 0.0

    @contextmanager
    def transaction(self) -> Iterator[None]:
        start = time.perf_counter()
        with super().transaction():
            yield
        self.longest_transaction = max(self.longest_transaction, time.perf_counter() - start)


def pairs(count: int) -> Iterator[dict[str, str]]:
    """About 700 characters a pair, each with a prompt of its own."""
    rng = random.Random(count)
    words = ["".join(rng.choices("abcdefghijklmnop", k=rng.randint(2, 8))) for _ in range(5000)]
    for number in range(count):
        prompt, chosen, rejected = (" ".join(rng.choices(words, k=length)) for length in (15, 50, 50))
        yield {"prompt": f"{number}: {prompt}", "chosen": chosen, "rejected": rejected}


def write(path: Path, count: int) -> None:
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, ["prompt", "chosen", "rejected"])
            writer.writeheader()
            writer.writerows(pairs(count))
        elif path.suffix == ".json":
            file.writelines(("," if n else "[") + json.dumps(pair) for n, pair in enumerate(pairs(count)))
            file.write("]")
        else:
            file.writelines(json.dumps(pair) + "\n" for pair in pairs(count))


def measure(path: Path, count: int) -> Measurement:
    with tempfile.TemporaryDirectory() as workspace:
        db = TimedDatabase(Path(workspace))
        start = time.perf_counter()
        report = import_data(db, path, "pairs")
        seconds = time.perf_counter() - start
    if report.added != count:
        raise RuntimeError(report.sentence)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measurement(seconds, db.longest_transaction, peak / 1e6)


def main(suffix: str = "jsonl") -> int:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        paths = {count: Path(folder) / f"{count}.{suffix}" for count in (SMALL, LARGE)}
        for count, path in paths.items():
            write(path, count)
        for count in (SMALL, LARGE, SMALL):
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                results.append(result := process.submit(measure, paths[count], count).result())
            print(
                f"{count:>7,} pairs ({paths[count].stat().st_size / 1e6:.0f} MB): {result.seconds:.1f} s, "
                f"write lock held {result.locked_seconds:.1f} s, peak memory {result.peak_mb:.0f} MB"
            )
    before, large, after = results
    ratio = large.seconds / mean([before.seconds, after.seconds])
    print(f"Ratio {ratio:.1f} (at most {MOST_RATIO}); peak {large.peak_mb:.0f} MB (under {MOST_MB}).")
    return 0 if ratio <= MOST_RATIO and large.peak_mb < MOST_MB else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
