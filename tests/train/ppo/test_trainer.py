import math
from statistics import fmean

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, GenerationConfig

import lab
import tiny
from lab.load import load_scorer
from lab.types import Answer
from tiny import series

SMALL = {"reward": tiny.kindness, "rollout_batch_size": 8, "max_completion_length": 6, "validation_share": 0}


def vowels(completions):
    return [sum(map(text.count, "aeiou")) / (len(text) + 1) for text in completions]


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_rows_of_unequal_length_start_at_ratio_one_and_no_kl(build, tmp_path, kind, fast):
    source = tiny.save_model(tmp_path / "m", kind)
    trainer = build("ppo", model=source, fast=fast, temperature=0.8, **SMALL)
    trainer.engine.renderer.stop_ids |= set(range(2, 80))
    experience, kl = trainer.make_experience(0)
    prompts, answers = experience.prompt_mask.sum(1), experience.completion_mask.sum(1)
    assert len(set(prompts.tolist())) > 1 and len(set(answers.tolist())) > 1
    assert kl == pytest.approx(0, abs=1e-5)

    plain = AutoModelForCausalLM.from_pretrained(source)
    for row, (start, length) in enumerate(zip(prompts, answers, strict=True)):
        ids = torch.cat([experience.prompt_ids[row, :start], experience.completion_ids[row, :length]])
        alone = torch.distributions.Categorical(logits=plain(ids[None]).logits[0, start - 1 : -1] / 0.8)
        assert_close(experience.log_probs[row, :length], alone.log_prob(ids[start:]), atol=1e-4, rtol=0)

    trainer._minibatch_tokens = answers.sum().item()
    trainer._compute_loss(trainer.model, (experience, []))
    assert trainer._step_metrics["ratio"] == pytest.approx(1, abs=1e-5)


def test_accumulation_gives_the_same_update(train):
    shared = {**SMALL, "max_steps": 4, "lora": False, "optim": "sgd", "learning_rate": 0.1}
    whole = train("ppo", per_device_train_batch_size=8, **shared)
    parts = train("ppo", per_device_train_batch_size=2, gradient_accumulation_steps=4, **shared)
    for name in ("loss", "grad_norm"):
        assert series(parts, name) == pytest.approx(series(whole, name), abs=1e-5)
    assert_close(tiny.weights(parts), tiny.weights(whole), atol=1e-5, rtol=0)


@pytest.mark.parametrize("stage", ["ppo", "grpo"])
def test_a_tiny_model_learns_a_toy_reward(train, tiny_gpt2, stage):
    run = train(
        stage,
        model=tiny_gpt2,
        reward=vowels,
        lora=False,
        learning_rate=1e-2,
        beta=0.001,
        rollouts=640,
        max_completion_length=4,
    )
    before, *_, after = series(run, "eval_reward")
    assert after > before + 0.15


def test_hooks_fire_in_order_and_one_can_stop_the_run(train, tmp_path):
    log = tmp_path / "events"

    class Recorder(lab.PPOCallback):
        def __getattribute__(self, name):
            if not name.startswith("on_"):
                return super().__getattribute__(name)

            def record(*details):
                sizes = [f"[{len(d)}]" if isinstance(d, lab.Experience) else d for d in details]
                shown = [sorted(d)[-1] if isinstance(d, dict) else d for d in sizes]
                with log.open("a") as file:
                    print(name[3:], *shown, file=file)
                if name == "on_make_experience_start":
                    self.stop()

            return record

    run = train("ppo", callbacks=[Recorder()], rollout_batches=2, per_device_train_batch_size=8, **SMALL)
    making = ["make_experience_start", "make_experience_end [8]"] * 2
    batches = ["learn_batch_start", "learn_batch_end value_loss [8]"] * 2
    epochs = [event for n in (0, 1) for event in (f"learn_epoch_start {n}", *batches, f"learn_epoch_end {n}")]
    assert log.read_text().splitlines() == [
        "fit_start",
        "episode_start 0",
        *making,
        *epochs,
        "episode_end 0",
        "fit_end",
    ]
    assert run.status == "finished" and run.step == 4


def test_the_pretraining_mix_holds_down_the_loss_on_its_text(train, ws):
    tiny.add_text(ws)
    shared = {**SMALL, "reward": vowels, "lora": False, "learning_rate": 5e-3, "rollouts": 64}

    def text_loss(run):
        ids = torch.tensor([tiny.tokenizer().encode("Describe tea. It is warm and cold.")])
        return AutoModelForCausalLM.from_pretrained(tiny.whole(run))(ids, labels=ids).loss.item()

    assert text_loss(train("ppo", ptx_coef=1, **shared)) < text_loss(train("ppo", **shared)) - 1


