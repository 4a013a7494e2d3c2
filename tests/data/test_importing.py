import sqlite3
from contextlib import closing

import pytest

from data.samples import lines, preferences, threads, user
from lab.data.importing import ALREADY_THERE, PreviewRow, import_data, preview
from lab.errors import LabError
from lab.store import datasets, votes
from lab.types import user_turn


def pairs(count):
    return [{"prompt": f"Question {n}", "chosen": "Yes", "rejected": "No"} for n in range(count)]


def counts(db):
    return datasets.counts(db, datasets.get(db, "d").id)


@pytest.mark.parametrize(
    "row",
    [
        pairs(1)[0],
        {"prompt": "Tea?"},
        {"text": "Once upon a time"},
        {"prompt": "Tea?", "completion": "Yes"},
        {"prompt": "Tea?", "completion": "Yes", "label": False},
        {"prompt": "Tea?", "a": "Yes", "b": "No", "winner": "tie"},
        {"instruction": "Tea?", "output": ["Yes", "Maybe", "No"], "scores": [3, 2, 1]},
    ],
)
def test_importing_a_file_twice_adds_nothing(db, row):
    assert import_data(db, lines(row), "d").added == 1
    before = counts(db)
    again = import_data(db, lines(row, name="renamed.jsonl"), "d")
    assert (again.rows, again.added, [s.reason for s in again.skipped]) == (1, 0, [ALREADY_THERE])
    assert counts(db) == before


def test_a_vote_that_was_undone_does_not_come_back_with_its_file(db):
    import_data(db, pairs(1), "d")
    votes.retract(db, threads(db)[0].votes[0].id)
    assert import_data(db, pairs(1), "d").added == 0
    assert not preferences(db)


def test_every_row_is_added_or_reported(db):
    report = import_data(db, [*pairs(3), pairs(1)[0], {"prompt": "Lonely"}, None], "d")
    assert (report.rows, report.added, [s.row for s in report.skipped]) == (6, 3, [4, 5, 6])
    assert report.sentence == "Read 6 rows as trl: 3 added, 1 already there or repeated, 2 skipped."


def test_a_prompt_holds_each_text_once(db):
    rows = [{"prompt": "Tea?", "chosen": a, "rejected": b} for a, b in ("xy", "yz", "xz")]
    import_data(db, rows, "d")
    assert import_data(db, [{"prompt": "Tea?", "completion": "y"}], "d").added == 1
    (thread,) = threads(db)
    assert [(r.text, r.demonstration) for r in thread.responses.values()] == [
        ("x", False),
        ("y", True),
        ("z", False),
    ]
    assert len(thread.votes) == 3


def test_a_prompt_falls_in_the_same_split_however_it_is_added(db):
    import_data(db, pairs(200), "d")
    other = datasets.ensure(db, "other").id
    for thread in reversed(threads(db)):
        assert datasets.add_prompt(db, other, thread.prompt.messages)[0].split == thread.prompt.split
        assert not datasets.add_prompt(db, datasets.get(db, "d").id, thread.prompt.messages)[1]
    assert 25 <= counts(db).test_prompts <= 55


@pytest.mark.parametrize(("first", "second"), [("test", "train"), ("train", "test")])
def test_a_prompt_keeps_its_split_for_good(db, first, second):
    import_data(db, [row["prompt"] for row in pairs(20)], "d", split=first)
    refused = import_data(db, pairs(20), "d", split=second)
    assert refused.added == 0
    assert f"{first} split for good" in refused.skipped[0].reason
    assert import_data(db, pairs(20), "d").added == 20
    assert {thread.prompt.split for thread in threads(db)} == {first}


def test_a_row_marked_test_cannot_be_imported_as_train(db):
    rows = [{"prompt": "One", "split": "Test"}, {"prompt": "Two", "split": "train"}]
    assert [s.row for s in import_data(db, rows, "d", split="train").skipped] == [1]
    import_data(db, rows, "d")
    assert [thread.prompt.messages for thread in threads(db, split="test")] == [[user("One")]]


def test_an_import_with_no_usable_row_is_refused_with_the_first_fault(db):
    with pytest.raises(LabError, match=r'rows.jsonl row 1: "rejected" is empty'):
        import_data(db, lines({"prompt": "Tea?", "chosen": "Yes", "rejected": ""}), "d")
    assert not datasets.every(db)


