"""Showing a prompt's columns to raters, and choosing by them what is rated."""

import json

import pytest

import lab
import tiny
from lab.rating import pool, queue
from rate_app import exported


@pytest.fixture
def data(ws):
    rows = [
        {
            "prompt": f"p{n}",
            "response_a": "Yes",
            "response_b": "No",
            "level": 10 + n % 2,
            "hint": f"secret {n}",
        }
        for n in range(5)
    ]
    return tiny.add_rows(ws, "d", rows)


def test_raters_see_only_the_columns_that_an_admin_shows(ws, data):
    assert queue.current(ws._db, "d", "ana").columns == {}
    data.configure(show="level")
    item = queue.current(ws._db, "d", "ana")
    assert item.columns == {"level": "10"} and "secret" not in repr(item)


def test_the_queue_and_the_sheet_hold_only_the_prompts_that_match(ws, data, cli):
    def offered():
        return pool.progress(ws._db, "d").pairs, len(exported(ws, "d", "sheet"))

    assert offered() == (5, 5)
    out = cli("configure", "d", "--rate-only", "level=11", "--json", "--workspace", ws.path)[1]
    assert json.loads(out)["rate_only"] == {"level": "11"} and offered() == (2, 2)
    assert queue.current(ws._db, "d", "ana").prompt[0]["content"] == "p1"
    moved = tiny.add_rows(ws, "d", [{"prompt": "p0", "level": 11}]).last_import
    assert offered() == (3, 3)
    ws.undo(moved.import_id, yes=True)
    assert offered() == (2, 2)
    cli("configure", "d", "--rate-only", "", "--workspace", ws.path)
    assert offered() == (5, 5)


@pytest.mark.parametrize(
    ("setting", "said"),
    [({"show": ["levle"]}, 'Did you mean "level"'), ({"rate_only": {"level": 7}}, "nothing to rate")],
)
def test_a_column_or_a_value_that_no_prompt_has_is_refused(data, setting, said):
    with pytest.raises(lab.LabError, match=said):
        data.configure(overlap=2, **setting)
    assert data.configure().overlap == 1
