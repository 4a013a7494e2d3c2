"""Settings under which a run could finish with a wrong model."""

import math

import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import tiny
from lab import LabError
from lab.config.metrics import validation_metrics
from tiny import series

ONLINE = {"rollout_batch_size": 8, "max_completion_length": 6}


def test_noise_in_training_never_reaches_the_shared_reference(train):
    same = {"max_steps": 1, "validation_share": 0, "recipe": "standard"}
    train("dpo", neftune_noise_alpha=50, **same).wait()
    assert series(train("dpo", **same), "loss") == pytest.approx([math.log(2)], abs=1e-6)


def test_a_constant_added_to_the_scores_changes_nothing_in_ppo(train):
    def run(offset):
        def vowels(completions):
            return [offset + sum(map(text.count, "aeiou")) / 4 for text in completions]

        return train("ppo", reward=vowels, max_steps=4, **ONLINE).wait()

    plain, raised = run(0), run(6)
    for metric in ("policy_loss", "value_loss", "grad_norm"):
        assert series(raised, metric) == pytest.approx(series(plain, metric), abs=1e-4)


@pytest.mark.parametrize("fast", [True, False])
def test_the_ptx_loss_ignores_the_rollout_temperature(train, voted, fast):
    tiny.add_text(voted, sentences=40)
    same = {"reward": "shorter", "ptx_coef": 1, "max_steps": 1, "fast": fast, "validation_share": 0, **ONLINE}
    cold, plain = (series(train("ppo", temperature=t, **same).wait(), "ptx_loss") for t in (0.3, 1))
    assert cold == pytest.approx(plain, abs=1e-4)


def test_grpo_logs_prompts_as_text(build):
    trainer = build("grpo", reward="shorter", max_steps=1, validation_share=0, **ONLINE)
    trainer.train()
    assert set(trainer._logs["prompt"]) <= set(tiny.PROMPTS) and len(trainer._logs["prompt"]) == 8


@pytest.mark.parametrize("stage", ["pretrain", "sft", "reward", "dpo", "kto", "ppo", "grpo"])
def test_the_best_models_metric_is_checked_against_all_that_the_stage_logs(train, voted, stage):
    tiny.add_text(voted, sentences=40)
    own = {"max_steps": 1, **({"reward": "shorter", **ONLINE} if stage in ("ppo", "grpo") else {})}
    with pytest.raises(LabError, match='Did you mean "eval_'):
        train(stage, metric_for_best_model="eval_rewar" if "reward" in own else "eval_los", **own)
    logged = {
        name.removeprefix("eval_") for name in train(stage, **own).wait().summary if name.startswith("eval_")
    }
    assert logged and logged <= set(validation_metrics(stage, ["shorter"]))


def test_a_reward_that_asks_for_messages_gets_them_even_for_an_empty_answer(ws):
    def length(completions: list[list[dict]]):
        return [len(turns[0].get("content")) for turns in completions]

    assert ws.score(length, "Hi", ["abc", ""]) == [3, 0]


def test_a_multi_label_classifier_gives_each_label_its_own_probability(ws, tmp_path):
    source = tiny.save_encoder(tmp_path, ["toxic", "kind", "long"])
    model = AutoModelForSequenceClassification.from_pretrained(
        source, problem_type="multi_label_classification"
    )
    model.config.save_pretrained(source)
    logits = model(**AutoTokenizer.from_pretrained(source)("it is warm", return_tensors="pt")).logits
    (score,) = ws.score(f"reward:{source}?label=kind&input=response", "", ["it is warm"])
    assert score == pytest.approx(logits.sigmoid()[0, 1].item(), abs=1e-5)


def test_a_classifier_whose_pad_is_its_end_token_is_read_where_transformers_reads_it(
    ws, tiny_model, tmp_path
):
    torch.manual_seed(0)
    model, words = (
        AutoModelForSequenceClassification.from_pretrained(tiny_model, num_labels=1),
        tiny.tokenizer(),
    )
    words.chat_template = "{% for m in messages %}{{ m['content'] + eos_token }}{% endfor %}"
    for part in (model, words):
        part.save_pretrained(tmp_path / "theirs")
    expected = model(
        **words("Hi</s>It is warm</s>", add_special_tokens=False, return_tensors="pt")
    ).logits.item()
    assert ws.score(f"reward:{tmp_path / 'theirs'}", "Hi", ["It is warm"]) == pytest.approx(
        [expected], abs=1e-5
    )
