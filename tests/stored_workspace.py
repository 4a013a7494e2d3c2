"""Store a small workspace in today's format, for every later release to open.

    python tests/stored_workspace.py [SUFFIX]

A suffix, such as -ppo, names a further workspace of a schema version that has one already.
"""

import io
import json
import os
import pickle
import shutil
import sys
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import chat_server
import lab
import planted_votes
import tiny
from lab.cli import app
from lab.store import migrations
from recorded_runs import make_run

FOLDER = Path(__file__).parent / "compat" / "workspaces"
PASSWORD = "a stored password"
IMPORTED = [
    {"prompt": "Café or thé?", "chosen": "It is warm", "rejected": "It is cold"},
    {"prompt": "Rain or snow?", "chosen": "It is kind", "rejected": "It is rude"},
]
ADDRESS = "http://stored.invalid/v1"
WRITER, JUDGE = f"{ADDRESS}?model=writer&concurrency=1", f"llm:{ADDRESS}?model=judge&concurrency=1"
RUBRIC = "Prefer the answer that a grandmother would like."
VERDICT = ("models", "scorer", "win_rate", "low", "high", "prompts", "votes", "verdict", "sampling")


def contents(ws):
    """All that a user can get out of the workspace, through the public API alone."""

    def rows(frame):
        return json.loads(frame.to_json(orient="records"))

    def settings(data):
        found = command(ws, "configure", data.name)
        return {key: found[key] for key in ("guidelines", "overlap")}

    return {
        "datasets": {
            data.name: {
                "counts": vars(data.counts),
                **settings(data),
                **{part.__name__: rows(part()) for part in (data.prompts, data.responses, data.votes)},
                **{f"round {one.number}": [one.to_dict(), rows(one.pairs())] for one in data.rounds()},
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
            found.name: {**{key: found.to_dict()[key] for key in VERDICT}, "answers": rows(found.answers())}
            for found in ws.comparisons()
        },
    }


@contextmanager
def hosting(calls=None):
    """A server that stands in for `ADDRESS` as its proxy, so that no port is part of what is stored.

    It refuses whatever comes after the given number of calls.
    """
    with chat_server.serving() as server:
        judge, proxy = server.respond, server.address.removesuffix("/v1")

        def respond(request):
            if calls is not None and len(server.requests) > calls:
                return 401, "{}"
            return (judge if request["model"] == "judge" else chat_server.kind_model)(request)

        server.respond = respond
        with patch.dict(os.environ, http_proxy=proxy, no_proxy="127.0.0.1"):
            yield server


def command(ws, *words):
    with redirect_stdout(io.StringIO()) as out:
        app([*words, "--workspace", str(ws.path), "--json"], standalone_mode=False)
    return json.loads(out.getvalue())


def fill(ws):
    tiny.save_model(make_run(ws.path, "base", "pretrain", model=None).model, hidden_size=16)
    data = tiny.add_votes(ws)
    tiny.add_text(ws, sentences=3)
    tiny.add_rows(ws, "imported", IMPORTED)
    data.configure(guidelines="Prefer the kind answer.", overlap=2)
    rate(ws)

    short = {"model": "base", "dataset": "taste", "samples": 1}
    ws.train("reward", name="scorer", max_steps=2, **short)
    ppo = {"reward": "scorer", "rollout_batch_size": 4, "max_completion_length": 4, **short}
    ws.train("ppo", name="tuned", rollouts=8, learning_rate=0.05, **ppo)
    ws.train("ppo", name="stopped", rollouts=12, kl_target=1, callbacks=[callback()], **ppo)
    for run in ("scorer", "tuned"):
        shutil.rmtree(ws.path / "runs" / run / "checkpoints")

    ws.compare("tuned", "base", dataset="taste", scorer="shorter", max_new_tokens=4)
    ws.compare("tuned", "base", dataset="taste", name="arena", max_new_tokens=4)
    rounds = ws.dataset("rounds", create=True)
    rounds.add_prompts(tiny.PROMPTS[:12], split="train")
    rounds.round("base", votes=4, scorer="shorter", max_new_tokens=4, max_steps=1)
    pair = rounds.round().pairs().iloc[0]
    rounds.vote(pair["prompt_id"], pair["first"], pair["second"], rater="rater-1")
    shutil.rmtree(ws.path / "runs" / "rounds-round-1" / "checkpoints")
    vote_in_the_arena(ws)
    ws.evaluate("scorer", "taste")
    import_twice(ws)
    call_endpoints(ws)


def import_twice(ws):
    """The second import repeats a row, reverses a vote and adds a prompt."""
    rows = [{**row, "rater": "rater-1"} for row in IMPORTED]
    tiny.add_rows(ws, "twice", rows)
    reversed_row = {**rows[1], "chosen": rows[1]["rejected"], "rejected": rows[1]["chosen"]}
    tiny.add_rows(ws, "twice", [rows[0], reversed_row, {**rows[0], "prompt": "Tea or toast?"}])


def call_endpoints(ws):
    """A verdict and a stopped run that are paid for, and two jobs that an endpoint cut short."""
    for name in ("half-written", "half-judged"):
        ws.dataset(name, create=True).add_prompts([f"{name} {n}" for n in range(4)], split="train")
    ws.dataset("half-judged").add_prompts(tiny.PROMPTS[:6], split="test")
    planted_votes.store(ws, "tone", planted_votes.threads(0, 40, {"rater-1": {"tone": 1}}))
    (rubric := ws.path / "rubric.txt").write_text(RUBRIC)
    command(ws, "register", "model", "hosted", WRITER)
    command(ws, "register", "model", "brief", "base", "--system", "Be brief.")
    command(ws, "register", "scorer", "strict", JUDGE)
    with hosting():
        ws.dataset("half-judged").generate("hosted", 2, max_new_tokens=8)
        ws.compare(
            "tuned", "hosted", "brief", dataset="half-judged", scorer=JUDGE, name="paid", max_new_tokens=4
        )
        rewards = {"taste:tone": 1, f"{JUDGE}&rubric={rubric}": 0.5}
        short = {"rollout_batch_size": 4, "max_completion_length": 4, "samples": 0, "strength": 1}
        ws.train(
            "ppo", name="stopped-judged", model="base", dataset="taste", reward=rewards, rollouts=8, **short
        )
    with hosting(calls=3), suppress(lab.LabError):
        ws.dataset("half-written").generate(WRITER, 2, max_new_tokens=8)
    with hosting(calls=3), suppress(lab.LabError):
        ws.dataset("half-judged").judge(JUDGE)


def rate(ws):
    """Two raters vote, edit, write notes, skip and undo, and one is left with an open item."""
    from lab.auth.accounts import Accounts
    from lab.rating import queue, voting

    def token(rater):
        return queue.current(ws._db, "taste", rater).token

    Accounts(ws._db).add("rater-1", PASSWORD)
    for rater, ballot in [
        ("rater-1", voting.Ballot([1, 2], note="Ünïcode")),
        ("rater-1", voting.Ballot([1, 1], edit="It is très kind", note="Neither was kind.")),
        ("rater-1", voting.Ballot([1, 1], bad=True)),
        ("rater-2", voting.Ballot([1, 1])),
        ("rater-2", voting.Ballot([1, 1], edit="An edit that is taken back")),
    ]:
        voting.cast(ws._db, token(rater), rater, ballot)
    voting.undo(ws._db, "taste", "rater-2")
    voting.skip(ws._db, token("rater-1"), "rater-1")


def vote_in_the_arena(ws):
    from lab.rating import queue, voting
    from lab.store import queues

    arena = queues.every(ws._db)[0].ref
    ranks = {"left": [1, 2], "right": [2, 1], "tie": [1, 1], "both_bad": [1, 1]}
    for rater, choices in {
        "rater-1": ["left", "skip", "right", "tie", "both_bad", "left", "undo", "right"],
        "rater-2": ["left", "left", "right", "undo"],
    }.items():
        for choice in choices:
            token = queue.current(ws._db, arena, rater).token
            if choice == "undo":
                voting.undo(ws._db, arena, rater)
            elif choice == "skip":
                voting.skip(ws._db, token, rater)
            else:
                voting.cast(ws._db, token, rater, voting.Ballot(ranks[choice], bad=choice == "both_bad"))


def callback():
    """Pickled by value, as a user's is. It has no bytecode, which only one Python version could load."""

    class Printer(lab.PPOCallback):
        on_episode_end = staticmethod(partial(print, "The stored callback saw episode"))
        classes_that_must_not_move = (lab.Experience, lab.LiveCallback)

    return Printer()


def train_here(folder, devices):
    """Replaces the launcher, so that a run named "stopped" stops after exactly one episode."""
    from lab import worker

    folder.update(status="queued", devices=devices)
    if folder.name.startswith("stopped"):
        folder.stop_request.touch()
    assert worker.work(folder)


def resumed_losses(root):
    with TemporaryDirectory() as scratch:
        run = lab.Workspace(shutil.copytree(root, Path(scratch) / "copy")).run("stopped").resume().wait()
        return run.metrics().query("name == 'loss'")["value"].tolist()


def forget_this_machine(root, made_in):
    for pattern in ("log.txt", "training_args.bin"):
        for file in root.rglob(pattern):
            file.unlink()
    for file in root.rglob("callables.pkl"):
        _sys_path, payload = pickle.loads(file.read_bytes())
        file.write_bytes(pickle.dumps(([], payload)))
    for file in filter(Path.is_file, root.rglob("*")):
        if file.suffix in (".json", ".md"):
            file.write_bytes(file.read_bytes().replace(bytes(made_in), b"/elsewhere"))
        for path in (made_in, Path(sys.prefix), Path(lab.__file__).parent, FOLDER.parents[1]):
            assert bytes(path) not in file.read_bytes(), f"{file} names {path}."


if __name__ == "__main__":
    os.environ["LAB_ENCODER"] = "none"
    target = FOLDER / f"v{migrations.latest_version()}{''.join(sys.argv[1:])}"
    if target.with_suffix(".zip").exists():
        raise SystemExit(f"{target.name} is stored already, and a released one is never written again.")
    with TemporaryDirectory() as scratch:
        with patch("lab.runs.control.launch", train_here):
            fill(ws := lab.Workspace(Path(scratch) / "made"))
        forget_this_machine(root := ws.backup(Path(scratch) / "copy"), ws.path)
        (root / "resumed_losses.json").write_text(json.dumps(resumed_losses(root)))
        (root / "expected.json").write_text(json.dumps(contents(lab.Workspace(root))))
        shutil.make_archive(str(target), "zip", root)
