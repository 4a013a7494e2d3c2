"""What do the waiting runs of a large sweep cost? A stand-in holds the CPU, so none of them starts."""

import time

import psutil

from harness import conclude, experiment
from lab import starter
from lab.runs import liveness
from lab.runs.devices import SMALL_MODEL
from lab.runs.folder import RunFolder
from lab.runs.records import RunSpec, RunState

with experiment(__doc__, model=SMALL_MODEL, runs=200, seconds=65) as given:
    ws = given.ws
    RunFolder(ws.path / "runs" / "holder").initialise(
        RunSpec("holder", "custom", None, None, {}, time.time()),
        RunState("running", trainer=liveness.identify(), devices=["cpu"]),
    )
    data = ws.dataset(starter.install(ws._db))
    data.judge("shorter")
    runs = []
    try:
        for seed in range(given.runs):
            runs.append(ws.train("dpo", model=given.model, dataset=data, devices=["cpu"], seed=seed))
        time.sleep(5)
        children = psutil.Process().children(recursive=True)
        before = sum(sum(child.cpu_times()[:2]) for child in children)
        time.sleep(given.seconds)
        share = (sum(sum(child.cpu_times()[:2]) for child in children) - before) / given.seconds
        megabytes = sum(child.memory_info().rss for child in children) / 1e6
        waiting = sum(run.status == "queued" for run in runs)
    finally:
        for run in reversed(runs):
            run.stop(now=True)
    print(
        f"{waiting} waiting runs, in {len(children)} processes: {share:.1%} of a core and {megabytes:.0f} MB."
    )
    conclude(
        {
            "all wait": waiting == given.runs,
            "under 5% of a core": share < 0.05,
            "under 300 MB": megabytes < 300,
        }
    )
