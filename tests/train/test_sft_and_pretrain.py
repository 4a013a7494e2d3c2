import json
import subprocess
import sys

import pytest

import tiny
from lab.config.sampling import Sampling
from lab.models.language import LanguageModel
from lab.models.render import Renderer
from lab.train import pretrain, sft
from lab.train.fast_forward import IGNORE_INDEX
from lab.types import Answer, Example, user_turn
from tiny import series

PLAIN_TRANSFORMERS = """
import json, sys
from transformers import AutoModelForCausalLM, AutoTokenizer
model, words = AutoModelForCausalLM.from_pretrained(sys.argv[1]), AutoTokenizer.from_pretrained(sys.argv[1])
turns = [{"role": "user", "content": "Describe tea"}]
inputs = words.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
print(json.dumps(model.generate(**inputs, do_sample=False, max_new_tokens=30)[0].tolist()))
"""


def test_a_base_model_gets_a_template_and_stops_by_itself_in_plain_transformers(train, ws, tmp_path):
    answers = dict(zip(tiny.PROMPTS[:8], (f"It is {word}" for word in tiny.GOOD + tiny.BAD), strict=True))
    tiny.add_rows(ws, "eight", [{"instruction": p, "output": a} for p, a in answers.items()])
    base = tiny.save_model(tmp_path / "base", chat=False)
    settings = {"lora": False, "learning_rate": 1e-2, "max_steps": 80, "per_device_train_batch_size": 8}
    run = train("sft", model=base, dataset="eight", validation_share=0, **settings)

    engine = LanguageModel.load(str(run._folder.model))
    written = engine.generate(
        [user_turn(prompt) for prompt in answers], Sampling(max_new_tokens=30, temperature=0)
    )
    assert written == [[Answer(answer, ended=True)] for answer in answers.values()]
    ids = json.loads(subprocess.check_output([sys.executable, "-c", PLAIN_TRANSFORMERS, run._folder.model]))
    assert tuple(ids) == engine.renderer.render(user_turn("Describe tea"), [Answer("It is warm")], 99)[0].ids


@pytest.mark.parametrize(
    ("mark", "trained"), [({}, "It is warm</s>It is cold</s>"), ({"weight": 0}, "It is cold</s>")]
)
def test_only_assistant_turns_are_trained_and_all_but_those_with_weight_zero(mark, trained):
    words = tiny.tokenizer()
    words.chat_template = (
        "{{ messages | selectattr('weight', 'defined') | list or '' }}" + words.chat_template
    )
    renderer = Renderer(words)
    talk = [
        *user_turn("Describe tea"),
        {"role": "assistant", "content": "It is warm", **mark},
        *user_turn("And rain"),
    ]
    (tokens,) = renderer.render(talk, [answer := Answer("It is cold")], 200)
    (row,) = sft.labelled_rows(Example(talk, answer), tokens, renderer, 200)
    assert words.decode([label for label in row["labels"] if label != IGNORE_INDEX]) == trained
    assert words.decode(row["input_ids"]).count("It is warm") == 1  # The template would repeat a marked turn.


def test_sft_from_votes_imitates_the_winners_alone(train):
    run = train("sft", source="winners", max_steps=1)
    text = (run._folder.data / "train.jsonl").read_text()
    assert any(word in text for word in tiny.GOOD) and not any(word in text for word in tiny.BAD)


def test_the_fast_pass_gives_sft_the_same_losses(train):
    fast, plain = (series(train("sft", max_steps=4, fast=fast), "loss") for fast in (True, False))
    assert fast == pytest.approx(plain, abs=1e-4)


def test_every_stage_takes_one_conversation_as_the_same_ids(build, ws):
    tiny.add_rows(ws, "one", [{"prompt": "Describe tea", "chosen": "It is warm", "rejected": "It is cold"}])
    stages = {stage: build(stage, dataset="one") for stage in ("sft", "dpo", "reward", "kto")}
    ids = stages["sft"].train_dataset[0]["input_ids"]
    for stage in ("dpo", "reward"):
        (group,) = stages[stage].groups
        assert list(group.answers[group.pairs[0].chosen].ids) == ids
    assert [
        row["prompt_ids"] + row["completion_ids"] for row in stages["kto"].train_dataset if row["label"]
    ] == [ids]
    ppo = build("ppo", dataset="one", reward="longer", max_completion_length=8)
    (prompt,), *_ = ppo._tokenize_prompts(["0"])
    assert prompt == list(group.answers[0].prompt)


def test_pretraining_from_scratch_learns_and_can_be_continued(train, ws):
    tiny.add_text(ws)
    small = {"max_length": 32, "per_device_train_batch_size": 4}
    run = train("pretrain", model=None, max_steps=30, samples=1, **small)
    perplexity = series(run, "eval_perplexity")
    assert perplexity[-1] < perplexity[0] / 5 and run.samples()["step"].nunique() > 2
    renderer = LanguageModel.load(str(run._folder.model)).renderer
    assert renderer.tokenizer.decode(renderer.text_ids("茶 é 🍵")[:-1]) == "茶 é 🍵"

    more = train("pretrain", model=run, max_steps=1, **small)
    assert series(more, "eval_perplexity")[0] == pytest.approx(perplexity[-1], rel=1e-3)


def test_packing_predicts_every_token_once():
    renderer = Renderer(tiny.tokenizer(chat=False))
    stream = [token for text in tiny.PROMPTS for token in renderer.text_ids(text)]
    assert [token for block in pretrain.blocks(tiny.PROMPTS, renderer, 16) for token in block[1:]] == stream[
        1:
    ]
