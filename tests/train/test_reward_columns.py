"""A prompt's extra columns on their way to a reward, and rewards that give some answers no score."""

import math
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close
from transformers import TrainerCallback

import tiny
from lab import LabError
from lab.analysis.curves.follower import follow
from lab.config.stages import DPOConfig, GRPOConfig
from lab.data import snapshot
from lab.data.importing import add_items
from lab.store.intake import Entry
from lab.types import user_turn
from tiny import series

FILE = f"python:{Path(__file__).with_name('rewards.py')}"
SMALL = {"rollout_batch_size": 8, "max_completion_length": 4}
STAGES = ["ppo", "grpo"]


def on_tea_alone(completions, thing):
    return [len(text) if own == "tea" else None for text, own in zip(completions, thing, strict=True)]


def on_even_lengths(completions):
    return [None if len(text) % 2 else len(text) for text in completions]


def never(completions):
    return [None] * len(completions)


class StopOnce(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == 1:
            (Path(args.output_dir).parent / "stop").touch()


def set_column(ws, name, value, prompts=tiny.PROMPTS):
    add_items(ws._db, "taste", [Entry(user_turn(prompt), columns={name: value}) for prompt in prompts])


@pytest.fixture(autouse=True)
def things(voted):
    tiny.add_columns(voted)


@pytest.mark.parametrize("stage", STAGES)
def test_frozen_columns_reach_rollouts_validation_and_the_strength_search_after_a_resume(train, voted, stage):
    run = train(stage, reward=tiny.on_topic, max_steps=4, strength="auto", callbacks=[StopOnce()], **SMALL)
    assert run.status == "stopped" and run.step < 4
    set_column(voted, "thing", "changed")
    assert run.resume().status == "finished", run.error
    assert len(series(run, "eval_reward")) > 1
    assert all(0 <= trial.gain <= 1 for trial in run._folder.strength_trials().trials)


def test_columns_count_in_the_hash_of_a_stage_that_reads_them(voted):
    def hashes():
        configs = DPOConfig(), GRPOConfig(reward="shorter")
        return [snapshot.take(voted._db, "taste", config)[1].hash for config in configs]

    before = hashes()
    set_column(voted, "thing", "changed")
    assert [old == new for old, new in zip(before, hashes(), strict=True)] == [True, False]


@pytest.mark.parametrize(
    ("reward", "words"),
    [
        (f"{FILE}:correct", 'needs the column "answer", and the prompts have only these: nested, thing'),
        (lambda completions, things: [], 'needs the column "things"'),
        ("reference", "reference:COLUMN"),
        ("llm:{model}?reference=key", 'needs the column "key"'),
        ("reference:nested.b", "finds no right answer"),
        ("reference:nested", "must hold text, a number or a list"),
        (f"python:{tiny.__file__}:sentence", "must be written as"),
    ],
)
def test_a_reward_that_cannot_work_is_refused_before_the_run_is_queued(
    train, voted, tiny_model, reward, words
):
    set_column(voted, "nested", {"a": 1})
    with pytest.raises(LabError, match=words):
        train("grpo", reward=reward if callable(reward) else reward.replace("{model}", tiny_model))
    assert not voted.runs()


def test_a_clashing_name_and_a_column_with_gaps_are_warned_of(build, voted):
    set_column(voted, "completions", "theirs")
    set_column(voted, "answer", "1", tiny.PROMPTS[:30])
    prompts = voted.dataset("taste").prompts().query("split == 'train'")["prompt"]
    gaps = f"{len(set(prompts) - set(tiny.PROMPTS[:30]))} of {len(prompts)} prompts have"
    warnings = build("grpo", reward=[f"{FILE}:correct", "reference", "shorter"]).job.spec.data.warnings
    assert warnings[0].startswith('The scorer "correct" does not get the column "completions"')
    assert warnings[1:3] == [
        f'{gaps} nothing in the column "answer". The scorer "correct" gets None for those.',
        f'{gaps} no right answer. The scorer "reference" gives those no score.',
    ]


@pytest.mark.parametrize("stage", STAGES)
def test_a_part_that_gives_none_adds_nothing_and_is_left_out_of_its_mean(train, stage):
    run = train(stage, reward={on_even_lengths: 2, on_tea_alone: 3}, rollouts=32, **SMALL)
    assert run.status == "finished", run.error
    rollouts = run.rollouts()
    lengths, even = rollouts["text"].str.len(), rollouts["text"].str.len() % 2 == 0
    weights = 2 * even + 3 * rollouts["prompt"].str.endswith("tea")
    assert (weights == 0).any() and even.any()
    expected = (weights * lengths).where(weights > 0)
    assert rollouts["score"].tolist() == pytest.approx(expected.tolist(), nan_ok=True)
    for metric, values in {
        "reward": expected,
        "rewards/on_even_lengths/mean": lengths.where(even),
        "completions/unscored": weights == 0,
    }.items():
        assert series(run, metric) == pytest.approx(values.groupby(rollouts["step"]).mean().dropna().tolist())
    shown = follow(run._folder).rollouts.read().by_step.values()
    assert all(kept and not any(math.isnan(rollout.score) for rollout in kept) for kept in shown)


def test_two_functions_of_one_name_are_told_apart(build):
    trainer = build("grpo", reward=[lambda completions: [], lambda completions: []])
    assert trainer.reward_func_names == trainer.job.spec.rewards == ["lambda", "lambda-2"]


def test_ppo_learns_nothing_from_a_rollout_with_no_score(build):
    trainer = build("ppo", reward=on_even_lengths, **SMALL | {"rollout_batch_size": 16})
    experience, _ = trainer.make_experience(0)
    unscored, mask = experience.scores.isnan(), experience.completion_mask.bool()
    assert 1 < unscored.sum() < 15 and not experience.advantages[unscored].any()
    scored = experience.advantages[mask & ~unscored[:, None]]
    assert_close(torch.stack([scored.mean(), scored.std(correction=0)]), torch.tensor([0.0, 1.0]))
    trainer._minibatch_tokens = 1
    experience.returns[unscored] = 5
    losses = [trainer._compute_loss(trainer.model, (experience[row], [])) for row in range(16)]
    assert [loss == 0 for loss in losses] == unscored.tolist()


@pytest.mark.parametrize("stage", STAGES)
def test_a_reward_that_is_always_none_changes_no_weight_and_is_diagnosed(train, tiny_model, stage):
    run = train(stage, reward=never, max_steps=4, strength="auto", early_stopping_patience=1, **SMALL)
    assert run.status == "finished", run.error
    assert_close(tiny.weights(run), load_file(f"{tiny_model}/model.safetensors"))
    assert [found.evidence[:25] for found in run.diagnoses()] == ["No answer has had a score"]
    assert {trial.gain for trial in run._folder.strength_trials().trials} == {None}


def test_the_command_says_that_a_reward_never_varied(cli, voted, tiny_model, in_process):
    settings = f"reward={FILE}:correct_if_given max_steps=3 max_completion_length=4 samples=0 strength=1"
    words = ["--dataset", "taste", "--model", tiny_model, "--workspace", voted.path, *settings.split()]
    code, out, _ = cli("train", "grpo", *words)
    assert code == 0 and "A reward never varies. Every answer so far has had a reward of 0." in out


def test_votes_by_the_reference_scorer_train_like_any_others(train, voted):
    def reference(completions):
        return tiny.kindness([], completions)

    voted.dataset("taste").judge(reference)
    run = train("dpo", exclude_raters="kindness", max_steps=1, recipe="standard", strength="auto")
    assert run._folder.strength_trials().gain_title == "Probability of held-out votes", run.error


def test_the_recipe_trains_on_shipped_sums_whose_answers_are_right(ws, tiny_model, in_process):
    (run,) = ws.pipeline("right-answers", model=tiny_model, max_steps=1, samples=0, max_completion_length=2)
    assert run.status == "finished" and "eval_rewards/reference/mean" in run.summary
    data = snapshot.read(run._folder, "prompts")
    asked = [tuple(sorted(map(int, prompt[0]["content"][8:-1].split("+")))) for prompt in data.train]
    assert [int(own["answer"]) for own in data.columns_of(data.train)] == list(map(sum, asked))
    assert len(set(asked)) == len(asked)
    frozen = (run._folder.data / "columns.jsonl").read_text().splitlines()
    assert len(frozen) == ws.dataset("sums").counts.train_prompts
