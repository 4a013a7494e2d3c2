"""The first release as a side of `speed.py`: its code comes from git, and runs in a process of its own."""

import json
import os
import resource
import subprocess
import sys
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

COMMIT = "a09ee12"


def check_out(folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", COMMIT, "lab"], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def run(folder: Path, work: str, *arguments: Any, **options: Any) -> dict[str, float]:
    """`work` is "training", or a function of `answering`."""
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    job = json.dumps([work, arguments, options])
    return json.loads(
        subprocess.check_output([sys.executable, __file__], input=job, env=environment, text=True)
    )


def training(stage: str, rows: list[dict[str, Any]], **settings: Any) -> dict[str, float]:
    """As `speed_sides.lab_training`, in that release's terms."""
    import importlib

    import pandas as pd
    from lab.api.scorers import load_scorer

    import lab
    from lab.train import session

    importlib.import_module("lab.train.ppo.trainer" if stage == "ppo" else f"lab.train.{stage}")
    with TemporaryDirectory() as root:
        (ws := lab.Workspace(root)).import_file(pd.DataFrame(rows), "rows", split="train")
        with patch(
            "lab.runs.control.launch", lambda run, devices: run.update(status="stopped", devices=devices)
        ):
            folder = ws.train(stage, dataset="rows", validation_share=0, samples=0, **settings)._folder
        started = time.perf_counter()
        trainer = session.build(folder, partial(load_scorer, ws.path))
        trainer.args.save_strategy = "no"
        trainer.train()
        trainer.save_more(folder.path)
        figures = {"seconds": time.perf_counter() - started}
    return figures | {"tokens": trainer.state.num_input_tokens_seen} if stage == "ppo" else figures


if __name__ == "__main__":
    import answering

    name, arguments, options = json.load(sys.stdin)
    with redirect_stdout(None):
        measured = (training if name == "training" else getattr(answering, name))(*arguments, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({**measured, "gb": peak / 1e9}))
