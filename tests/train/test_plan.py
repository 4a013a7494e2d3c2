"""The memory plan, at the real shapes of models that no test could load."""

from functools import cache

import pytest
import torch
from torch.testing import assert_close
from transformers import TrainerCallback

import fake_step
import tiny
from lab import LabError
from lab.config.stages import STAGES
from lab.models.precision import Precision
from lab.train import memory
from lab.train.plan import choose_plan
from lab.train.strategy import Ranks
from tiny import series

CUDA = torch.device("cuda")
LENGTH = 1024
# Each card with the model that the lab chooses for it, and then the largest that it can hold.
CARDS = [(8, "1.5B"), (16, "1.5B"), (24, "4B"), (80, "4B"), (16, "4B"), (24, "8B"), (80, "8B")]
OWN = {"ppo": {"reward": "shorter"}, "grpo": {"reward": "shorter"}, "pretrain": {"lora": True}}
OWN["reward"] = {"lora": True, "per_device_train_batch_size": 8}


def free_on(gigabytes):
    return gigabytes * 2**30 - 1e9  # CUDA takes some for itself, and so may a desktop.


def plan_for(stage, size, gigabytes, **settings):
    config = STAGES[stage](**{"max_length": LENGTH, **OWN.get(stage, {}), **settings})
    given = None, fake_step.model_config(size), config, Ranks(0, 1, CUDA, False), Precision(torch.bfloat16)
    work = memory.workload(*given, answers=2 if config.rows == "groups" else 1)
    return choose_plan(work, free_on(gigabytes))


@cache
def peak_of(size, budget, checkpointing, rows, **options):
    return fake_step.peak_bytes(fake_step.model_config(size), budget, checkpointing, rows, LENGTH, **options)


def counted(plan, size, lora=True):
    """For the worst batch: one that just keeps all of its activations."""
    work, budget = plan.work, plan.budget
    rows = work.rows // plan.parts * work.answers
    if work.packed:
        at_once = max(budget.pass_tokens, work.answers * LENGTH) if work.row_by_row else budget.kept_tokens
        rows = min(rows, at_once // LENGTH, budget.kept_tokens // LENGTH)
    return peak_of(
        size, budget, plan.checkpointing, rows, lora=lora, packed=work.packed, reward=not work.head_bytes
    )


@pytest.mark.slow
@pytest.mark.parametrize(("gigabytes", "size"), CARDS)
def test_every_stage_fits_the_card_and_the_estimate_is_close_above_what_fake_tensors_count(gigabytes, size):
    for stage in STAGES:
        plan = plan_for(stage, size, gigabytes)
        ratio = plan.peak_bytes / counted(plan, size)
        print(f"{gigabytes} GB, {size}, {stage}: {plan.peak_bytes / 1e9:.1f} GB, {ratio:.2f} of the count")
        assert plan.peak_bytes < free_on(gigabytes) and 1 <= ratio <= 1.3, (stage, ratio, plan)


@pytest.mark.parametrize(
    ("gigabytes", "size", "settings"),
    [
        (80, "1.5B", {"lora": False}),
        (80, "4B", {"fast": False}),
        (16, "4B", {"fast": False}),
        (24, "4B", {"activation_checkpointing": True}),
    ],
)
def test_the_estimate_holds_for_all_weights_the_plain_pass_and_checkpointing(gigabytes, size, settings):
    plan = plan_for("sft", size, gigabytes, **settings)
    assert 1 <= plan.peak_bytes / counted(plan, size, settings.get("lora", True)) <= 1.3


def test_a_smaller_card_gets_smaller_passes_then_checkpointing_then_a_divided_batch():
    roomy, tight = (plan_for("ppo", "4B", gigabytes) for gigabytes in (80, 16))
    assert roomy.budget.pass_tokens > tight.budget.pass_tokens and not tight.checkpointing
    assert plan_for("ppo", "4B", 16, max_length=4096).checkpointing
    plain = plan_for("ppo", "4B", 16, fast=False)
    assert plain.checkpointing and plain.parts > 1
    assert not plan_for("ppo", "4B", 24, fast=False, activation_checkpointing=False).checkpointing


@pytest.mark.parametrize(("gigabytes", "size", "settings"), [(16, "8B", {}), (80, "8B", {"lora": False})])
def test_a_run_that_no_plan_fits_is_refused(gigabytes, size, settings):
    with pytest.raises(LabError, match=r"not enough memory: this run needs [\d.]+ GB"):
        plan_for("dpo", size, gigabytes, **settings)


class RunsOutOfMemory(TrainerCallback):
    def __init__(self, marker, always=False):
        self.marker, self.always = marker, always

    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == 3 and (self.always or not self.marker.exists()):
            self.marker.touch()
            raise torch.OutOfMemoryError("CUDA out of memory.")


@pytest.mark.parametrize(
    "settings", [{}, {"fast": False, "activation_checkpointing": False}], ids=["packed", "plain"]
)
def test_a_run_that_runs_out_of_memory_takes_less_at_once_and_learns_the_same(train, tmp_path, settings):
    same = {"max_steps": 6, "save_steps": 2, "recipe": "standard", **settings}
    roomy, cramped = train("dpo", **same), train("dpo", callbacks=[RunsOutOfMemory(tmp_path / "a")], **same)
    notes = " ".join(cramped.to_dict()["notes"])
    assert cramped.status == "finished" and "ran out of memory" in notes
    assert ("parts" in notes) == bool(settings)
    assert series(cramped, "loss") == pytest.approx(series(roomy, "loss"), abs=1e-4)
    assert_close(tiny.weights(cramped), tiny.weights(roomy), atol=1e-4, rtol=0)


def test_a_run_that_never_fits_fails_and_says_what_to_try(train, tmp_path):
    run = train("sft", max_steps=6, callbacks=[RunsOutOfMemory(tmp_path / "a", always=True)])
    assert run.status == "failed" and "ran out of memory" in run.error
