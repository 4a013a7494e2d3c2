"""A long system prompt is encoded once in a step, and what the step learns stays the same."""

import pytest
import torch
from torch.testing import assert_close

import tiny
from lab.models.forward import packing
from lab.models.forward.prefix import KeptPrefix
from lab.models.forward.tree import Read
from lab.train import steering
from lab.train.fast_forward import unwrap_peft
from train.test_matches_stock import assert_same_loss_and_gradients, perturb_both, trained, training_step

SYSTEM = " ".join(tiny.THINGS * 3)
ONLINE = {"reward": "shorter", "rollout_batch_size": 16, "max_completion_length": 6}
STAGES = {
    "sft": {"anchor": 0.5},
    "dpo": {"recipe": "standard", "anchor": 0.5},
    "kto": {"anchor": 0.5},
    "grpo": {"anchor": 0.5, "beta": 0.5, **ONLINE},
}


@pytest.fixture(autouse=True)
def long_system_prompt(voted, monkeypatch):
    voted.dataset("taste").configure(system=SYSTEM)
    monkeypatch.setattr(packing, "default_budget", lambda device: packing.Budget(32, 96))


def step(trainer):
    """Its loss, and how often it encoded the system prompt with a gradient and without."""
    system = str(trainer.job.tokenizer.encode(SYSTEM, add_special_tokens=False)[1:-1])[1:-1]
    counts = {True: 0, False: 0}

    def count(_, inputs, __):
        counts[torch.is_grad_enabled()] += str(inputs[0].flatten().tolist()).count(system)

    torch.manual_seed(0)
    batch = next(iter(trainer.get_train_dataloader()))
    with trainer.model.get_input_embeddings().register_forward_hook(count):
        return training_step(trainer, batch), counts[True], counts[False]


def fast_and_plain(build, stage, **settings):
    """How often each encodes the system prompt with a gradient, once their steps are found to be the same."""
    fast, plain = (build(stage, fast=choice, **settings) for choice in (True, False))
    perturb_both(fast, plain)
    (ours, times, _), (theirs, plain_times, _) = step(fast), step(plain)
    assert_same_loss_and_gradients(fast, plain, [ours, theirs])
    return times, plain_times


@pytest.mark.parametrize("stage", STAGES)
def test_a_step_encodes_it_once_and_has_the_plain_gradients(build, stage):
    times, plain_times = fast_and_plain(build, stage, **STAGES[stage])
    assert times == 1 and plain_times >= 4


def test_with_no_lora_the_anchor_and_the_batch_each_encode_it_once(build):
    assert fast_and_plain(build, "sft", lora=False, anchor=0.5)[0] == 2


def test_a_pass_that_lacks_it_takes_nothing_from_the_gradient_of_one_that_has_it(build):
    trainer = build("sft")
    backbone, weights = unwrap_peft(trainer.model).base_model, list(trained(trainer.model).values())
    batches = [[Read((*start, 5, 6), (len(start) + 1,))] for start in (trainer.opening, (7, 8))]
    wanted = torch.autograd.grad(
        sum(packing.padded_states(backbone, own).sin().sum() for own in batches), weights
    )
    with (prefix := KeptPrefix(trainer.opening, trains=True)).serving(backbone):
        sum(packing.packed_states(backbone, own).sin().sum() for own in batches).backward()
    prefix.finish()
    assert_close([weight.grad for weight in weights], list(wanted), atol=1e-4, rtol=1e-4)


def test_dpo_reads_it_once_in_a_whole_run_for_its_reference(build):
    trainer, counts = build("dpo", recipe="standard"), []
    for first in (0, 4):
        trainer.get_train_dataloader = lambda first=first: [{"groups": list(range(first, first + 4))}]
        counts.append(step(trainer)[1:])
    assert counts == [(1, 1), (1, 0)]


def test_steering_finds_the_vectors_of_reading_each_row(build, monkeypatch):
    monkeypatch.setattr(steering, "_PASS_TOKENS", 64)
    vectors = []
    for fast in (True, False):
        model = build("dpo", fast=fast).model
        steered = [
            one for one in model.modules() if hasattr(one, "lora_B") and one.lora_B["default"].weight.any()
        ]
        vectors.append([(one.lora_A["default"].weight[0], one.lora_B["default"].weight) for one in steered])
    assert vectors[0]
    assert_close(*vectors, atol=1e-3, rtol=1e-2)
