import json
import subprocess
import sys
from statistics import fmean

import pytest
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer

import tiny
from lab import LabError
from lab.data import snapshot
from lab.load import load_scorer
from lab.types import Answer, user_turn
from tiny import series

TALK = [
    *user_turn("Describe tea"),
    {"role": "assistant", "content": "It is warm"},
    *user_turn("What about rain"),
]


@pytest.fixture(params=["causal", "encoder"])
def backbone(request, tiny_model, tiny_encoder):
    return tiny_model if request.param == "causal" else tiny_encoder


def test_it_learns_the_taste_and_scores_any_text_soundly(train, ws, backbone):
    run = train("reward", model=backbone, max_steps=30, learning_rate=3e-3)
    for name in ("loss", "accuracy", "margin", "learning_rate"):
        assert series(run, name) and series(run, f"eval_{name}")
    assert run.summary["eval_accuracy"] == 1 and run.evaluate().to_dict()["accuracy"] > 0.85

    # Only the last answer differs, and the pad token closes every turn.
    kind, rude = ws.score(run, TALK, ["It is kind and lovely", "It is rude and awful"])
    assert kind > rude
    assert ws.score(run, TALK, ["It is kind and lovely", "It is dull and " * 15])[0] == pytest.approx(
        kind, abs=1e-4
    )

    groups = snapshot.read(run._folder, "groups").train
    prompts, answers = zip(*((g.prompt, a) for g in groups for a in g.answers), strict=True)
    assert fmean(load_scorer(ws.path, run.name).score(prompts, answers)) == pytest.approx(0, abs=1e-3)


def test_a_head_trained_with_lora_scores_the_same_in_a_new_process(train, ws):
    run = train("reward", max_steps=6, learning_rate=1e-2)
    command = [sys.executable, "-m", "lab", "score", run.name, "It is kind", "It is rude", "--prompt=tea"]
    output = subprocess.check_output([*command, "--json", f"--workspace={ws.path}"])
    here = ws.score(run, "tea", ["It is kind", "It is rude"])
    assert run.config["lora"] and abs(here[0] - here[1]) > 0.01
    assert json.loads(output)["scores"] == pytest.approx(here, abs=1e-5)


def test_four_ranked_answers_give_six_pairs_that_weigh_as_one_prompt(build, ws):
    rows = [
        {"instruction": "Describe tea", "output": ["a", "b", "c", "d"]},
        {"instruction": "x", "output": ["y", "z"]},
    ]
    tiny.add_rows(ws, "ranked", rows, map={"ranked": "output"})
    groups = sorted(build("reward", dataset="ranked", validation_share=0).groups, key=lambda g: len(g.pairs))
    assert [(len(group.answers), len(group.pairs)) for group in groups] == [(2, 1), (4, 6)]
    assert [sum(pair.weight for pair in group.pairs) for group in groups] == pytest.approx([1, 1])


def test_each_loss_starts_at_its_worked_value(train, tmp_path):
    (tmp_path / "own.py").write_text(
        "def square(chosen, rejected):\n    return (3 - chosen + rejected) ** 2\n"
    )
    losses = {
        "logsigmoid": 0.69315,
        "margin": 1.31326,  # -log sigmoid(0 - 1)
        f"python:{tmp_path}/own.py:square": 9,
        (lambda chosen, rejected: (2 - chosen + rejected).relu()): 2,
    }
    for loss, first in losses.items():
        assert series(train("reward", loss=loss, max_steps=1), "loss") == pytest.approx([first], abs=1e-4)


def test_a_loss_with_no_gradient_fails_the_run(train):
    run = train("reward", loss=lambda chosen, rejected: 1.0, max_steps=1)
    assert run.status == "failed" and "must return a tensor" in run.error


def test_a_classifier_gives_the_probability_of_the_label_asked_for(ws, tmp_path):
    source = tiny.save_encoder(tmp_path / "c", ["NEGATIVE", "POSITIVE"])

    def score(options, prompt="Describe tea"):
        return load_scorer(ws.path, f"reward:{source}{options}").score([user_turn(prompt)], [Answer("warm")])[
            0
        ]

    assert score("") == score("?label=positive") == pytest.approx(1 - score("?label=NEGATIVE"))
    assert score("?input=response") == score("?input=response", "rain") != score("")
    with pytest.raises(LabError, match='Did you mean "POSITIVE"'):
        score("?label=POSITVE")


def test_a_model_with_no_head_is_not_a_scorer(ws, tiny_model):
    with pytest.raises(LabError, match="no scoring head"):
        ws.score(f"reward:{tiny_model}", "tea", ["warm"])


def test_a_reward_model_from_elsewhere_keeps_its_head(build, tiny_model, tmp_path):
    theirs = AutoModelForSequenceClassification.from_pretrained(tiny_model, num_labels=1)
    theirs.save_pretrained(tmp_path / "theirs")
    tiny.tokenizer().save_pretrained(tmp_path / "theirs")
    assert build("reward", model=tmp_path / "theirs", lora=False).model.score.weight.equal(
        theirs.score.weight
    )


def test_an_encoder_with_a_new_pooler_is_published_as_it_was_trained(train, voted, tiny_encoder, tmp_path):
    words = AutoTokenizer.from_pretrained(tiny_encoder)
    shape = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 1, "intermediate_size": 64}
    config = AutoConfig.for_model("deberta-v2", vocab_size=len(words), pooler_hidden_size=32, **shape)
    for part in (AutoModel.from_config(config), words):
        part.save_pretrained(tmp_path / "deberta")
    run = train("reward", model=tmp_path / "deberta", lora=True, max_steps=2)
    saved = load_file(run._folder.adapter / "adapter_model.safetensors")
    assert tiny.weights(run)["pooler.dense.weight"].equal(saved["base_model.model.pooler.dense.weight"])
