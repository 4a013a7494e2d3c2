"""Run this to store a small workspace in today's format, for every later release to open."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import lab
import tiny
from lab.auth import accounts
from lab.rating import queue, voting
from lab.store import migrations
from recorded_runs import make_run

FOLDER = Path(__file__).parent / "compat" / "workspaces"
PASSWORD = "a stored password"


def contents(ws):
    """All that a user can get out of the workspace."""

    def rows(frame):
        return json.loads(frame.to_json(orient="records"))

    return {
        "datasets": {
            data.name: {
                "counts": vars(data.counts),
                "guidelines": data._info.guidelines,
                **{part.__name__: rows(part()) for part in (data.prompts, data.responses, data.votes)},
            }
            for data in ws.datasets()
        },
        "runs": {
            run.name: {
                **run.to_dict(),
                **{part.__name__: rows(part()) for part in (run.metrics, run.samples, run.rollouts)},
            }
            for run in ws.runs()
        },
        "comparisons": {
            found.name: {"win_rate": found.win_rate, "answers": rows(found.answers())}
            for found in ws.comparisons()
        },
    }


def fill(ws):
    tiny.save_model(make_run(ws.path, "base", "pretrain", model=None).model)
    data = tiny.add_votes(ws)
    tiny.add_text(ws, sentences=3)
    data.configure(guidelines="Prefer the kind answer.", overlap=2)
    accounts.add(ws._db, "rater-1", PASSWORD)
    voting.cast(
        ws._db,
        queue.current(ws._db, "taste", "rater-1").token,
        "rater-1",
        voting.Ballot([1, 2], note="Ünïcode"),
    )
    short = {"model": "base", "dataset": "taste", "samples": 1}
    ws.train("reward", name="scorer", max_steps=2, **short).wait()
    ws.train(
        "ppo",
        name="tuned",
        reward="scorer",
        rollouts=4,
        rollout_batch_size=4,
        max_completion_length=4,
        **short,
    ).wait()
    ws.compare("tuned", "base", dataset="taste", scorer="shorter", max_new_tokens=4)
    ws.compare("tuned", "base", dataset="taste", name="arena", max_new_tokens=4)
    ws.evaluate("scorer", "taste")


def forget_this_machine(root):
    for name in ("checkpoints", "adapter"):
        for folder in root.glob(f"runs/*/{name}"):
            shutil.rmtree(folder)
    for run in lab.Workspace(root).runs():
        run._folder.log.unlink(missing_ok=True)
        run._folder.update(trainer=None, supervisor=None)


if __name__ == "__main__":
    target = FOLDER / f"v{migrations.latest_version()}"
    if target.with_suffix(".zip").exists():
        raise SystemExit(f"{target.name} is stored already, and a released one is never written again.")
    with TemporaryDirectory() as scratch:
        fill(ws := lab.Workspace(Path(scratch) / "made"))
        forget_this_machine(root := ws.backup(Path(scratch) / "copy"))
        (root / "expected.json").write_text(json.dumps(contents(lab.Workspace(root))))
        shutil.make_archive(str(target), "zip", root)
