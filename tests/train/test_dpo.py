import math

import pytest
import torch
from transformers import TrainerCallback

import tiny
from lab import LabError
from lab.train.dpo import DPOTrainer
from tiny import series


@pytest.mark.parametrize("lora", [True, False])
def test_the_held_out_margin_rises_and_the_reference_stays(train, lora):
    run = train("dpo", lora=lora, max_steps=16, learning_rate=3e-3, fast=lora)
    margins = series(run, "eval_rewards/margins")
    assert run.status == "finished" and margins[-1] > margins[0] > 0
    assert run.summary["eval_rewards/accuracies"] == 1
    # A reward is beta times the log-probability's gain on the reference, so this is the reference's.
    pairs = zip(series(run, "eval_logps/chosen"), series(run, "eval_rewards/chosen"), strict=True)
    reference = [logp - reward / 0.1 for logp, reward in pairs]
    assert reference == pytest.approx([reference[0]] * 4, abs=1e-3)


@pytest.mark.parametrize("beta", [0, -0.1])
def test_a_beta_that_cannot_learn_is_refused(train, voted, beta):
    with pytest.raises(LabError, match="beta"):
        train("dpo", beta=beta)
    assert not voted.runs()


@pytest.mark.parametrize("lora", [True, False])
def test_after_a_lora_sft_run_the_reference_is_the_sft_model(train, tiny_model, lora):
    sft = train("sft", max_steps=12, learning_rate=1e-2)
    assert series(sft, "eval_loss")[-1] < series(sft, "eval_loss")[0] - 0.3
    assert series(
        train("dpo", model=sft, lora=lora, recipe="standard", max_steps=1), "loss"
    ) == pytest.approx([math.log(2)], abs=1e-5)
    ppo = train("ppo", model=sft, lora=lora, max_steps=1, reward=tiny.kindness, max_completion_length=4)
    assert series(ppo, "kl") == pytest.approx([0], abs=1e-5)


def test_nan_fails_the_run_at_its_step_with_no_model(train):
    class Poison(TrainerCallback):
        def on_step_begin(self, args, state, control, model, **kwargs):
            if state.global_step == 2:
                next(w for w in model.parameters() if w.requires_grad).data.fill_(math.nan)

    run = train("dpo", max_steps=6, callbacks=[Poison()])
    assert run.status == "failed" and "NaN at step 3" in run.error
    assert math.isnan(series(run, "loss")[-1]) and not run._folder.model.exists()


def test_pairs_made_equal_by_truncation_are_counted_and_left_out(train, ws):
    long = "It is warm and " * 30
    same = [{"prompt": p, "chosen": long + "kind", "rejected": long + "rude"} for p in tiny.PROMPTS[:3]]
    tiny.add_rows(ws, "long", same)
    refused = train("dpo", dataset="long", max_length=32, validation_share=0)
    assert (
        refused.status == "failed" and "No pairs are left: 3 dropped" in refused.error and refused.step == 0
    )

    rows = [
        {"prompt": "tea", "chosen": "kind " * 50, "rejected": "rude"},
        {"prompt": "a", "chosen": "b", "rejected": "c"},
    ]
    tiny.add_rows(ws, "long", rows)
    run = train("dpo", dataset="long", max_length=32, validation_share=0, max_steps=1)
    assert [run.summary[f"rows_{kind}"] for kind in ("used", "shortened", "dropped")] == [2, 1, 3]


def test_reference_log_probabilities_are_cached_across_epochs_and_runs(train, tmp_path, monkeypatch):
    computed, compute = [], DPOTrainer._reference
    monkeypatch.setattr(
        DPOTrainer, "_reference", lambda self, rows: computed.extend(rows) or compute(self, rows)
    )
    first = train("dpo", num_train_epochs=2)
    once = len(computed)
    assert once == len(set(computed)) > 0
    assert series(train("dpo", num_train_epochs=2), "loss") == pytest.approx(series(first, "loss"), abs=1e-6)
    assert len(computed) == once
    source = tiny.save_model(tmp_path / "other", initializer_range=0.2)
    other = train("dpo", model=source, recipe="standard", max_steps=1)
    assert len(computed) > once and series(other, "loss") == pytest.approx([math.log(2)], abs=1e-5)


def test_the_published_model_is_the_one_that_was_trained(train, tmp_path):
    from transformers import AutoModelForCausalLM

    class Remember(TrainerCallback):
        def on_train_end(self, args, state, control, model, **kwargs):
            torch.save(model.eval()(input_ids=torch.tensor([[5, 6, 7]])).logits.detach(), tmp_path / "logits")

    run = train("dpo", max_steps=4, learning_rate=1e-2, callbacks=[Remember()])
    logits = AutoModelForCausalLM.from_pretrained(tiny.whole(run))(torch.tensor([[5, 6, 7]])).logits
    torch.testing.assert_close(logits, torch.load(tmp_path / "logits"), atol=1e-4, rtol=1e-4)


def test_samples_answer_the_same_held_out_prompts_from_step_zero(train):
    run = train("dpo", max_steps=4, eval_steps=2, samples=2)
    samples = run.samples()
    assert samples["step"].tolist() == [0, 0, 2, 2, 4, 4] and samples["prompt"].nunique() == 2
    assert not any(
        prompt + '"' in (run._folder.data / "train.jsonl").read_text() for prompt in samples["prompt"]
    )


def test_kto_learns_from_unpaired_examples(train):
    run = train("kto", max_steps=16, learning_rate=3e-3)
    assert run.summary["eval_rewards/margins"] > series(run, "eval_rewards/margins")[0] > 0
    assert series(run, "eval_loss")[-1] < series(run, "eval_loss")[0] < 0.5


def test_all_weights_of_a_bare_adapter_cannot_be_trained(train):
    adapter = train("sft", max_steps=1)._folder.adapter
    assert "only an adapter" in train("dpo", model=adapter, lora=False).error
