"""The migration from version 1, on the stored workspaces, and what version 2 guarantees."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import lab
from lab.config.sampling import Sampling
from lab.rating import pool, queue, voting
from lab.store import comparisons, datasets, migrations, queues, votes
from lab.store.database import Database
from lab.types import Answer, user_turn
from stored_workspace import FOLDER


@pytest.fixture
def old(request, tmp_path):
    shutil.unpack_archive(FOLDER / f"{getattr(request, 'param', 'v1-ppo')}.zip", tmp_path / "old")
    return tmp_path / "old"


def read(root, sql):
    with closing(sqlite3.connect(root / "lab.db")) as connection:
        return connection.execute(sql).fetchall() if sql else list(connection.iterdump())


def test_arena_votes_skips_and_retractions_are_migrated_whole(old):
    tickets = read(
        old,
        "SELECT rater, prompt_id, first, second, choice, v.created, "
        "t.id IN (SELECT ticket_id FROM arena_retractions) "
        "FROM arena_votes v JOIN arena_tickets t ON t.id = ticket_id ORDER BY v.id",
    )
    ((open_token,),) = read(
        old, "SELECT token FROM arena_tickets WHERE id NOT IN (SELECT ticket_id FROM arena_votes)"
    )
    assert {row[4] for row in tickets} == {"left", "right", "tie", "both_bad", "skip"}
    db = Database(old)
    arena = queues.every(db)[0].arena

    def choice(vote):
        if len(vote.ranking) == 1:
            return "both_bad" if vote.label == "bad" else "tie"
        return "left" if vote.ranking[0] == vote.shown[:1] else "right"

    cast = [row for row in tickets if row[4] != "skip"]
    standing = [(v.rater, v.prompt_id, *v.shown, choice(v), v.created, 0) for v in votes.of_arena(db, arena)]
    assert standing == [row for row in cast if not row[-1]] != cast
    assert read(old, "SELECT count(*) FROM votes WHERE comparison_id") == [(len(cast),)]
    assert pool.progress_of(db, arena, "rater-1").skipped == 1
    assert queue.current(db, arena, "rater-2").token == open_token
    voting.undo(db, arena, "rater-1")
    latest = [row for row in standing if row[0] == "rater-1"][-1]
    assert latest[5] not in [vote.created for vote in votes.of_arena(db, arena)]


def test_a_judges_address_leaves_its_name_and_old_prompts_keep_their_split_under_a_system_prompt(old):
    with closing(sqlite3.connect(old / "lab.db")) as connection, connection:
        connection.execute("DROP TRIGGER votes_are_never_changed")
        connection.execute("UPDATE votes SET rater = 'llm:http://10.0.0.1/v1?model=m' WHERE kind = 'scorer'")
        connection.execute(
            "CREATE TRIGGER votes_are_never_changed BEFORE UPDATE ON votes BEGIN SELECT 1; END"
        )
    db = Database(old)
    ((judge,),) = read(old, "SELECT DISTINCT rater FROM votes WHERE kind = 'scorer'")
    assert judge.startswith("llm:m#") and "10.0" not in judge
    dataset = datasets.get(db, "taste").id
    for prompt in datasets.prompts(db, dataset):
        turns = [{"role": "system", "content": "Be brief."}, *prompt.messages]
        assert datasets.add_prompt(db, dataset, turns, None)[0].split == prompt.split


def test_a_raters_open_item_skips_and_undo_survive_the_migration(old):
    ((token,),) = read(old, "SELECT token FROM assignments WHERE rater = 'rater-2' AND state = 'open'")
    db = Database(old)
    assert pool.progress_of(db, "taste", "rater-1").skipped == 1
    voting.cast(db, token, "rater-2", voting.Ballot([1, 2]))
    for _ in range(2):
        voting.undo(db, "taste", "rater-1")
    assert len(voting.history(db, "taste", "rater-1")) == 2
    assert read(old, "PRAGMA foreign_key_check") == []


@pytest.mark.parametrize("old", ["v1", "v1-ppo"], indirect=True)
@pytest.mark.parametrize(
    ("name", "script"),
    [("9.sql", "DROP TABLE missing;\n"), ("9.py", "def migrate(_, root):\n    (root / 'missing').stat()\n")],
)
def test_a_migration_that_fails_at_its_last_step_changes_nothing(old, tmp_path, monkeypatch, name, script):
    before = read(old, None)
    monkeypatch.setattr(migrations, "SCHEMA", shutil.copytree(migrations.SCHEMA, tmp_path / "schema"))
    (step := migrations.SCHEMA / "v2" / name).write_text(script)
    with pytest.raises(lab.LabError, match="missing"):
        Database(old)
    assert read(old, None) == before and read(old, "PRAGMA user_version") == [(1,)]
    step.unlink()
    assert datasets.get(Database(old), "taste").overlap == 2


@pytest.mark.parametrize("table", ["votes", "prompts", "comparisons", "datasets"])
def test_only_a_confirmed_deletion_erases_votes_and_it_leaves_no_orphan(old, table):
    db = Database(old)
    for found in queues.every(db):
        pool.refreshed(db, found.ref)
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        db.execute(f"DELETE FROM {table}")
    with db.transaction():
        db.execute("INSERT INTO erasing VALUES (1)")
        db.execute(f"DELETE FROM {table}")
        db.execute("DELETE FROM erasing")
    assert read(old, "PRAGMA foreign_key_check") == []
    for found in queues.every(db):
        kept = table == "comparisons" and found.dataset == "taste"
        assert bool(pool.progress_of(db, found.ref, "rater-1").judged) == kept


def test_a_response_records_its_sampling_and_time_and_a_dataset_its_system_prompt(tmp_path):
    db = Database(tmp_path)
    datasets.configure(db, datasets.ensure(db, "d").id, system="Be brief.")
    datasets.configure(db, 1, overlap=2)
    prompt, _ = datasets.add_prompt(db, 1, user_turn("Hello"))
    datasets.add_response(db, prompt.id, Answer("Hi"), "model", sampling=Sampling(seed=3))
    assert Sampling(**datasets.responses(db, prompt.id)[1].sampling) == Sampling(seed=3)
    assert read(tmp_path, "SELECT responses.created >= datasets.created FROM responses, datasets") == [(1,)]
    assert datasets.get(db, "d").system == "Be brief."


@pytest.mark.parametrize("old", ["v2"], indirect=True)
def test_a_stored_warning_of_test_prompts_in_training_still_withholds_a_yes(old):
    seen = "tuned was trained on 3 of these 4 test prompts (in the dataset taste), so they are not unseen."
    with closing(sqlite3.connect(old / "lab.db")) as connection, connection:
        cautions = json.dumps({"warnings": [seen], "notes": []})
        connection.execute("UPDATE comparisons SET cautions = ? WHERE name = 'tuned-vs-base'", (cautions,))
    contaminated = [setup.name for setup in comparisons.every(Database(old)) if setup.caveats.contaminated]
    assert contaminated == ["tuned-vs-base"]
