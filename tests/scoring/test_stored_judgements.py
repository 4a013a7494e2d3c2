"""What a judge was paid for under an earlier release is not paid for again."""

import json

import pytest

import lab
from chat_server import serving
from lab.store import migrations
from lab.store.database import Database
from lab.types import digest, question_key, user_turn

TEA = user_turn("Tea?")
# Version 2's keys for the question whether "warm" or "cold" is the better answer to TEA, in both orders.
WARM_FIRST, COLD_FIRST = "0025f4d5112e3bb3314a5f7f045b02fc", "edd9bfcb4faf9b147485898865c358d9"


@pytest.fixture
def server():
    with serving() as running:
        yield running


@pytest.fixture
def old(tmp_path, monkeypatch):
    """A database of version 2, with one prompt and its two answers."""
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "latest_version", lambda: 2)
        db = Database(tmp_path / "old")
    db.execute("INSERT INTO datasets (id, name, created) VALUES (1, 'd', 0)")
    db.execute(
        "INSERT INTO prompts (id, dataset_id, key, messages, split, question) "
        "VALUES (1, 1, '', ?, 'train', ?)",
        (json.dumps(TEA), question_key(TEA)),
    )
    for text in ("warm", "cold"):
        db.execute(
            "INSERT INTO responses (prompt_id, key, text, ended, source, demonstration) "
            "VALUES (1, :text, :text, 1, 'import', 0)",
            {"text": text},
        )
    return db


def add_judgements(old, server, reasons):
    judge = digest(f"endpoint:{digest(server.address, 'kind', '')}")
    for value, (key, reason) in enumerate(reasons.items()):
        old.execute("INSERT INTO judgements VALUES (?, ?, 1, ?, ?, 0)", (judge, key, value, reason))


def test_judgements_of_version_2_are_kept_with_their_reasons(old, server):
    add_judgements(old, server, {WARM_FIRST: "It is kinder. Verdict: A", COLD_FIRST: "B"})
    data = lab.Workspace(old.root).dataset("d")
    assert (data.judge(server.spec), server.requests) == (1, [])
    assert set(data.votes()["note"]) == {"With “warm” as A and “cold” as B: It is kinder. Verdict: A"}


def test_a_choice_that_version_2_guessed_from_prose_is_asked_for_again(old, server):
    add_judgements(old, server, {WARM_FIRST: "Answer A is worse.", COLD_FIRST: "B"})
    lab.Workspace(old.root).dataset("d").judge(server.spec)
    assert len(server.requests) == 1


def test_a_vote_of_version_1_stands_until_the_judge_is_told_something_new(old, server):
    old.execute(
        "INSERT INTO votes (prompt_id, key, rater, kind, ranking, shown, note, created) "
        "VALUES (1, 'old', ?, 'scorer', '[[2], [1]]', '[]', '', 0)",
        (f"llm:kind#{digest(server.address)[:6]}",),
    )
    data = lab.Workspace(old.root).dataset("d")
    assert (data.judge(server.spec), server.requests) == (0, [])
    data.configure(guidelines="Be kind.")
    assert data.judge(server.spec) == 1
