"""A LoRA run keeps its adapter, which is put on its starting model whenever it is loaded."""

import gc
import shutil
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

import lab
import tiny
from lab import LabError
from lab.inference.references import local
from lab.load import load_engine, load_scorer
from lab.models.language import LanguageModel, conditions
from lab.types import Answer, user_turn
from lab.workflows import submit

QUICK = {"max_steps": 2, "learning_rate": 0.01}
IDS = torch.tensor([[5, 6, 7, 8]])


def logits(ws, name):
    return load_engine(local(ws.path, name)).model(IDS).logits


def test_no_strength_or_later_run_leaves_whole_weights_in_the_workspace(voted, train, tmp_path):
    train("sft", name="first", **QUICK)
    run = train("dpo", name="second", model="first@0.5", **QUICK)
    saved = AutoModelForCausalLM.from_pretrained(run.save(tmp_path / "saved", strength=0.3))
    assert_close(logits(voted, "second@0.3"), saved(IDS).logits)
    assert_close(logits(voted, "second@0"), logits(voted, "first@0.5"))
    assert not list(voted.path.rglob("model*.safetensors"))


def test_a_run_on_a_run_works_in_a_copy_of_the_workspace(voted, train, tmp_path):
    first = train("sft", name="first", **QUICK)
    train("sft", name="second", model=first._folder.model, **QUICK)
    with pytest.raises(LabError, match="is needed by second"):
        first.delete()
    expected, moved = logits(voted, "second"), shutil.copytree(voted.path, tmp_path / "moved")
    shutil.rmtree(voted.path / "runs")
    assert_close(logits(lab.Workspace(moved), "second"), expected)


def test_all_weights_can_be_trained_from_a_lora_run(voted, train):
    train("sft", name="first", **QUICK)
    run = train("dpo", name="second", model="first", lora=False, **QUICK)
    assert tiny.series(run, "rewards/margins")[0] == pytest.approx(0, abs=1e-4)
    assert_close(logits(voted, "second@0"), logits(voted, "first"))


def test_a_run_whose_base_has_gone_or_changed_says_so_and_works_once_it_is_back(voted, train, tmp_path):
    train("sft", name="r", model=tiny.save_model(base := tmp_path / "base"), **QUICK)
    expected = logits(voted, "r")
    base.rename(tmp_path / "away")
    with pytest.raises(LabError, match="base is gone"):
        voted.dataset("taste").generate("r")
    tiny.save_model(base, initializer_range=0.2)
    with pytest.raises(LabError, match="now holds other weights"):
        voted.run("r").save(tmp_path / "saved")
    tiny.save_model(base)
    assert_close(logits(voted, "r"), expected)


def test_merging_is_refused_on_a_disk_with_no_room(train, tmp_path, monkeypatch):
    run = train("sft", **QUICK)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(LabError, match="GB of disk space"):
        run.save(tmp_path / "out" / "saved")
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("settings", "precision"),
    [
        ({}, "bfloat16"),
        ({"use_dora": True}, ""),
        ({"use_rslora": True}, ""),
        ({"target_modules": ["lm_head"]}, ""),
    ],
)
def test_an_adapter_from_elsewhere_gives_what_peft_gives(
    tiny_model, tmp_path, monkeypatch, settings, precision
):
    config = LoraConfig(init_lora_weights=False, lora_alpha=4, **settings)
    theirs = get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model), config)
    theirs.save_pretrained(tmp_path, save_embedding_layers=False)
    assert_close(LanguageModel.load(str(tmp_path)).model(IDS).logits, theirs(IDS).logits)
    monkeypatch.setenv("LAB_PRECISION", "bfloat16")
    assert conditions(str(tmp_path))["precision"] == precision


def test_weights_that_were_trained_whole_are_never_rounded(voted, train, tmp_path, monkeypatch):
    saved = train("sft", name="whole", lora=False, **QUICK).save(tmp_path / "saved")
    monkeypatch.setenv("LAB_PRECISION", "bfloat16")
    assert not train("sft", name="on-top", model="whole", **QUICK).config["bf16"]
    assert {logits(voted, name).dtype for name in ("whole", "whole@0.5", "on-top", str(saved))} == {
        torch.float32
    }
    assert conditions(str(saved))["precision"] == ""


def test_a_scorer_in_bf16_gives_scores_in_float32(voted, train, tiny_encoder, tiny_model, monkeypatch):
    answers = [Answer(f"It is {word}") for word in tiny.GOOD + tiny.BAD]
    for name, model in {"encoder": tiny_encoder, "causal": tiny_model}.items():
        train("reward", name=name, model=model, lora=True, **QUICK)
        exact = load_scorer(voted.path, name).score([user_turn("Describe tea")] * len(answers), answers)
        with monkeypatch.context() as patch:
            patch.setenv("LAB_PRECISION", "bfloat16")
            scorer = load_scorer(voted.path, name)
        assert scorer.model.base_model.dtype == torch.bfloat16
        scores = scorer.score([user_turn("Describe tea")] * len(answers), answers)
        assert scores == pytest.approx(exact, abs=0.02) and len(set(scores)) == len(set(exact))


def test_a_round_holds_no_model_when_it_starts_to_train(ws, in_process, tiny_model, monkeypatch):
    def models():
        gc.collect()
        return sum(type(one).__name__.startswith("LlamaFor") for one in gc.get_objects())

    def counting(*args):
        held.append(models())
        return submitted(*args)

    data, held, submitted = ws.dataset("d", create=True), [models()], submit.submit
    data.add_prompts(tiny.PROMPTS[:40], split="train")
    data.configure(guidelines="Be kind")
    monkeypatch.setattr(submit, "submit", counting)
    judge = tiny.save_model(ws.path.parent / "judge", max_position_embeddings=2048)
    quick = {"candidates": 4, "max_new_tokens": 4, "max_steps": 1, "strength": 1}
    data.round(model=tiny_model, scorer=f"llm:{judge}", votes=16, **quick)
    assert held[1] <= held[0]


def test_a_reward_model_that_is_saved_in_16_bits_says_how_much_of_its_change_it_keeps(
    train, tiny_encoder, tmp_path
):
    run = train("reward", model=tiny_encoder, lora=True, **QUICK)
    card = (run.save(tmp_path / "saved", dtype="float16") / "README.md").read_text()
    assert "In float16, the weights keep 100% of the change" in card
