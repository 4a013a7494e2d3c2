"""Seeded searches for a text that changes on the way, and for damage that gives a traceback."""

import csv
import gzip
import io
import json
from itertools import count

import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from data.samples import assistant, described_votes, preferences, upload, user
from lab.data.export import export_data
from lab.data.importing import import_data, preview
from lab.errors import LabError
from lab.store import datasets, votes
from lab.types import Answer, Vote

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
AWKWARD = [
    '"',
    "'",
    ",",
    ";",
    "\t",
    "\n",
    "\r",
    "\r\n",
    "\\",
    "\0",
    "=",
    "\ufeff",
    "\u2028",
    " ",
    "{0}",
    "[",
    "NA",
    "1.0",
]
anything = st.lists(st.text(max_size=8) | st.sampled_from(AWKWARD), max_size=6).map("".join)
texts = anything.filter(str.strip)
names = (f"d{number}" for number in count())


def delimited(rows, separator):
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(rows[0]), delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL
    )
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def workbook(rows):
    book = openpyxl.Workbook()
    for cells in [list(rows[0]), *(list(row.values()) for row in rows)]:
        book.active.append(cells)
    book.save(content := io.BytesIO())
    return content.getvalue()


WRITERS = {
    "csv": lambda rows: delimited(rows, ","),
    "tsv": lambda rows: delimited(rows, "\t"),
    "json": lambda rows: json.dumps(rows, indent=1).encode(),
    "jsonl": lambda rows: "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode(),
    "parquet": lambda rows: pd.DataFrame(rows).to_parquet(),
}


@pytest.mark.parametrize("suffix", WRITERS)
@seeded
@given(cells=st.lists(texts, min_size=3, max_size=3, unique=True))
def test_any_text_survives_import_and_export(db, tmp_path, suffix, cells):
    prompt, chosen, rejected = cells
    first, second = next(names), next(names)
    rows = [{"prompt": prompt, "chosen": chosen, "rejected": rejected}]
    import_data(db, upload(f"a.{suffix}", WRITERS[suffix](rows)), first)
    export_data(db, first, "pairs", path := tmp_path / f"out.{suffix}", "all")
    import_data(db, path, second)
    assert preferences(db, first) == preferences(db, second) == [([user(prompt)], chosen, rejected)]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@seeded
@given(
    answers=st.lists(anything, min_size=2, max_size=2, unique=True),
    prompt=anything,
    rater=texts,
    note=anything,
    created=st.floats(1, 4e9),
)
def test_any_vote_survives_export_and_import(db, tmp_path, suffix, answers, prompt, rater, note, created):
    first, second = next(names), next(names)
    stored = datasets.add_prompt(db, datasets.ensure(db, first).id, [user(prompt)])[0].id
    one, other = (datasets.add_response(db, stored, Answer(text), "model")[0] for text in answers)
    votes.add(
        db, Vote(stored, rater, "person", ((other,), (one,)), (one, other), note=note, created=created), "k"
    )
    export_data(db, first, "votes", path := tmp_path / f"out.{suffix}")
    import_data(db, path, second)
    assert described_votes(db, second) == described_votes(db, first)


ROWS = [{"prompt": f"Café {number}?", "chosen": 'Yes,\n"please"', "rejected": "No"} for number in range(4)]
WHOLE = {suffix: write(ROWS) for suffix, write in WRITERS.items()}
WHOLE |= {"jsonl.gz": gzip.compress(WHOLE["jsonl"], mtime=0), "xlsx": workbook(ROWS)}


def imports_or_explains(db, source):
    name = next(names)
    try:
        report = import_data(db, source, name)
    except LabError as error:
        assert "\n" not in str(error)
        assert name not in [dataset.name for dataset in datasets.every(db)]
    else:
        assert report.rows == report.added + len(report.skipped)


@pytest.mark.parametrize("suffix", WHOLE)
@seeded
@given(
    harms=st.lists(
        st.tuples(st.integers(0, 999), st.integers(0, 2000), st.binary(max_size=4)), min_size=1, max_size=3
    )
)
def test_a_damaged_file_gives_a_message_and_never_a_traceback(db, suffix, harms):
    content = WHOLE[suffix]
    for thousandths, removed, inserted in harms:
        place = len(content) * thousandths // 1000
        content = content[:place] + inserted + content[place + (removed if removed % 2 else len(inserted)) :]
    imports_or_explains(db, upload(f"a.{suffix}", content))


KEYS = st.sampled_from(
    [
        *(
            "prompt",
            "chosen",
            "rejected",
            "messages",
            "instruction",
            "input",
            "output",
            "history",
            "instances",
        ),
        *(
            "label",
            "a",
            "b",
            "winner",
            "data",
            "annotations",
            "result",
            "responses",
            "ranking",
            "shown",
            "kind",
        ),
        *("role", "content", "text", "system", "rater", "note", "split", "tstamp", "model_a", "\ud800", ""),
    ]
)
LEAVES = st.sampled_from(
    [None, True, 0, 1, 2.5, "", "a", "It is", "user", "\ud800", [user("Hi")], assistant("Yo")]
)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3), max_leaves=6
)
SHAPES = [
    ROWS[0],
    {"prompt": "Tea?", "a": "Yes", "b": "No", "winner": "a"},
    {"prompt": "Tea?", "a": "Yes", "b": "No", "annotations": [{"result": []}]},
    {"instruction": "Tea?", "output": ["Yes", "No"]},
    {"messages": [user("Tea?"), assistant("Yes")], "label": True},
    {"prompt": "Tea?", "responses": ["Yes", "No"], "ranking": [[0], [1]]},
    {},
]


@settings(seeded, max_examples=400)
@given(
    shape=st.sampled_from(SHAPES),
    changes=st.lists(st.dictionaries(KEYS, VALUES, max_size=3), min_size=1, max_size=2),
)
def test_rows_of_any_shape_give_a_message_and_never_a_traceback(db, shape, changes):
    content = json.dumps([{**shape, **change} for change in changes])
    imports_or_explains(db, upload("a.json", content))
    try:
        shown = repr(preview(upload("a.json", content)))
    except LabError as error:
        shown = str(error)
    assert shown.encode()
