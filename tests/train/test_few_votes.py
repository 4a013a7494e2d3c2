from dataclasses import replace
from importlib.resources import files

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import tiny
from lab.analysis.checks import probes
from lab.config.stages import DPOConfig
from lab.train import recipes, reference
from lab.train.tokenize import TokenGroup

ONLINE = {"reward": "shorter", "rollout_batch_size": 8, "max_completion_length": 6}


def adapter(run):
    weights = load_file(run._folder.adapter / "adapter_model.safetensors")
    return {name.removeprefix("base_model.model."): weight for name, weight in weights.items()}


@pytest.mark.parametrize(
    ("kind", "layers", "modules"),
    [
        ("llama", "model.layers", ["gate_proj", "up_proj", "down_proj"]),
        ("gpt2", "transformer.h", ["c_fc", "c_proj"]),
    ],
)
def test_few_votes_train_only_the_b_matrices_of_the_upper_mlps(train, tmp_path, kind, layers, modules):
    model = tiny.save_model(tmp_path / "model", kind, num_hidden_layers=3)
    runs = [train("dpo", model=model, max_steps=steps) for steps in (1, 3)]
    early, late = map(adapter, runs)
    moved = {name for name in late if not torch.equal(early[name], late[name])}
    assert moved == {f"{layers}.{n}.mlp.{name}.lora_B.weight" for n in (1, 2) for name in modules}
    assert runs[1].config["recipe"] == "few-votes" and len(set(tiny.series(runs[1], "learning_rate"))) == 1


def test_the_a_matrices_stay_frozen_after_the_reference_is_asked(build):
    trainer = build("dpo")
    with reference.frozen_model(trainer):
        pass
    trained = [name for name, weight in trainer.model.named_parameters() if weight.requires_grad]
    assert trained and all(".lora_B." in name for name in trained)


def test_many_votes_full_weights_and_a_mixture_of_experts_get_the_standard_recipe(
    build, tmp_path, monkeypatch
):
    experts = tiny.save_model(tmp_path / "moe", "mixtral", num_local_experts=2)
    trainers = [build("dpo", model=experts), build("dpo", lora=False)]
    monkeypatch.setattr("lab.train.recipes._MOST_PROMPTS", 10)
    for trainer in [*trainers, build("dpo")]:
        assert (trainer.job.config.recipe, trainer.args.adam_beta1) == ("standard", 0.9)


def test_it_needs_lora(train):
    assert "needs lora=true" in train("dpo", recipe="few-votes", lora=False).error


@pytest.mark.parametrize(
    ("stage", "settings"),
    [
        ("dpo", {"recipe": "standard"}),
        ("dpo", {"lora": False, "learning_rate": 3e-4}),
        ("sft", {}),
        ("kto", {}),
        ("pretrain", {"max_length": 48}),
        ("ppo", ONLINE),
        ("grpo", ONLINE),
    ],
)
def test_the_anchor_holds_the_answers_to_general_prompts(train, voted, stage, settings):
    tiny.add_text(voted)
    loose, held = (
        tiny.series(train(stage, anchor=weight, max_steps=12, **settings).wait(), "anchor_kl")
        for weight in (1e-6, 10)
    )
    assert loose[0] == pytest.approx(0, abs=1e-6) and sum(held[-6:]) < sum(loose[-6:]) / 2


def test_a_sharded_run_records_that_it_has_no_steering_and_no_anchor(build, tiny_model):
    job, model = build("dpo").job, AutoModelForCausalLM.from_pretrained(tiny_model)
    assert (job.config.steering, job.config.anchor) == (True, 0.5)
    job.config, job.ranks = DPOConfig(strategy="fsdp"), replace(job.ranks, sharded=True)
    recipes.choose(job, model, [TokenGroup((), ())] * 10)
    ran, unsteered = job.folder.settings(), build("dpo", steering=False, anchor=0)
    assert (ran["steering"], ran["anchor"]) == (False, 0)
    assert ran["learning_rate"] == unsteered.args.learning_rate
    assert "has steering=false and anchor=0" in job.folder.recorded_state().notes[-1]


def test_steering_is_refused_where_it_cannot_be_done(train, tiny_gpt2):
    assert "needs a chat model" in train("dpo", model=tiny_gpt2, steering=True).error
    assert "needs recipe=few-votes" in train("dpo", recipe="standard", steering=True).error


def test_no_anchor_is_a_probe():
    anchors = files("lab.train").joinpath("anchors.txt").read_text(encoding="utf-8").splitlines()
    assert len(anchors) == 48 and not set(anchors) & {probe.prompt for probe in probes.shipped()}
