"""What `lab save` writes is used as its card says, in a process that never imports the lab."""

import json
import re
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM

import tiny
from lab.errors import LabError
from lab.load import load_scorer
from lab.models.export import folder as export
from lab.models.language import LanguageModel
from lab.types import Answer, user_turn

pytestmark = pytest.mark.usefixtures("in_process")
FOLLOW_CARDS = """
import contextlib, io, json, os, sys

found = []
for folder, example in json.load(sys.stdin):
    os.chdir(folder)
    names = {}
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(example, names)
    logits = names["model"](**names["inputs"]).logits.flatten().tolist()
    ids = names["inputs"]["input_ids"][0].tolist()
    found.append({"ids": ids, "logits": logits, "printed": printed.getvalue()})
assert "lab" not in sys.modules
print(json.dumps(found))
"""


def train(ws, stage, model, name, **settings):
    quick = {"max_steps": 2, "samples": 0, "learning_rate": 0.01}
    return ws.train(stage, model=model, dataset="taste", name=name, **quick, **settings)


def card_of(folder):
    return (folder / "README.md").read_text()


def follow_cards(folders):
    examples = [(str(f), re.search(r"```python\n(.*?)```", card_of(f), re.DOTALL)[1]) for f in folders]
    done = subprocess.run(
        [sys.executable, "-c", FOLLOW_CARDS], input=json.dumps(examples), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_each_kind_of_model_works_as_its_card_says_in_a_new_process(
    voted, tiny_model, tiny_gpt2, tiny_encoder, tmp_path
):
    tuned = train(voted, "sft", tiny_gpt2, "tuned")
    aligned = train(voted, "dpo", "tuned", "aligned")
    backbones = {"chat": tiny_model, "text": tiny_gpt2, "pair": tiny_encoder}
    folders = [
        aligned.save(tmp_path / "merged"),
        aligned.save(tmp_path / "adapter", adapter=True),
        tuned.save(tmp_path / "adapter-with-template", adapter=True),
        *(train(voted, "reward", model, name).save(tmp_path / name) for name, model in backbones.items()),
    ]
    found = follow_cards(folders)

    prompt = user_turn("Describe rain.")
    for run, theirs in zip([aligned, aligned, tuned], found[:3], strict=True):
        ours = LanguageModel.load(str(run._folder.model))
        assert theirs["ids"] == list(ours.renderer.prompt_ids(prompt))
        logits = ours.model(torch.tensor([theirs["ids"]])).logits.flatten().tolist()
        assert theirs["logits"] == pytest.approx(logits, abs=1e-4)
    assert found[0]["logits"] != pytest.approx(found[2]["logits"], abs=1e-2)
    for name, theirs in zip(backbones, found[3:], strict=True):
        (score,) = load_scorer(voted._db.root, name).score([prompt], [Answer("It is wet.")])
        assert float(theirs["printed"]) == pytest.approx(score, abs=1e-4)


def test_the_card_holds_the_lineage_and_every_verdict_from_the_models_side(voted, tiny_model, tmp_path):
    train(voted, "sft", tiny_model, "tuned")
    run = train(voted, "dpo", "tuned", "aligned", seed=7)
    against = voted.compare("tuned", "aligned", dataset="taste", scorer="longer", max_new_tokens=4)
    voted.compare("aligned", tiny_model, dataset="taste", scorer="shorter", max_new_tokens=4)
    voted.compare("tuned", tiny_model, dataset="taste", scorer="plain", max_new_tokens=4)
    folder = run.save(tmp_path / "saved")

    card = card_of(folder)
    assert sorted(re.findall(r"Judged by (\w+), aligned ", card)) == ["longer", "shorter"]
    assert f"it wins {1 - against.win_rate:.0%}" in card and "plain" not in card
    assert re.search(r"\| aligned \| dpo \| tuned \| taste: .* by the scorer kindness \| 7 \|", card)
    assert str(tmp_path.parent) not in card
    first, last = json.loads((folder / "lineage.json").read_text())["runs"]
    assert (first["name"], last["config"]["seed"]) == ("tuned", 7)
    assert last["data_hash"] == run._folder.spec().data.hash and "trl" in last["versions"]

    copy = voted.compare(folder, "tuned", dataset="taste", scorer=tiny.kindness, max_new_tokens=4)
    assert "also cast votes that aligned was trained on" in " ".join(copy.to_dict()["notes"])


def test_a_copy_whose_outputs_differ_is_not_kept(voted, tiny_model, tmp_path, monkeypatch):
    run, copy_model = train(voted, "dpo", tiny_model, "aligned"), export.copy_model
    write_tokenizer = export.write_tokenizer

    def lose_the_training(model, target, *options):
        copy_model(model, target, *options)
        AutoModelForCausalLM.from_pretrained(tiny_model).save_pretrained(target)

    def change_the_template(tokenizer, target, template):
        write_tokenizer(tokenizer, target, f"Hello {template}")

    for step, fault, dtype, message in [
        ("copy_model", lose_the_training, None, "outputs differ"),
        ("copy_model", lose_the_training, "bfloat16", "outputs differ"),
        ("write_tokenizer", change_the_template, None, "other tokens"),
    ]:
        with monkeypatch.context() as patch, pytest.raises(LabError, match=message):
            patch.setattr(export, step, fault)
            run.save(tmp_path / "out" / "saved", dtype=dtype)
        assert list((tmp_path / "out").iterdir()) == []


def test_nothing_is_overwritten_and_only_lora_has_an_adapter(voted, tiny_model, tmp_path):
    run = train(voted, "sft", tiny_model, "full", lora=False)
    (empty := tmp_path / "empty").mkdir()
    with pytest.raises(LabError, match="has no adapter"):
        run.save(empty, adapter=True)
    assert {"model.safetensors", "README.md"} <= {path.name for path in run.save(empty).iterdir()}
    assert len({path.stat().st_mode for path in empty.iterdir()}) == 1
    with pytest.raises(LabError, match="not an empty folder"):
        run.save(empty)
    with pytest.raises(LabError, match="among the workspace's runs"):
        run.save(run._folder.path / "copy")
