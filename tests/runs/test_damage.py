"""Damaged files, full and read-only disks, copies, and processes killed halfway."""

import json
import multiprocessing
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import lab
import tiny
from lab import LabError, drafts
from lab.analysis.curves.colours import run_colours
from lab.analysis.report import _markdown_text
from lab.api.services.registry import Registry
from lab.api.services.training import Training
from lab.runs import control, liveness
from lab.runs.folder import write_json
from recorded_runs import make_run
from runs.test_processes import HOLD, gone, release
from tiny import until


@pytest.mark.parametrize("file", ["state.json", "run.json"])
@pytest.mark.parametrize("content", ["", "[]", '{"status": 1'])
def test_a_damaged_run_names_its_file_harms_no_other_and_can_be_deleted(
    ws, cli, launch, tmp_path, file, content
):
    (make_run(ws.path, "broken").path / file).write_text(content)
    assert release(launch("fine", HOLD)).status == "finished"
    code, out, _ = cli("runs", "--workspace", ws.path)
    assert code == 0 and "damaged" in out and file in out
    with pytest.raises(LabError, match=file):
        ws.run("broken").resume()
    assert lab.Workspace(ws.backup(tmp_path / "copy")).run("broken").status == "damaged"
    assert cli("delete", "broken", "--workspace", ws.path)[0] == 0
    assert [run.name for run in ws.runs()] == ["fine"]


def test_waiting_runs_share_one_process_which_ends_with_them(launch):
    first, *waiting = (launch(f"run-{n}", HOLD) for n in range(5))
    until(lambda: first.pid)
    (pid,) = {run._state.supervisor.pid for run in waiting}
    dispatcher = psutil.Process(pid)
    for run in waiting:
        run.stop()
    assert until(lambda: gone(dispatcher)) and first.status == "running"


def test_a_waiting_run_keeps_the_environment_that_it_was_submitted_from(launch, monkeypatch):
    first, runs = launch("first", HOLD), []
    for word in ("one", "two"):
        monkeypatch.setenv("WORD", word)
        runs.append(launch(word, "folder.note(os.environ['WORD']); folder.end('finished')"))
    release(first)
    assert [run.wait()._state.notes for run in runs] == [["one"], ["two"]]


def test_stopping_a_parent_stops_its_child_and_resuming_the_child_resumes_both(launch, monkeypatch):
    parent, child = launch("parent", HOLD), launch("child", HOLD, parents=["parent"])
    parent.stop(now=True)
    assert child.wait().status == "stopped" and "needs parent" in child._state.notes[0]
    child.resume()
    assert (release(parent).status, release(child).status) == ("finished", "finished")


def test_reward_model_then_ppo_refuses_the_name_of_a_run_that_is_over(voted, tiny_model):
    make_run(voted.path, "over", "ppo")
    with pytest.raises(LabError, match="already a run"):
        Training(voted).from_votes(dataset="taste", model=tiny_model, name="over")


def test_state_reaches_the_disk_before_it_replaces_the_old(tmp_path, monkeypatch):
    path, seen = tmp_path / "state.json", []
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(path.exists()))
    write_json(path, {})
    assert seen == [False] and path.read_text() == "{}"


def test_a_plain_copy_of_a_live_workspace_owns_no_process(ws, launch, tmp_path):
    run = launch("live", HOLD)
    trainer = psutil.Process(until(lambda: run.pid))
    shutil.copytree(ws.path, tmp_path / "copy", ignore=shutil.ignore_patterns(".state*"))
    copy = lab.Workspace(tmp_path / "copy").run("live")
    assert (copy.stop(now=True).status, copy.pid) == ("stopped", None)
    copy.delete()
    assert not gone(trainer) and release(run).status == "finished"


def test_a_run_that_was_written_and_never_launched_can_be_resumed(ws):
    make_run(ws.path, "orphan", status="queued", created=1.0)
    assert ws.run("orphan").status == "failed" and "lab resume orphan" in ws.run("orphan").error


def test_a_run_that_vanished_on_a_full_disk_is_not_said_to_be_killed(ws, monkeypatch):
    make_run(ws.path, "full", status="queued", created=1.0)
    monkeypatch.setattr(liveness, "_FULL_BYTES", 2**62)
    assert ws.run("full").error.startswith("The disk is full")


def test_a_resumed_run_took_the_time_of_all_its_legs(ws, launch):
    run = launch("legs", HOLD).stop(now=True)
    run._folder.update(started=100, ended=160)
    control.launch(run._folder, ["cpu"])
    assert release(run)._state.earlier_seconds == 60


def test_deleting_a_run_leaves_the_others_their_colours(ws):
    for n in range(12):
        make_run(ws.path, f"run-{n}")
    colours = run_colours(ws.path)
    for name in list(colours)[:6]:
        ws.run(name).delete()
        assert run_colours(ws.path).items() <= colours.items()


def in_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    return child.exitcode


def closed_copy(ws, folder):
    make_run(ws.path, "old")
    return ws.backup(Path(folder) / "workspace")


def test_on_a_full_disk_runs_can_be_listed_and_deleted_and_a_backup_says_why_it_fails(voted, tmp_path):
    path = closed_copy(voted, tmp_path / "full")

    def use():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        full = lab.Workspace(path)
        with pytest.raises(LabError, match="disk has space"):
            full.dataset("taste").configure(guidelines="New")
        with pytest.raises(LabError, match="disk has space"):
            full.backup(tmp_path / "backup")
        full.runs()[0].delete()

    assert in_child(use) == 0 and lab.Workspace(path).runs() == []


