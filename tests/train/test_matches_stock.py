"""The lab's trainers against TRL's own, and the fast pass against the plain one, on the same tokens."""

import pytest
import torch
import trl
from datasets import Dataset
from peft import LoraConfig
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

import tiny
from lab.config.stages import DPOLoss
from lab.models.forward import packing

PLAIN = {"use_cpu": True, "bf16": False, "activation_checkpointing": False, "report_to": []}


def trained(model):
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def perturb_both(ours, stock):
    """Away from the start, where a policy equals its reference and a reward head is zero."""
    torch.manual_seed(0)
    assert trained(ours.model).keys() == trained(stock.model).keys()
    for name, weight in trained(ours.model).items():
        weight.data += 0.02 * torch.randn_like(weight)
        trained(stock.model)[name].data.copy_(weight)


def training_step(trainer, batch):
    trainer.current_gradient_accumulation_steps = 1
    trainer.create_optimizer()
    return trainer.training_step(trainer.model, batch, None)


def assert_same_step(ours, stock, rows):
    perturb_both(ours, stock)
    losses = [training_step(ours, {"groups": [0, 1, 2]}), training_step(stock, stock.data_collator(rows))]
    assert_same_loss_and_gradients(ours, stock, losses)


def assert_same_loss_and_gradients(ours, stock, losses):
    assert_close(*losses, atol=1e-4, rtol=1e-4)
    grads = [{name: weight.grad for name, weight in trained(t.model).items()} for t in (ours, stock)]
    assert max(grad.abs().max() for grad in grads[1].values()) > 1e-3
    assert_close(*grads, atol=1e-4, rtol=1e-4)


def first_pairs(trainer):
    return [(g.answers[p.chosen], g.answers[p.rejected]) for g in trainer.groups[:3] for p in g.pairs]


def stock_options(ours, task):
    lora = LoraConfig(task_type=task, r=8, lora_alpha=16, target_modules="all-linear")
    return {
        "train_dataset": Dataset.from_list([{"prompt": "a", "chosen": "b", "rejected": "c"}]),
        "processing_class": ours.processing_class,
        "peft_config": lora if ours.job.config.lora else None,
    }


def check_dpo(build, tmp_path, source, **settings):
    ours = build("dpo", model=source, recipe="standard", **settings)
    args = trl.DPOConfig(str(tmp_path / "out"), loss_type=ours.job.config.loss_type, **PLAIN)
    stock = trl.DPOTrainer(
        AutoModelForCausalLM.from_pretrained(source), args=args, **stock_options(ours, "CAUSAL_LM")
    )
    rows = [
        {"prompt_ids": list(c.prompt), "chosen_ids": list(c.answer), "rejected_ids": list(r.answer)}
        for c, r in first_pairs(ours)
    ]
    assert_same_step(ours, stock, rows)
    return ours


def fell_back(trainer):
    return [note for note in trainer.job.folder.recorded_state().notes if "fast forward pass is off" in note]


@pytest.fixture
def ranked(ws):
    """Three pairs per prompt, so that every pair weighs the same, as in stock TRL."""
    answers = ["It is warm and kind and bright", "It is warm", "It is rude and dull"]
    rows = [{"instruction": prompt, "input": "", "output": answers} for prompt in tiny.PROMPTS[::7]]
    return tiny.add_rows(ws, "ranked", rows, map={"ranked": "output"}).name


@pytest.mark.parametrize("lora", [True, False])
@pytest.mark.parametrize("kind", ["llama", "qwen2", "gpt2"])
def test_dpo_loss_and_gradients_match_stock(build, ranked, tmp_path, kind, lora):
    ours = check_dpo(build, tmp_path, tiny.save_model(tmp_path / "m", kind), dataset=ranked, lora=lora)
    assert not fell_back(ours) and len(first_pairs(ours)) == 9


