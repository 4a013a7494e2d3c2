"""Refreshing a run of a million points should take at most twice as long as one of 10,000.

    python benchmarks/dashboard_refresh.py [POINTS]

A refresh is all that the server does for the run's page after one more step is logged: reading it,
the diagnoses, thinning, smoothing and the charts' JSON. The two runs take turns, and the median is used.
Each run has one spike up and one down, a single step wide, which must be in the chart that is sent.
"""

import base64
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from streamlit import config
from streamlit.testing.v1 import AppTest

from lab.runs.folder import RunFolder
from lab.runs.records import Point, RunSpec, RunState

SMALL, LARGE = 10_000, 1_000_000
MOST_RATIO, REFRESHES = 2, 40
SPIKES = (50.0, -50.0)
PAGE = "from dashboard_views import run\nrun.page()"


def make_run(root: Path, points: int) -> RunFolder:
    rng, folder = random.Random(0), RunFolder(root / "runs" / f"points-{points}")
    spec = RunSpec(folder.name, "sft", "some/model", None, {}, time.time())
    folder.initialise(spec, RunState("stopped", step=points, total_steps=2 * points))
    spikes = dict(zip((points // 3, points // 2), SPIKES, strict=True))
    for first in range(1, points + 1, 10_000):
        folder.metrics.append(
            Point(step, step, {"loss": spikes.get(step, 3 - 2 * step / points + rng.gauss(0, 0.1))})
            for step in range(first, min(first + 10_000, points + 1))
        )
    return folder


def draw(page: AppTest) -> float:
    start = time.perf_counter()
    page.run()
    return time.perf_counter() - start


def drawn(page: AppTest) -> tuple[np.ndarray, np.ndarray]:
    """The steps and values of the unsmoothed line, as the browser gets them."""
    (card,) = json.loads(page.get("bidi_component")[0].proto.json)["cards"]
    line = json.loads(card["figure"])["data"][0]
    steps, values = (np.frombuffer(base64.b64decode(line[axis]["bdata"])) for axis in "xy")
    return steps, values


def main(large: int = LARGE) -> int:
    sys.path.insert(0, str(Path(__file__).parents[1] / "apps"))
    config.set_option("server.address", "127.0.0.1")  # Any other address would need a login.
    with tempfile.TemporaryDirectory() as workspace:
        os.environ["LAB_WORKSPACE"] = workspace
        runs = {points: make_run(Path(workspace), points) for points in (SMALL, large)}
        pages = {points: AppTest.from_string(PAGE, default_timeout=600) for points in runs}
        for points, page in pages.items():
            page.query_params["name"] = runs[points].name
        first = {points: draw(page) for points, page in pages.items()}
        seconds: dict[int, list[float]] = {points: [] for points in runs}
        for more in range(1, REFRESHES + 1):
            for points, page in pages.items():
                runs[points].metrics.append([Point(points + more, points + more, {"loss": 1.0})])
                seconds[points].append(draw(page))
    survived = True
    for points, page in pages.items():
        steps, values = drawn(page)
        if steps[-1] != points + REFRESHES:
            raise RuntimeError("The chart does not reach the last step.")
        survived &= all(spike in values for spike in SPIKES)
        print(
            f"{points:>9,} points: first drawn in {first[points]:.1f} s, refreshed in "
            f"{1000 * median(seconds[points]):.0f} ms, with {len(steps)} points sent"
        )
    ratio = median(seconds[large]) / median(seconds[SMALL])
    print(f"Ratio {ratio:.2f} (at most {MOST_RATIO}); the spikes {'survive' if survived else 'are lost'}.")
    return 0 if ratio <= MOST_RATIO and survived else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:2])))