@pytest.mark.parametrize("phase", ["Reading rows", "Checking rows", "Saving rows"])
def test_an_interrupted_import_leaves_nothing(db, phase):
    def interrupt(what, done, total):
        if what == phase:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        import_data(db, pairs(2500), "d", progress=interrupt)
    assert not datasets.every(db)
    assert import_data(db, pairs(2500), "d").added == 2500


def test_others_can_write_while_the_rows_are_being_read(db):
    writable = {}

    def try_to_write(what, done, total):
        with closing(sqlite3.connect(db.path, timeout=0)) as other:
            try:
                other.execute("BEGIN IMMEDIATE")
                writable[what] = True
            except sqlite3.OperationalError:
                writable[what] = False

    import_data(db, pairs(2500), "d", progress=try_to_write)
    assert writable == {"Reading rows": True, "Checking rows": True, "Saving rows": False}


def test_a_preview_shows_how_rows_would_be_read():
    rows = [
        {"Question": "Tea?", "A": "Yes", "B": "No", "Winner": winner, "id": winner} for winner in ("b", "?")
    ]
    shown = preview(lines(*rows))
    assert (shown.format, shown.rows, shown.more) == ("winner", 2, False)
    assert shown.roles == {"prompt": ["Question"], "a": ["A"], "b": ["B"], "winner": ["Winner"]}
    assert shown.examples == [PreviewRow(1, "Tea?", ["Yes", "No"], "import: 2 > 1")]
    assert [skipped.row for skipped in shown.skipped] == [2]
    assert shown.notes == [
        'Winners in "Winner" were read as words: second won 1. In row 1, "b" means that "No" beats "Yes".',
        'Columns not used: "id".',
    ]


def test_a_preview_stops_after_the_first_rows():
    shown = preview(f"Question {number}" for number in range(10**12))
    assert (shown.rows, shown.more, len(shown.examples)) == (500, True, 5)


@pytest.mark.parametrize("wrong", [{"dataset": "../up"}, {"split": "dev"}, {"kind": "pairs"}, {"source": 3}])
def test_wrong_arguments_are_refused(db, wrong):
    with pytest.raises(LabError):
        import_data(db, **{"source": pairs(1), "dataset": "d", **wrong})
    assert not datasets.every(db)


def test_winners_that_start_far_down_a_sheet_count_and_the_rest_wait_to_be_rated(db):
    rows = [{"prompt": f"Q{n}", "a": "Yes", "b": "No", "winner": "a" * (n >= 550)} for n in range(600)]
    report = import_data(db, rows, "d")
    assert (report.added, counts(db).votes, counts(db).responses) == (600, 50, 1200)
    assert "The answers in 550 rows have no winner, and were added to be rated." in report.notes


@pytest.mark.parametrize("name", ["test_prefs", "holdout", "held-out", "testing", "Test set"])
def test_rows_held_out_under_any_usual_name_never_become_train(db, name):
    import_data(db, [{**row, "split": name} for row in pairs(20)], "d")
    assert counts(db).test_prompts == 20


def test_a_split_column_that_means_something_else_is_an_extra_column(db):
    import_data(db, [{**pairs(1)[0], "split": "latest"}], "d")
    assert threads(db)[0].prompt.columns == {"split": "latest"}


def test_a_split_that_is_neither_train_nor_test_is_reported(db):
    report = import_data(db, [{"prompt": split, "split": split} for split in ("train", "tset")], "d")
    assert [(skipped.row, skipped.reason) for skipped in report.skipped] == [
        (2, '"split" is "tset". Use train or test.')
    ]


def test_a_prompt_marked_as_both_in_one_file_is_a_test_prompt(db):
    report = import_data(db, [{"prompt": "Tea?", "split": split} for split in ("train", "test")], "d")
    assert (counts(db).test_prompts, [skipped.row for skipped in report.skipped]) == (1, [1])


def test_spaces_around_a_prompt_do_not_change_its_split():
    for n in range(50):
        assert datasets.split_of(user_turn(f" Q{n}\n")) == datasets.split_of(user_turn(f"Q{n}"))
