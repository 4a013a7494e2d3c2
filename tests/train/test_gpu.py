"""Run with: pytest -m gpu"""

import math
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import trl
from accelerate.state import AcceleratorState
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, TrainerCallback

import tiny
from lab.config.sampling import Sampling
from lab.models.language import LanguageModel
from lab.runs import checkpoints
from lab.types import user_turn
from tiny import series
from train.test_distributed import work_on_two_nodes
from train.test_matches_stock import fell_back, first_pairs, stock_options, trained

pytestmark = pytest.mark.gpu
STAGES = ["pretrain", "sft", "reward", "dpo", "kto", "ppo", "grpo"]


def needs(module):
    return pytest.mark.skipif(find_spec(module) is None, reason=f"needs {module}")


def vowels(completions):
    return [sum(map(text.count, "aeiou")) / (len(text) + 1) for text in completions]


class Witness(TrainerCallback):
    """Notes what the model really is, and with `stop_at`, asks once for a stop."""

    def __init__(self, stop_at=None):
        self.stop_at = stop_at

    def on_step_begin(self, args, state, control, model, **kwargs):
        folder = Path(args.output_dir).parent
        kinds = {type(w).__name__ for w in model.parameters()} | {w.device.type for w in model.parameters()}
        (folder / "seen").write_text(
            " ".join([*kinds, args.mixed_precision, args.distributed_state.distributed_type.value])
        )
        if state.global_step == self.stop_at:
            (folder / "stop").touch()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.save_model(
        tmp_path_factory.mktemp("wide"), hidden_size=128, intermediate_size=256, initializer_range=0.05
    )


@pytest.fixture
def start(voted, model):
    tiny.add_text(voted)

    def train(stage, stop_at=None, **settings):
        own = {
            "max_steps": 24,
            "learning_rate": 3e-3,
            "max_length": 48,
            "callbacks": [Witness(stop_at)],
            "samples": 1,
            **tiny.full_strength(stage),
        }
        if stage in ("ppo", "grpo"):
            own |= {"reward": vowels, "max_completion_length": 4, "max_steps": 60, "beta": 0.001}
        if stage == "ppo":
            own["missing_eos_penalty"] = 0  # Otherwise ending at once pays better than any vowels.
        return voted.train(stage, model=model, dataset="taste", **{**own, **settings}).wait()

    return train


def assert_learned(ws, run, *seen):
    assert run.status == "finished" and set(seen) <= set((run._folder.path / "seen").read_text().split())
    if run.stage in ("ppo", "grpo"):
        assert series(run, "eval_reward")[-1] > series(run, "eval_reward")[0]
    else:
        assert series(run, "eval_loss")[-1] < series(run, "eval_loss")[0]
    if run.config.get("recipe") == "standard":
        assert series(run, "loss")[0] == pytest.approx(math.log(2), abs=0.02)
    if run.stage == "reward":
        kind, rude = ws.score(run, "Describe tea", ["It is kind and warm", "It is rude and cold"])
        assert kind > rude
    else:
        engine = LanguageModel.load(str(run._folder.model))
        assert engine.model.device.type == "cuda" and engine.generate(
            [user_turn("tea")], Sampling(max_new_tokens=4)
        )


@pytest.mark.parametrize("lora", [True, False])
@pytest.mark.parametrize("stage", STAGES)
def test_each_stage_learns_in_bf16(ws, in_process, start, stage, lora):
    run = start(stage, lora=lora, activation_checkpointing=not lora)
    assert_learned(ws, run, "cuda", "bf16")
    assert max(series(run, "system/gpu_gb")) > 0
    assert not any("fast forward pass is off" in note for note in run.to_dict()["notes"])


@pytest.mark.parametrize("lora", [True, False])
@pytest.mark.parametrize("kind", ["qwen2", "qwen3"])
def test_dpo_in_bf16_is_as_close_to_float32_as_stock_trl_is(build, tmp_path, kind, lora):
    source = tiny.save_model(tmp_path / "m", kind, hidden_size=128, head_dim=32, initializer_range=0.05)
    ours = build("dpo", model=source, lora=lora, recipe="standard")
    assert ours.args.bf16 and not fell_back(ours)
    rows = [
        {"prompt_ids": list(c.prompt), "chosen_ids": list(c.answer), "rejected_ids": list(r.answer)}
        for c, r in first_pairs(ours)
    ]
    for weight in trained(ours.model).values():
        weight.data += 0.02 * torch.randn_like(weight)

    def step(trainer, batch):
        trainer.current_gradient_accumulation_steps = 1
        trainer.create_optimizer()
        with torch.autocast("cuda", torch.bfloat16, enabled=trainer.args.bf16):
            loss = trainer.training_step(trainer.model, batch)
        return loss, torch.cat([weight.grad.flatten() for weight in trained(trainer.model).values()])

    def stock_step(bf16):
        AcceleratorState._reset_state(True)
        args = trl.DPOConfig(str(tmp_path / "out"), bf16=bf16, activation_checkpointing=False, report_to=[])
        model = AutoModelForCausalLM.from_pretrained(
            source, dtype=ours.model.dtype if bf16 else torch.float32
        )
        stock = trl.DPOTrainer(model, args=args, **stock_options(ours, "CAUSAL_LM"))
        for name, weight in trained(stock.model).items():
            weight.data = trained(ours.model)[name].data.clone()
        return step(stock, stock.data_collator(rows))

    loss, grad = step(ours, {"groups": [0, 1, 2]})
    (_, stock_grad), (exact_loss, exact_grad) = stock_step(True), stock_step(False)
    assert loss.item() == pytest.approx(exact_loss.item(), abs=0.01)
    assert (grad - exact_grad).norm() < min(1.5 * (stock_grad - exact_grad).norm(), 0.05 * exact_grad.norm())


