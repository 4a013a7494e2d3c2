"""The system prompt and the last question are never cut."""

import math

import pytest

import tiny
from lab.config.sampling import Sampling
from lab.inference.engine import Refusal
from lab.load import load_scorer
from lab.models.language import LanguageModel
from lab.types import Answer, user_turn

ONLINE = {"reward": "shorter", "rollout_batch_size": 8, "max_completion_length": 6}
STAGES = {"sft": {}, "reward": {}, "dpo": {}, "kto": {}, "ppo": ONLINE, "grpo": ONLINE}
ROWS = [{"prompt": prompt, "chosen": "It is kind", "rejected": "It is rude"} for prompt in tiny.PROMPTS[:6]]


def test_by_default_there_is_room_for_a_long_system_prompt_and_the_whole_question(build, voted, tmp_path):
    model = tiny.save_model(tmp_path / "model", max_position_embeddings=4096)
    voted.dataset("taste").configure(system=(system := "Be warm." + " tea" * 1500))
    trainer = build("dpo", model=model, recipe="standard")
    rows = [row for group in trainer.groups for row in group.answers]
    assert 1500 < trainer.job.config.max_length < 2048 and not any(row.shortened for row in rows)
    opening, question = trainer.job.tokenizer.decode(rows[0].prompt).split("</s>\nuser\n")
    assert opening == f"<s>system\n{system}" and question.removesuffix("</s>\nassistant\n") in tiny.PROMPTS


@pytest.mark.parametrize("stage", STAGES)
def test_a_row_that_is_longer_than_the_context_is_left_out_and_counted(train, ws, stage):
    long = {"prompt": "Describe" + " tea" * 300, "chosen": "kind", "rejected": "rude"}
    labelled = [
        {"prompt": row["prompt"], "completion": row["chosen"], "label": True} for row in (*ROWS, long)
    ]
    tiny.add_rows(ws, "long", labelled if stage == "kto" else [*ROWS, long])
    run = train(stage, dataset="long", max_steps=1, validation_share=0, samples=7, **STAGES[stage]).wait()
    assert [run.summary[f"rows_{kind}"] for kind in ("used", "shortened", "dropped")] == [6, 0, 1]
    assert any("1 dropped because their system prompt" in note for note in run.to_dict()["notes"])


def test_a_system_prompt_that_fills_the_context_stops_the_run(train, voted):
    voted.dataset("taste").configure(system="tea " * 300)
    assert "leave no room for an answer" in train("dpo").error


def test_a_system_prompt_that_takes_most_of_the_context_leaves_the_checks_shorter_answers(train, voted):
    voted.dataset("taste").configure(system="tea" + " tea" * 150)
    validation = train("dpo", strength="auto", max_steps=1, samples=2).wait()._folder.validation()
    assert len(validation.prompts) == len(validation.after) == voted.dataset("taste").counts.train_prompts


def test_a_model_refuses_a_prompt_that_it_cannot_read_whole_and_answers_the_rest(tiny_model):
    prompts, told = [user_turn("tea " * 300), user_turn("tea")], []
    engine, sampling = LanguageModel.load(tiny_model), Sampling(max_new_tokens=4)
    refused, answered = engine.generate(prompts, sampling, 2, on_answer=lambda *said: told.append(said[:2]))
    assert [type(reply) for reply in (*refused, *answered)] == [Refusal, Refusal, Answer, Answer]
    assert answered == engine.generate(prompts[1:], sampling, 2)[0]
    assert sorted(told) == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_a_reward_model_gives_no_score_where_it_cannot_read_the_question(train, voted):
    run = train("reward", max_steps=1).wait()
    scorer = load_scorer(voted.path, f"reward:{run.name}")
    scores = scorer.score([user_turn("tea " * 300), user_turn("tea")], [Answer("warm")] * 2)
    assert [math.isnan(score) for score in scores] == [True, False]
