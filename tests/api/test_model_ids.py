"""A verdict stays on its model's card by the model's id, whatever becomes of the keys of its answers."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
import torch

import lab
from lab.api.services.registry import Registry
from lab.models.precision import Precision
from stored_workspace import FOLDER

JUDGED = {"dataset": "taste", "scorer": "shorter", "max_new_tokens": 3}


def card(ws, model, folder):
    name, _, strength = model.partition("@")
    saved = ws.run(name).save(folder / model, **{"strength": float(strength)} if strength else {})
    return (saved / "README.md").read_text()


def test_a_verdict_outlives_a_new_file_in_the_models_folder(voted, train, tiny_model, tmp_path):
    run = train("dpo", name="ours", max_steps=1)
    verdict = voted.compare(run, tiny_model, **JUDGED)
    (run._folder.model / "notes.txt").write_text("A later release may keep more here.")
    assert verdict.sentence in card(voted, "ours", tmp_path)


def test_a_verdict_is_on_no_card_of_another_strength_or_system_prompt(voted, train, tiny_model, tmp_path):
    train("dpo", name="ours", max_steps=1)
    Registry(voted).register("model", "polite", "ours", "Be kind")
    weaker, polite = (voted.compare(model, tiny_model, **JUDGED) for model in ("ours@0.5", "polite"))
    assert weaker.sentence in card(voted, "ours@0.5", tmp_path)
    whole = card(voted, "ours", tmp_path)
    assert weaker.sentence not in whole and polite.sentence not in whole


def test_answers_are_not_reused_in_another_precision(voted, train, tiny_model, tmp_path, monkeypatch):
    run = train("dpo", name="ours", max_steps=1)
    first = voted.compare(run, tiny_model, **JUDGED)
    probed = len(list(voted.path.glob("cache/probes/*")))
    with monkeypatch.context() as patch:
        patch.setattr(Precision, "on", lambda *_: Precision(torch.bfloat16))
        second = voted.compare(run, tiny_model, **JUDGED)
    assert second.name != first.name and len(list(voted.path.glob("cache/probes/*"))) == 2 * probed
    assert card(voted, "ours", tmp_path).count("test prompts") >= 2
    assert second.sentence in card(voted, "ours@1", tmp_path)


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_a_stored_verdict_outlives_a_change_to_its_models_files(release, tmp_path):
    shutil.unpack_archive(FOLDER / f"{release}.zip", tmp_path / "stored")
    ws = lab.Workspace(tmp_path / "stored")
    (ws.path / "runs/tuned/model/notes.txt").write_text("A later release may keep more here.")
    assert ws.comparison("tuned-vs-base").sentence in card(ws, "tuned", tmp_path)


def test_a_stored_verdict_finds_a_strength_whose_folder_was_deleted(tmp_path):
    shutil.unpack_archive(FOLDER / "v2.zip", root := tmp_path / "stored")
    with closing(sqlite3.connect(root / "lab.db")) as db, db:
        (stored,) = db.execute("SELECT entrants FROM comparisons WHERE name = 'tuned-vs-base'").fetchone()
        tuned, base = json.loads(stored)
        db.execute(
            "INSERT INTO test_answers SELECT 'weaker', prompt_id, text, ended FROM test_answers "
            "WHERE entrant = ?",
            (tuned["key"],),
        )
        entrants = json.dumps([tuned | {"name": "tuned@0.30", "key": "weaker"}, base])
        db.execute("UPDATE comparisons SET entrants = ? WHERE name = 'tuned-vs-base'", (entrants,))
    ws = lab.Workspace(root)
    sentence = ws.comparison("tuned-vs-base").sentence
    assert sentence in card(ws, "tuned@0.3", tmp_path) and sentence not in card(ws, "tuned", tmp_path)