@pytest.mark.parametrize("loss", sorted(set(DPOLoss.__args__) - {"sigmoid"}))
def test_every_dpo_loss_matches_stock(build, tiny_model, tmp_path, loss):
    smoothing = {"label_smoothing": 0.1} if loss == "exo_pair" else {}
    with pytest.MonkeyPatch.context() as patch:
        for key, value in smoothing.items():
            patch.setitem(PLAIN, key, value)
        check_dpo(build, tmp_path, tiny_model, loss_type=loss, **smoothing)


def test_a_batch_split_into_micro_batches_matches_stock(build, ranked, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "default_budget", lambda device: packing.Budget(16, 128))
    ours = check_dpo(build, tmp_path, tiny_model, dataset=ranked)
    assert len(ours._micro_batches(ours.groups[:3], 1)) == 3


def test_a_sliding_window_falls_back_and_still_matches(build, tmp_path):
    ours = check_dpo(build, tmp_path, tiny.save_model(tmp_path / "m", "mistral", sliding_window=6))
    assert "sliding window" in fell_back(ours)[0]


def test_a_mixture_of_experts_falls_back_and_keeps_its_router_loss(build, tmp_path):
    ours = build("dpo", model=tiny.save_model(tmp_path / "m", "mixtral", num_local_experts=2), max_steps=1)
    ours.train()
    assert "router" in fell_back(ours)[0] and ours.state.log_history[0]["aux_loss"] > 0


def test_the_probe_catches_a_model_whose_head_differs(build, tmp_path):
    ours = check_dpo(build, tmp_path, tiny.save_model(tmp_path / "m", "granite", logits_scaling=0.25))
    assert "results differ" in fell_back(ours)[0]


def test_the_plain_path_matches_stock(build, tiny_model, tmp_path):
    assert not check_dpo(build, tmp_path, tiny_model, fast=False).cache


@pytest.mark.parametrize("kind", ["llama", "qwen2", "gpt2"])
def test_reward_loss_and_gradients_match_stock(build, ranked, tmp_path, kind):
    source = tiny.save_model(tmp_path / "m", kind)
    ours = build("reward", model=source, dataset=ranked, lora=False)
    model = AutoModelForSequenceClassification.from_pretrained(source, num_labels=1)
    args = trl.RewardConfig(str(tmp_path / "out"), center_rewards_coefficient=0.01, **PLAIN)
    ours.processing_class.pad_token = "~"  # With EOS as its pad token, stock reads the wrong token.
    stock = trl.RewardTrainer(model, args=args, **stock_options(ours, "SEQ_CLS"))
    rows = [{"chosen_ids": list(c.ids), "rejected_ids": list(r.ids)} for c, r in first_pairs(ours)]
    assert_same_step(ours, stock, rows)
    assert not fell_back(ours)


@pytest.mark.parametrize(("kind", "lora"), [("llama", True), ("llama", False), ("gpt2", False)])
@pytest.mark.parametrize("stage", ["kto", "grpo"])
def test_the_fast_pass_gives_the_plain_loss_and_gradients(build, tmp_path, monkeypatch, stage, kind, lora):
    settings = {"model": tiny.save_model(tmp_path / "m", kind), "lora": lora}
    if stage == "grpo":
        settings |= {"reward": "shorter", "rollout_batch_size": 16, "max_completion_length": 6}
        settings |= {"temperature": 0.8, "beta": 0.5}
    fast, plain = (build(stage, fast=choice, **settings) for choice in (True, False))
    perturb_both(fast, plain)
    packed, packed_states = [], packing.packed_states
    monkeypatch.setattr(packing, "packed_states", lambda *args: packed.append(1) or packed_states(*args))

    losses = []
    for trainer in (fast, plain):
        packed.clear()
        trainer.engine.renderer.stop_ids |= set(range(2, 60))  # So that GRPO's answers differ in length.
        torch.manual_seed(0)  # GRPO shuffles its rollouts.
        losses.append(training_step(trainer, next(iter(trainer.get_train_dataloader()))))
        assert bool(packed) == (trainer is fast)
    assert_same_loss_and_gradients(fast, plain, losses)
    assert abs(losses[0]) > 1e-2