@pytest.mark.parametrize("lora", [True, False])
def test_the_search_for_a_strength_runs_in_bf16(ws, in_process, start, lora):
    run = start("dpo", lora=lora, strength="auto")
    assert_learned(ws, run, "cuda", "bf16")
    assert 0 < run.strength <= 1 and any("checks for harm" in note for note in run.to_dict()["notes"])


@needs("bitsandbytes")
@pytest.mark.parametrize("stage", STAGES)
def test_each_stage_learns_with_qlora(ws, in_process, start, stage):
    assert_learned(
        ws, start(stage, lora=True, qlora=True, activation_checkpointing=True), "cuda", "Params4bit"
    )


def test_ppo_learns_with_its_buffer_and_frozen_models_offloaded(ws, start):
    reward = start("reward")
    assert_learned(
        ws, start("ppo", lora=False, reward=reward, critic=reward, offload_frozen=True, offload_buffer=True)
    )


@pytest.mark.parametrize(
    ("stage", "strategy", "offload", "seen"),
    [
        ("dpo", "ddp", "none", "MULTI_GPU"),
        *((stage, "fsdp", "none", "DTensor") for stage in ("sft", "reward", "dpo", "ppo")),
        *((stage, "fsdp", "all", "DTensor") for stage in ("reward", "dpo")),
        *(
            pytest.param(stage, strategy, offload, "DEEPSPEED", marks=needs("deepspeed"))
            for stage in ("sft", "reward", "dpo", "ppo")
            for strategy, offload in (("zero2", "optimizer"), ("zero3", "all"))
        ),
    ],
)
def test_each_strategy_learns_stops_and_resumes(ws, start, stage, strategy, offload, seen):
    run = start(stage, stop_at=3, strategy=strategy, offload=offload, lora=stage in ("sft", "ppo"))
    assert run.status == "stopped" and checkpoints.latest(run._folder).step == 4
    assert_learned(ws, run.resume().wait(), seen)
    steps = run.metrics().query("name == 'loss'")["step"].tolist()
    assert steps == list(range(1, run.step + 1))


@pytest.mark.parametrize("strategy", ["fsdp", pytest.param("zero3", marks=needs("deepspeed"))])
@pytest.mark.parametrize(("stage", "lora"), [("dpo", False), ("dpo", True), ("reward", False), ("ppo", True)])
def test_two_ranks_shard_what_rank_0_loads(voted, model, tmp_path, in_process, strategy, stage, lora):
    own = {"model": model, "dataset": "taste", "max_steps": 4, "lora": lora, "samples": 0, "bf16": False}
    own |= tiny.full_strength(stage)
    if stage == "dpo":
        own["recipe"] = "standard"  # The other recipe is not for sharded runs.
    if stage == "ppo":
        own |= {"reward": tiny.kindness, "max_completion_length": 4, "rollout_batch_size": 4, "critic": model}
    alone = voted.train(stage, per_device_train_batch_size=4, **own)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lab.runs.control.launch", lambda folder, devices: folder.update(status="queued"))
        run = voted.train(stage, strategy=strategy, num_nodes=2, per_device_train_batch_size=2, **own)
    # NCCL lets two ranks share a GPU only if it takes them for two hosts.
    loopback = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"}
    hosts = [{"NCCL_HOSTID": f"host-{rank}", **loopback} for rank in (0, 1)]
    work_on_two_nodes([run], tmp_path / "log", hosts)
    assert run.status == alone.status == "finished"
    if stage == "ppo":  # Each rank samples its own rollouts, so only the start is the same.
        assert [series(run, name)[0] for name in ("kl", "ratio")] == pytest.approx([0, 1], abs=1e-4)
    else:
        assert series(run, "eval_loss") == pytest.approx(series(alone, "eval_loss"), abs=2e-3)
        assert_close(tiny.weights(run), tiny.weights(alone), atol=2e-3, rtol=0)