def test_rollouts_ignore_the_models_own_generation_config(build, tmp_path):
    source = tiny.save_model(tmp_path / "m")
    plain, _ = build("ppo", model=source, **SMALL).make_experience(0)
    GenerationConfig(do_sample=True, top_k=1, repetition_penalty=5.0, eos_token_id=1).save_pretrained(source)
    with_top_k, _ = build("ppo", model=source, **SMALL).make_experience(0)
    assert torch.equal(with_top_k.completion_ids, plain.completion_ids)


def test_three_prompts_fill_a_batch_of_eight(train, ws):
    ws.dataset("three", create=True).add_prompts(tiny.PROMPTS[:3], split="train")
    run = train("ppo", dataset="three", **{**SMALL, "rollouts": 16, "reward": vowels})
    assert run.status == "finished" and len(run.rollouts()) == 16 and series(run, "kl")[1] != 0


def test_a_weighted_reward_equals_its_parts_scored_alone(train, ws, tmp_path):
    classifier = f"reward:{tiny.save_encoder(tmp_path / 'c', ['NEGATIVE', 'POSITIVE'])}"
    run = train("ppo", **{**SMALL, "rollouts": 8, "reward": {classifier: 2, vowels: -1}})
    rollouts = run._folder.rollouts.read()
    prompts, answers = [r.prompt for r in rollouts], [Answer(r.text, r.ended) for r in rollouts]
    first, second = (load_scorer(ws.path, scorer).score(prompts, answers) for scorer in (classifier, vowels))
    assert [r.score for r in rollouts] == pytest.approx(
        [2 * a - b for a, b in zip(first, second, strict=True)], abs=1e-4
    )
    assert series(run, "rewards/vowels/mean") == pytest.approx([fmean(second)], abs=1e-5)
    assert series(run, f"rewards/{classifier}/mean") == pytest.approx([fmean(first)], abs=1e-5)
    best = max(rollouts, key=lambda rollout: rollout.score)
    assert len(best.tokens) == len(best.kl) == len(best.advantages) > 0


@pytest.mark.parametrize(
    "reward", [lambda completions: [math.nan] * len(completions), lambda completions: 1 / 0]
)
def test_a_broken_reward_fails_the_run_with_its_sample(train, reward):
    run = train("ppo", **{**SMALL, "reward": reward})
    assert run.status == "failed" and "with the answer" in run.error
    assert any(prompt in run.error for prompt in tiny.PROMPTS)


def test_an_answer_that_never_ends_is_penalised_only_in_a_chat_model(build, tiny_model, tiny_gpt2):
    for source, penalty in ((tiny_model, 1), (tiny_gpt2, 0)):
        trainer = build("ppo", model=source, **SMALL)
        trainer.engine.renderer.stop_ids |= set(range(2, 40))
        experience, _ = trainer.make_experience(0)
        cut_off = torch.tensor([not rollout.ended for rollout in trainer.rollouts])
        assert 0 < cut_off.sum() < 8
        assert_close(experience.rewards.sum(1), experience.scores - penalty * cut_off, atol=1e-5, rtol=0)


def test_a_separate_critic_starts_as_the_reward_model(train, build, ws, tiny_encoder):
    reward = train("reward", max_steps=6, learning_rate=1e-2)
    trainer = build("ppo", critic=reward, **SMALL)
    experience, _ = trainer.make_experience(0)
    prompt = trainer.rollouts[0].prompt
    (alone,) = load_scorer(ws.path, reward.name).score([prompt], [Answer("", ended=False)])
    assert experience.values[0, 0].item() == pytest.approx(alone, abs=1e-4)
    assert trainer.ref_model is None  # With LoRA, the reference is the same weights.
    assert "policy's tokenizer" in train("ppo", critic=tiny_encoder, **SMALL).error


def test_every_episode_reports_its_health_and_adapts_beta(train):
    run = train("ppo", rollouts=24, kl_target=50, **SMALL)
    assert series(run, "kl_coef") == pytest.approx([run.config["beta"] * 0.9**n for n in range(3)])
    once = "reward kl entropy explained_variance time/generate time/learn"
    once += " completions/mean_length completions/ended"
    assert {name: len(series(run, name)) for name in once.split()} == dict.fromkeys(once.split(), 3)
    assert len(series(run, "value_loss")) == len(series(run, "clip_ratio/region_mean")) == 6
