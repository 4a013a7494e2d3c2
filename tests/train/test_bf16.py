"""Every stage in bf16. A CPU runs the same code as a GPU, but for its attention. For both: pytest -m gpu"""

import math
import re
import shutil
from pathlib import Path

import pytest
import torch
import trl
from accelerate.state import AcceleratorState
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, TrainerCallback

import tiny
from lab.config.sampling import Sampling
from lab.inference.references import local
from lab.load import load_engine
from lab.models import loading
from lab.models.language import LanguageModel
from lab.models.render import Renderer
from lab.train import reference
from lab.types import Answer, user_turn
from tiny import series
from train.test_matches_stock import PLAIN, fell_back, first_pairs, stock_options, trained

STAGES = ["pretrain", "sft", "reward", "dpo", "kto", "ppo", "grpo"]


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


@pytest.fixture(
    params=[pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def device(request, monkeypatch):
    monkeypatch.setenv("LAB_PRECISION", "bfloat16")
    return request.param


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
        assert engine.model.device == loading.best_device()
        assert engine.generate([user_turn("tea")], Sampling(max_new_tokens=4))


@pytest.mark.parametrize("lora", [True, False])
@pytest.mark.parametrize("stage", STAGES)
def test_each_stage_learns_in_bf16(ws, in_process, start, device, stage, lora):
    run = start(stage, lora=lora, activation_checkpointing=not lora)
    assert_learned(ws, run, device, "bf16")
    assert device == "cpu" or max(series(run, "system/gpu_gb")) > 0
    assert not any("fast forward pass is off" in note for note in run.to_dict()["notes"])


@pytest.mark.parametrize("lora", [True, False])
@pytest.mark.parametrize("kind", ["qwen2", "qwen3"])
def test_dpo_in_bf16_is_as_close_to_float32_as_stock_trl_is(build, tmp_path, device, kind, lora):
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
        with torch.autocast(device, torch.bfloat16, enabled=trainer.args.bf16):
            loss = trainer.training_step(trainer.model, batch)
        return loss, torch.cat([weight.grad.flatten() for weight in trained(trainer.model).values()])

    def stock_step(bf16):
        AcceleratorState._reset_state(True)
        args = trl.DPOConfig(str(tmp_path / "out"), **PLAIN | {"bf16": bf16, "use_cpu": device == "cpu"})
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
def test_the_search_for_a_strength_runs_in_bf16(ws, in_process, start, device, lora):
    run = start("dpo", lora=lora, strength="auto")
    assert_learned(ws, run, device, "bf16")
    assert 0 < run.strength <= 1 and any(note.startswith("Kept ") for note in run.to_dict()["notes"])


def test_a_round_runs_in_bf16(ws, in_process, model, device):
    data = ws.dataset("d", create=True)
    data.add_prompts(tiny.PROMPTS[:40], split="train")
    asked = data.round(
        model=model, scorer=tiny.kindness, votes=16, candidates=4, max_new_tokens=6, max_steps=2
    )
    assert asked.run.status == "finished" and asked.run.config["bf16"]


@pytest.fixture(scope="module")
def model_in_bf16(model, tmp_path_factory):
    """As models on the hub are stored. Rounding then takes a small change back to the very same weights."""
    folder = shutil.copytree(model, tmp_path_factory.mktemp("narrow") / "model")
    AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16).save_pretrained(folder)
    return str(folder)


def log_probs(engine):
    answers = [Answer(f"It is {word} and {other}") for word in tiny.GOOD for other in tiny.BAD]
    return torch.tensor([engine.log_probs(user_turn(text), answers) for text in tiny.PROMPTS[:16]]).flatten()


def plain(folder, dtype):
    weights = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).float()
    return LanguageModel(weights, Renderer(tiny.tokenizer()))


@pytest.mark.parametrize("lora", [True, False])
def test_the_verdicts_model_is_the_saved_one_though_bf16_weights_would_lose_its_change(
    voted, in_process, model_in_bf16, device, tmp_path, lora
):
    rate = 1e-4 if lora else 1e-5
    settings = {"max_steps": 4, "learning_rate": rate, "lora": lora, "strength": 1, "samples": 0}
    run = voted.train("sft", model=model_in_bf16, dataset="taste", name="r", **settings).wait()
    start = log_probs(plain(model_in_bf16, torch.float32))
    for strength in (1, 0.25):
        folder = run.save(tmp_path / f"{strength}", strength=strength)
        saved, rounded = (log_probs(plain(folder, dtype)) for dtype in (torch.float32, torch.bfloat16))
        judged, unchanged = (log_probs(load_engine(local(voted.path, f"r@{s}"))) for s in (strength, 0))
        assert_close(judged, saved, rtol=2**-8, atol=0)
        change = saved - start
        assert (judged - unchanged) @ change / (change @ change) == pytest.approx(1, abs=0.1)
    assert (rounded - start) @ change / (change @ change) < 0.5
    card = (run.save(tmp_path / "rounded", strength=0.25, dtype="bfloat16") / "README.md").read_text()
    assert int(re.search(r"the weights keep (\d+)% of the change", card)[1]) < 50


def test_a_run_that_starts_from_an_adapter_has_that_model_as_its_reference(
    voted, build, train, model_in_bf16, device
):
    first = train("sft", model=model_in_bf16, max_steps=4, learning_rate=3e-3)
    trainer = build("dpo", model=first.name, recipe="standard")
    assert trainer.args.bf16 and not fell_back(trainer)
    for weight in trained(trainer.model).values():
        weight.data += 0.02 * torch.randn_like(weight)
    with reference.frozen_model(trainer), trainer.generating() as engine:
        found = log_probs(LanguageModel(trainer.model.get_base_model(), engine.renderer))
    assert_close(found, log_probs(plain(tiny.whole(first), torch.float32)), rtol=2**-8, atol=0)
    assert (found - log_probs(plain(model_in_bf16, torch.float32))).abs().mean() > 1