def test_a_read_only_workspace_can_be_listed_exported_and_backed_up(voted):
    with tempfile.TemporaryDirectory() as folder:
        path = closed_copy(voted, folder)
        voted.dataset("taste").export(Path(folder) / "expected.jsonl")
        Path(folder).chmod(0o777)
        subprocess.run(["chmod", "-R", "a=rX", path], check=True)

        def use():
            if os.geteuid() == 0:  # Permissions do not bind root.
                os.setuid(65534)
            locked = lab.Workspace(path)
            assert [run.name for run in locked.runs()] == ["old"]
            locked.dataset("taste").export(Path(folder) / "found.jsonl")
            assert lab.Workspace(locked.backup(Path(folder) / "backup")).dataset("taste").counts.votes == 60

        assert in_child(use) == 0
        assert (Path(folder) / "found.jsonl").read_text() == (Path(folder) / "expected.jsonl").read_text()


def test_a_corrupt_database_is_not_backed_up_and_an_empty_one_is_not_a_new_workspace(voted, cli, tmp_path):
    path = closed_copy(voted, tmp_path / "bad")
    with closing(sqlite3.connect(path / "lab.db")) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'votes'").fetchone()
    with (path / "lab.db").open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(b"\xff" * 4096)
    code, _, err = cli("backup", tmp_path / "backup", "--workspace", path)
    assert code == 2 and "lab.db is damaged" in err and not (tmp_path / "backup").exists()
    (path / "lab.db").write_bytes(b"")
    with pytest.raises(LabError, match="it is empty, though the workspace has runs"):
        lab.Workspace(path)


def test_what_a_killed_save_or_backup_left_is_cleared_by_the_next(train, ws, tmp_path):
    run, target = train("sft", max_steps=1), tmp_path / "saved"
    target.mkdir()

    def die():
        with drafts.scratch_in(target), drafts.scratch_in(tmp_path):
            os.kill(os.getpid(), signal.SIGKILL)

    assert in_child(die) == -signal.SIGKILL and list(target.iterdir())
    run.save(target)
    with drafts.scratch_in(ws.path.parent) as live:
        ws.backup(tmp_path / "backup")
        assert list(tmp_path.glob("**/.lab-draft-*")) == [live]


def test_the_apps_end_when_lab_up_is_killed(ws):
    ports = ["--rate-port=0", "--dashboard-port=0"]
    command = [sys.executable, "-m", "lab", "up", "--json", *ports, "--workspace", ws.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as up:
        assert set(json.loads(up.stdout.readline())) == {"rate", "dashboard"}
        apps = psutil.Process(up.pid).children()
        up.kill()
    assert len(apps) == 2 and until(lambda: all(map(gone, apps)), 60)


def test_a_pipeline_resumes_after_a_new_vote(voted, tiny_model, in_process, tmp_path):
    (file := tmp_path / "two.yaml").write_text(
        "stages: [{stage: sft, name: one}, {stage: reward, name: two}]"
    )
    same = {"model": tiny_model, "dataset": "taste", "max_steps": 1, "samples": 0}
    voted.pipeline(file, **same)[1].delete()
    tiny.add_rows(voted, "taste", [{"prompt": "New", "chosen": "kind", "rejected": "rude"}])
    first, second = voted.pipeline(file, **same)
    assert second.status == "finished" and "dataset has changed" in first.to_dict()["notes"][-1]
    with pytest.raises(LabError, match="give the runs other names"):
        voted.pipeline(file, **same)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "ppo", "reward=shorter", "rollouts=1000000000", "--dataset=taste"], "at most 10,000,000"),
        (
            ["train", "grpo", "reward=shorter", "max_steps=1000000000", "--dataset=taste"],
            "at most 10,000,000",
        ),
        (["generate", "taste", "-n", "1000000000"], "at most 1,000"),
        (["train", "dpo", "--dataset=taste", "--model", "m" * 300], "too long"),
        (["show", "𝐦" * 80], "There is no run"),
        (["export", "taste", "--out", "m" * 300 + ".jsonl"], "too long"),
    ],
)
def test_an_absurd_size_is_refused_at_once(voted, cli, words, message):
    code, _, err = cli(*words, "--workspace", voted.path)
    assert code == 2 and message in err


def test_a_run_cannot_take_a_registered_models_name(train, ws, tiny_model):
    for name in ("base", "taste-sft"):
        Registry(ws).register("model", name, tiny_model)
    with pytest.raises(LabError, match="registered model"):
        train("sft", name="base")
    assert train("sft", max_steps=1).name == "taste-sft-2"


def test_an_imported_name_stays_text_in_a_terminal_and_on_a_card(ws, cli):
    evil = "\x1b[2J<img src=x> [a](b) *c*"
    tiny.add_rows(
        ws, "d", [{"prompt": "p", "chosen": "x", "rejected": "y", "rater": name} for name in (evil, "bo")]
    )
    out = cli("agreement", "d", "--workspace", ws.path)[1]
    assert "\x1b" not in out and "\\x1b[2J" in out
    assert _markdown_text(evil + " my_run") == r" \[2J\<img src=x\> \[a\](b) \*c\* my_run"
