"""Runs on a real Ray cluster of two nodes."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import gradio as gr
import psutil
import pytest
from transformers import TrainerCallback

import ray_cluster
import tiny
from lab import LabError, RunFailed, worker
from lab.api.services.registry import Registry
from lab.runs import checkpoints, control, processes
from lab.runs.launchers import cluster as launcher
from lab.runs.launchers.ray_rank import Host, rank_variables
from rate_app import TRAIN_FORM
from rate_views.train import TrainTab
from runs.test_ray_decisions import node
from tiny import series, until

PPO = {"reward": tiny.kindness, "rollout_batch_size": 4, "max_completion_length": 6, "strength": 1}


pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster.started() as started:
        yield started


@pytest.fixture
def shared(tiny_model):
    return {"model": tiny_model, "dataset": "taste", "samples": 0, "learning_rate": 3e-3}


class Pause(TrainerCallback):
    """Each rank waits at these steps, on its first visit, until the test has acted."""

    def __init__(self, *steps):
        self.steps = steps

    def on_step_begin(self, args, state, control, **kwargs):
        mark = Path(args.output_dir).parent / f"paused-{state.global_step}-{args.process_index}"
        if state.global_step in self.steps and not mark.exists():
            mark.write_text(str(os.getpid()))
            while not mark.with_name(f"go-{state.global_step}").exists():
                time.sleep(0.05)


def paused(run, step, ranks=2):
    marks = [run._folder.path / f"paused-{step}-{rank}" for rank in range(ranks)]
    until(lambda: all(mark.exists() and mark.read_text() for mark in marks) or run.error)
    assert not run.error, run._folder.log.read_text()[-3000:]
    return [psutil.Process(int(mark.read_text())) for mark in marks]


def go(run, step):
    (run._folder.path / f"go-{step}").touch()


@pytest.mark.parametrize(("stage", "more"), [("sft", {}), ("reward", {}), ("ppo", PPO)])
def test_a_stage_finishes_on_two_nodes(cluster, voted, shared, stage, more):
    spread = {"launcher": "ray", "num_processes": 2, "per_device_train_batch_size": 2}
    run = voted.train(stage, max_steps=2, **spread, **shared, **more).wait()
    assert (run.status, run.config["strategy"], len(series(run, "loss"))) == ("finished", "ddp", 2)
    assert run._folder.model.exists()


def test_dpo_survives_a_lost_worker_and_a_lost_node_with_the_losses_of_one_process(
    cluster, voted, shared, request
):
    shared |= {"max_steps": 8, "save_steps": 2, "strength": 1}
    spread = {"launcher": "ray", "num_processes": 2, "per_device_train_batch_size": 2}
    run = voted.train("dpo", callbacks=[Pause(3, 5)], **spread, **shared)
    first = paused(run, 3)
    on_second = [cluster.second in rank.parents() for rank in first]
    assert sorted(on_second) == [False, True]
    first[1].kill()
    go(run, 3)

    second = paused(run, 5)
    ray_cluster.end(cluster.second)
    go(run, 5)
    until(lambda: "Waiting for nodes to join" in run._state.phase or run.error)
    cluster.second = cluster.add_node()
    assert run.wait().status == "finished" and not psutil.wait_procs([*first, *second], 30)[1]
    assert [note.partition(", and ")[2] for note in run.to_dict()["notes"] if "lost a worker" in note] == [
        "restarted from step 2 (restart 1 of 3).",
        "restarted from step 4 (restart 2 of 3).",
    ]

    request.getfixturevalue("in_process")
    alone = voted.train("dpo", per_device_train_batch_size=4, **shared).wait()
    assert list(run.metrics().query("name == 'loss'")["step"]) == list(range(1, 9))
    for name in ("loss", "rewards/margins", "eval_loss"):
        assert series(run, name) == pytest.approx(series(alone, name), abs=1e-4)


def test_a_sweep_runs_two_at_a_time_after_its_submitter_has_gone(cluster, voted, tiny_model):
    words = f"sweep sft --model {tiny_model} --dataset taste seed=0,1,2,3 max_steps=2 samples=0 launcher=ray"
    command = [sys.executable, "-m", "lab", *words.split(), "--detach", "--json", "--workspace", voted.path]
    names = [run["name"] for run in json.loads(subprocess.check_output(command))["runs"]]
    runs, seen = [voted.run(name) for name in names], set()

    def all_ended():
        states = [run._state for run in runs]
        seen.update(state.phase for state in states if state.status == "queued")
        return all(state.ended for state in states)

    until(all_ended, 500)
    assert [run.wait().status for run in runs] == ["finished"] * 4
    spans = [(run._state.started, run._state.ended) for run in runs]
    assert max(sum(start <= at < end for start, end in spans) for at, _ in spans) == 2
    assert {"Waiting for room on the Ray cluster: 1 worker with 1 CPU", f"Waiting for {names[2]}"} <= seen


def test_stop_resume_and_failures_work_as_for_a_local_run(cluster, voted, shared):
    run = voted.train("sft", max_steps=50, launcher="ray", max_restarts=0, callbacks=[Pause(1, 3)], **shared)
    (rank,) = paused(run, 1, ranks=1)
    waiting = voted.train("reward", launcher="ray", num_processes=2, **shared)
    until(lambda: "2 workers with 1 CPU each" in waiting._state.phase)
    assert (waiting.status, waiting.stop().status, run.pid) == ("queued", "stopped", rank.pid)

    run._folder.stop_request.touch()
    go(run, 1)
    assert run.wait().status == "stopped" and checkpoints.latest(run._folder).step == 2
    broken = voted.train("sft", launcher="ray", **shared | {"learning_rate": 1e30})
    paused(run.resume(), 3, ranks=1)[0].kill()
    with pytest.raises(RunFailed, match=r"max_restarts=0\. The process was killed"):
        run.wait()
    with pytest.raises(RunFailed, match="became NaN"):
        broken.wait()
    assert "Traceback" in broken._folder.log.read_text() and "restart" not in str(broken.to_dict()["notes"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_processes": 3}, "can never give 3 workers with 1 CPU each"),
        ({"cpus_per_worker": 2}, "can never give 1 worker with 2 CPUs"),
        ({"devices": "cuda"}, "can never give 1 worker with 1 GPU"),
        ({"devices": "cuda:1"}, "Ray chooses the devices"),
        ({"strategy": "fsdp", "num_processes": 2}, "needs CUDA GPUs"),
        ({"strategy": "ddp", "num_nodes": 2}, "num_nodes is for launcher=manual"),
    ],
)
def test_what_the_cluster_can_never_give_is_refused(cluster, voted, shared, monkeypatch, settings, message):
    nodes = [node()] * 2
    if "num_processes" not in settings:  # One real survey is enough, and each takes seconds.
        monkeypatch.setattr(launcher, "_nodes", lambda *_: nodes)
    with pytest.raises(LabError, match=message):
        voted.train("dpo", launcher="ray", **shared, **settings)
    assert not voted.runs()


def test_a_node_that_does_not_see_the_workspace_is_refused(cluster, voted, shared):
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(voted.path)]
    if sys.platform != "linux" or subprocess.run([*hide, "true"], capture_output=True).returncode:
        pytest.skip("This needs a mount namespace.")
    blind = cluster.add_node(before=hide)
    with pytest.raises(LabError, match="does not see the workspace"):
        voted.train("dpo", launcher="ray", **shared)
    ray_cluster.end(blind)
    assert not voted.runs() and not list(voted.path.glob(".shared-*"))


def test_a_run_waits_for_an_autoscaler_and_refuses_a_new_node_with_other_software(
    cluster, voted, shared, tmp_path
):
    scaled = cluster.add_node(before=["env", "RAY_CLOUD_INSTANCE_ID=one"])
    for_gpus = voted.train("sft", launcher="ray", **shared)
    run = voted.train("sft", launcher="ray", devices="cpu", num_processes=4, **shared)
    until(lambda: "nodes to join the Ray cluster: 1 worker with 1 GPU" in for_gpus._state.phase)
    until(lambda: "nodes to join the Ray cluster: 4 workers" in run._state.phase)
    for_gpus.stop()

    (tmp_path / "trl-0.1.dist-info").mkdir()
    (tmp_path / "trl-0.1.dist-info" / "METADATA").write_text("Name: trl\nVersion: 0.1\n")
    path = os.pathsep.join([str(tmp_path), processes.environment()["PYTHONPATH"]])
    other = cluster.add_node(before=["env", f"PYTHONPATH={path}"])
    with pytest.raises(RunFailed, match=r"this machine: trl is 0\.1 there and [\d.]+ here\. Install"):
        run.wait()
    ray_cluster.end(scaled)
    ray_cluster.end(other)
    assert len(launcher._nodes(cluster.address, voted.path, 0)) == 2


@pytest.mark.parametrize("address", ["", "local", "ray://127.0.0.1:1", "closed"])
def test_with_no_cluster_to_reach_nothing_is_queued(voted, cli, tiny_model, monkeypatch, address):
    monkeypatch.setenv(
        "RAY_ADDRESS", f"127.0.0.1:{ray_cluster.free_port()}" if address == "closed" else address
    )
    words = f"sweep dpo --model {tiny_model} --dataset taste seed=0,1 launcher=ray --workspace {voted.path}"
    code, _, err = cli(*words.split())
    assert (code, voted.runs()) == (2, []) and "RAY_ADDRESS" in err


def test_the_train_tab_offers_the_cluster_and_sends_both_of_its_runs_there(voted, tiny_model, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    monkeypatch.setattr(launcher, "_nodes", lambda *_: [node(2)])
    monkeypatch.setattr(
        control, "launch", lambda folder, devices: folder.update(status="stopped", devices=devices)
    )
    Registry(voted).register("model", "tiny", tiny_model)
    with gr.Blocks() as page, gr.Tab() as tab:
        train = TrainTab(voted, tab)
    assert "Ray cluster" in str(page.get_config_file())
    form = {"stage": "reward+ppo", "devices": ["cpu", "ray"], "form": '{"num_processes": "2"}'}
    train.train(*(TRAIN_FORM | form).values())
    placed = [(run.config["launcher"], run.config["strategy"], run._state.devices) for run in voted.runs()]
    assert placed == [("ray", "ddp", [launcher.ON_CPUS])] * 2


def test_a_run_that_was_queued_for_gpus_does_not_resume_on_cpus(voted, shared, monkeypatch):
    nodes = [node(2), node(2, gpus=1)]
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    monkeypatch.setattr(launcher, "_nodes", lambda *_: nodes)
    monkeypatch.setattr(control, "launch", lambda folder, devices: folder.update(status="stopped"))
    run = voted.train("dpo", launcher="ray", **shared)
    nodes.pop()
    with pytest.raises(LabError, match="can never give 1 worker with 1 GPU"):
        run.resume()
    assert not worker.work(run._folder) and "torch cannot use cuda" in run.error


def test_ranks_on_a_node_share_its_gpus_and_count_from_zero():
    hosts = [Host(node, f"10.0.0.{node}", 7, [gpu], True) for node, gpu in ("13", "20", "15")]
    seen = [
        (env["RANK"], env["LOCAL_RANK"], env["CUDA_VISIBLE_DEVICES"], env["MASTER_ADDR"])
        for env in rank_variables(hosts, distributed=True)
    ]
    assert seen == [("0", "0", "3,5", "10.0.0.1"), ("1", "0", "0", "10.0.0.1"), ("2", "1", "3,5", "10.0.0.1")]
