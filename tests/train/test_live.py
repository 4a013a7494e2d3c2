import os

import pytest
import trl
from datasets import Dataset
from transformers import TrainerCallback

import lab
import tiny
from tiny import series


@pytest.fixture
def own_trainer(ws, tiny_model, tmp_path):
    def make(*more):
        rows = Dataset.from_dict({"text": tiny.PROMPTS})
        args = trl.SFTConfig(str(tmp_path / "out"), max_steps=5, use_cpu=True, bf16=False, report_to=[])
        return trl.SFTTrainer(
            tiny_model, args, train_dataset=rows, callbacks=[lab.LiveCallback("mine", ws.path), *more]
        )

    return make


def test_anyones_trainer_shows_every_step_while_it_trains(ws, own_trainer):
    seen = []

    class Look(TrainerCallback):
        def on_step_begin(self, *args, **kwargs):
            run = ws.run("mine")
            seen.append((run.status, run.pid, len(series(run, "loss"))))

    trainer = own_trainer(Look())
    trainer.train()
    assert seen == [("running", os.getpid(), step) for step in range(5)]
    run = ws.run("mine")
    assert (run.status, run.step, run.stage) == ("finished", 5, "custom")
    assert series(run, "loss") == [log["loss"] for log in trainer.state.log_history if "loss" in log]
    assert series(run, "system/ram_gb") and series(run, "tokens_per_second")

    own_trainer().train()
    assert [run.name for run in ws.runs()] == ["mine-2", "mine"]


def test_the_dashboard_can_stop_it(ws, own_trainer):
    class Press(TrainerCallback):
        def on_step_begin(self, *args, **kwargs):
            ws.run("mine")._folder.stop_request.touch()

    own_trainer(Press()).train()
    assert (ws.run("mine").status, ws.run("mine").step) == ("stopped", 1)


def test_a_trainer_that_raises_is_not_left_running(ws, own_trainer):
    class Fail(TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            raise RuntimeError

    with pytest.raises(RuntimeError):
        own_trainer(Fail()).train()
    assert tiny.until(lambda: ws.run("mine").status == "failed")


def test_tensorboard_gets_the_same_losses(train):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = train("dpo", max_steps=3, report_to="tensorboard")
    events = EventAccumulator(str(run._folder.path / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("train/loss")] == pytest.approx(series(run, "loss"))


def test_weights_and_biases_records_offline(voted, tiny_model, monkeypatch, tmp_path):
    monkeypatch.delenv("WANDB_DIR", raising=False)
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    run = voted.train(
        "dpo", model=tiny_model, dataset="taste", max_steps=2, samples=0, report_to="wandb"
    ).wait()
    (record,) = run._folder.path.glob("wandb/offline-run-*/*.wandb")
    assert b"train/rewards/margins" in record.read_bytes()
