"""Stored hashes and names, as the first release computed them. Never edit a value here.

A changed one cuts stored verdicts off from their models, moves prompts between splits, or duplicates rows.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest

import lab
import tiny
from lab.config.sampling import Sampling
from lab.runs.identity import entrant_key
from stored_workspace import FOLDER, IMPORTED

DIALOGUE = [
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "Hi."},
    {"role": "user", "content": "Describe tea"},
]


@pytest.fixture
def stored(tmp_path, in_process):
    """Its models are the same bytes whichever version of transformers is installed."""
    shutil.unpack_archive(FOLDER / "v1-ppo.zip", tmp_path / "stored")
    return lab.Workspace(tmp_path / "stored")


def column(ws, query):
    with closing(sqlite3.connect(ws.path / "lab.db")) as db:
        return [value for (value,) in db.execute(query)]


def test_the_entrant_key_of_a_hub_model():
    assert entrant_key("some/model", Sampling(max_new_tokens=64)) == "f84a0b282188763a26060db94ad6f0f1"
    changed = Sampling(max_new_tokens=7, temperature=0, top_p=0.5, seed=3)
    assert entrant_key("some/model", changed) == "a026f4b8bd98aca46cc3d2fc79109aa1"


def test_the_entrant_key_of_a_folder_with_a_small_and_a_sampled_file(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").write_bytes(bytes(range(251)) * 80_000)
    (tmp_path / "subfolder").mkdir()
    assert entrant_key(str(tmp_path), Sampling(max_new_tokens=64)) == "d1040e9501e20dfe3244196f94101cc0"


def test_comparison_keys_and_the_order_of_an_arenas_prompts(stored):
    again = {"dataset": "taste", "max_new_tokens": 4}
    stored.compare("tuned", "base", name="new-1", scorer="shorter", **again)
    stored.compare("base", "tuned", name="new-2", scorer="shorter", **again)
    arena = stored.compare("base", "tuned", name="new-3", **again)
    assert column(stored, "SELECT key FROM comparisons WHERE name LIKE 'new-%' ORDER BY name") == [
        "1ac75825ebb718269f82b4d1f8bcf2d9",
        "77e90579630e967f49ff7fd614147514",
        "7f943196addce2bdf04c8a9b53d3cc6d",
    ]
    assert arena.answers()["prompt"].unique().tolist()[:3] == [
        "What about trains",
        "Think of rain",
        "Tell me about books",
    ]


def test_the_keys_of_prompts_responses_votes_and_texts(ws):
    data = tiny.add_rows(ws, "keys", IMPORTED[:1])
    data.add_prompts([DIALOGUE, [{"role": "system", "content": "Be brief."}, *DIALOGUE]])
    data.judge("shorter")
    tiny.add_rows(ws, "keys", [{"text": "Plain text, très plain."}], kind="text")
    tables = ("prompts", "responses", "votes", "texts")
    assert {table: column(ws, f"SELECT key FROM {table} ORDER BY id") for table in tables} == {
        "prompts": [
            "448cebfe1094b724833dadf43dfaee41",
            "fadb43ce137fbd680cfc9f75c211078c",
            "fe2e47c3bf9089e9b2466a25ff208e2c",
        ],
        "responses": ["dd5b61784896bd6918e48c03c08e1632", "c1d19c397037d9ea31ab045469643539"],
        "votes": ["3d9137987833d651584b851c9cc3aeac", "7d093ede8066333aff13fca1696c3bbd"],
        "texts": ["598025d39cc695d9c52e9351d3e9388c"],
    }


def test_the_train_and_test_split(ws):
    data = ws.dataset("split", create=True)
    data.add_prompts([*tiny.PROMPTS, *(f"  Café 茶 {n}\n" for n in range(20))])
    data.add_prompts([*DIALOGUE[:2], {"role": "user", "content": text}] for text in tiny.PROMPTS[:20])
    held_out = data.prompts().query("split == 'test'").index.tolist()
    assert held_out == [2, 3, 5, 15, 16, 18, 20, 25, 26, 30, 31, 39, 41, 43, 70, 74, 86, 88, 91, 93, 99]


@pytest.mark.parametrize(
    ("stage", "settings", "data_hash"),
    [
        ("reward", {"scorer_votes": False}, "daa838a2feb01804"),
        ("reward", {"exclude_raters": ["rater-1", "rater-2"]}, "dc2e797ac7a9471c"),
        ("ppo", {"reward": "shorter", "max_completion_length": 2}, "eb9d79a0466ceffe"),
    ],
)
def test_a_runs_data_hash_and_with_it_the_validation_split(stored, stage, settings, data_hash):
    stored.train(stage, name="new", model="base", dataset="taste", max_steps=1, samples=0, **settings)
    assert json.loads((stored.path / "runs/new/run.json").read_text())["data"]["hash"] == data_hash


def test_the_names_that_scorers_vote_and_are_evaluated_under(stored, tmp_path):
    (tmp_path / "mine.py").write_text("def brevity(completions): return [-len(c) for c in completions]")
    names = [
        ("shorter", "shorter"),
        (tiny.kindness, "kindness"),
        (partial(tiny.kindness), "kindness"),
        (lambda completions: list(map(len, completions)), "lambda"),
        (f"python:{tmp_path}/mine.py:brevity", "brevity"),
        ("scorer", "reward:scorer"),
        ("reward:scorer", "reward:scorer"),
        ("reward:scorer?input=response", "reward:scorer?input=response"),
        ("llm:base?criteria=Be%20kind", "llm:base?criteria=Be%20kind"),
    ]
    for index, (scorer, name) in enumerate(names):
        data = tiny.add_rows(stored, f"judged-{index}", IMPORTED)
        data.judge(scorer)
        assert set(data.votes().query("kind == 'scorer'")["rater"]) == {name}
        stored.evaluate(scorer, data.name, scope="unseen")
        assert column(stored, "SELECT scorer FROM evaluations ORDER BY created")[-1] == name
