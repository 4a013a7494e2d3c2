import csv
import io
import json
from dataclasses import replace

import pyarrow.parquet
import pytest

from data.samples import assistant, described_votes, preferences, rows_of, system, threads, user
from lab.data.export import export_data
from lab.data.export_rows import KINDS
from lab.data.importing import import_data
from lab.errors import LabError
from lab.store import datasets, votes
from lab.store.columns import as_cell
from lab.types import Answer, Vote

FORMATS = ["jsonl", "json", "jsonl.gz", "parquet", "csv", "tsv"]
TALK = [system("Be brief."), user("Hi"), assistant("Hello"), user("=1+1")]


@pytest.fixture
def rated(db):
    dataset = datasets.ensure(db, "d").id

    def prompt(messages, split, *answers):
        prompt_id = datasets.add_prompt(db, dataset, messages, split)[0].id
        added = [
            datasets.add_response(db, prompt_id, a, "model", demonstration=a.text == "@best") for a in answers
        ]
        return prompt_id, *(response for response, _ in added)

    talk, low, cut, best = prompt(TALK, "train", Answer("-2"), Answer("+cut of", False), Answer("@best"))
    tea, yes, no = prompt([user("Tea?")], "test", Answer("Yes"), Answer("No"))
    cast = [
        Vote(
            talk, "=ana", "person", ((best,), (cut, low)), (low, best, cut), note="=cmd|x\r\n'", seconds=1.25
        ),
        Vote(tea, "bo", "person", ((no,), (yes,)), (no, yes), note="'tis 007"),
        Vote(tea, "bo", "person", ((no,), (yes,)), (no, yes), note="'tis 007", created=12.5),
        Vote(tea, "12", "scorer", ((no,), (yes,)), ()),
        Vote(tea, "cy", "person", ((yes, no),), (yes, no), label="bad"),
        Vote(tea, "di", "person", ((no,), (yes,)), (yes, no)),
        Vote(tea, "undone", "person", ((yes,), (no,)), (yes, no)),
    ]
    ids = [votes.add(db, vote, str(key))[0] for key, vote in enumerate(cast)]
    votes.retract(db, ids[-1])
    return db


def exported(db, kind, split="all"):
    count = export_data(db, "d", kind, stream := io.StringIO(), split)
    rows = [json.loads(line) for line in stream.getvalue().splitlines()]
    assert count == len(rows)
    return rows


def test_pairs_are_the_majoritys_in_trls_conversational_form(rated):
    assert exported(rated, "pairs") == [
        {"prompt": TALK, "chosen": [assistant("@best")], "rejected": [assistant("-2")]},
        {"prompt": TALK, "chosen": [assistant("@best")], "rejected": [assistant("+cut of")]},
        {"prompt": [user("Tea?")], "chosen": [assistant("No")], "rejected": [assistant("Yes")]},
    ]
    assert [row["prompt"] for row in exported(rated, "pairs", "test")] == [[user("Tea?")]]


@pytest.mark.parametrize("kind", ["pairs", "unpaired", "sft", "prompts"])
def test_rows_for_training_leave_test_prompts_out_unless_asked(rated, kind):
    import_data(rated, [{"prompt": "Tea?", "completion": "Gladly"}], "d")
    assert "Tea?" not in str(rows := exported(rated, kind, None)) and rows
    assert "Tea?" in str(exported(rated, kind, "all"))


def test_the_command_says_that_test_prompts_were_left_out(rated, cli):
    _, out, said = cli("export", "d", "--workspace", rated.root)
    assert "Tea?" not in out and "--split all" in said
    _, out, said = cli("export", "d", "--split", "all", "--workspace", rated.root)
    assert "Tea?" in out and not said


def test_sft_and_unpaired_rows_leave_out_or_mark_what_was_called_bad(rated):
    assert exported(rated, "sft") == [{"messages": [*TALK, assistant("@best")]}]
    labels = {row["completion"][0]["content"]: row["label"] for row in exported(rated, "unpaired")}
    assert labels == {"-2": False, "+cut of": False, "@best": True, "Yes": False, "No": False}


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_pairs_load_in_trl_unchanged(rated, tmp_path, tiny_model, suffix):
    from datasets import Dataset
    from transformers import AutoTokenizer
    from trl import data_utils

    export_data(rated, "d", "pairs", path := tmp_path / f"pairs.{suffix}", "all")
    load = Dataset.from_json if suffix == "jsonl" else Dataset.from_parquet
    loaded = load(str(path), cache_dir=str(tmp_path / "cache"))
    assert loaded.to_list() == exported(rated, "pairs")
    assert all(data_utils.is_conversational(row) for row in loaded)
    rendered = data_utils.apply_chat_template(loaded[2], AutoTokenizer.from_pretrained(tiny_model))
    assert "Tea?" in rendered["prompt"]
    assert (rendered["chosen"].strip()[:2], rendered["rejected"].strip()[:3]) == ("No", "Yes")
    assert sorted(data_utils.unpair_preference_dataset(loaded)["label"]) == [False] * 3 + [True] * 3


@pytest.mark.parametrize("suffix", FORMATS)
def test_exported_votes_import_again_with_nothing_lost(rated, tmp_path, suffix):
    path = tmp_path / f"votes.{suffix}"
    assert export_data(rated, "d", "votes", path) == 6
    report = import_data(rated, path, "copy")
    assert (report.format, report.added, report.notes) == ("votes", 6, [])
    assert described_votes(rated, "copy") == described_votes(rated, "d")
    assert import_data(rated, path, "copy").added == 0
    assert import_data(rated, path, "d").added == 0


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("kind", ["pairs", "unpaired", "sft"])
def test_training_rows_import_again_as_the_same_rows(rated, tmp_path, kind, suffix):
    export_data(rated, "d", kind, path := tmp_path / f"rows.{suffix}", "all")
    import_data(rated, path, "copy")
    export_data(rated, "copy", kind, again := io.StringIO(), "all")
    assert [json.loads(line) for line in again.getvalue().splitlines()] == exported(rated, kind)


@pytest.mark.parametrize("kind", KINDS)
def test_no_csv_cell_is_a_formula(rated, tmp_path, kind):
    datasets.configure(rated, 1, overlap=2)
    datasets.set_columns(rated, 1, {"=name": "@value"})
    export_data(rated, "d", kind, path := tmp_path / "rows.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert len(rows) > 1
    assert not [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))]


@pytest.mark.parametrize(
    "change",
    [
        {"ranking": [[0], [2]]},
        {"ranking": [[0], [0]]},
        {"ranking": [0, 1]},
        {"kind": "robot"},
        {"created": "soon"},
    ],
)
def test_a_vote_that_was_edited_wrongly_is_reported(rated, change):
    row = exported(rated, "votes", "test")[0]
    (skipped,) = import_data(rated, [row, {**row, **change}], "copy").skipped
    assert skipped.reason.startswith(f'"{next(iter(change))}"')
    assert len(preferences(rated, "copy")) == 1


def test_a_failed_export_leaves_the_old_file_as_it_was(rated, tmp_path, monkeypatch):
    (folder := tmp_path / "out").mkdir()
    (path := folder / "pairs.jsonl").write_text("old")
    first = threads(rated)[0]

    def run_out_of_space(*_):
        yield first
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(votes, "threads", run_out_of_space)
    with pytest.raises(LabError, match="No space left"):
        export_data(rated, "d", "pairs", path)
    assert [(file, file.read_text()) for file in folder.iterdir()] == [(path, "old")]


@pytest.mark.parametrize("name", ["lab.db", "lab.db-wal", "runs/one/run.json", ".", "pairs.xlsx"])
def test_an_export_cannot_replace_the_workspace_or_pose_as_a_workbook(rated, name):
    with pytest.raises(LabError):
        export_data(rated, "d", "pairs", rated.root / name)
    assert len(exported(rated, "pairs")) == 3


COLUMNS = {"topic": "=tea", "level": 3, "answers": ["1", "one"], "source": "forum"}


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
@pytest.mark.parametrize("kind", ["prompts", "responses"])
def test_prompts_and_responses_import_again_with_their_columns_and_no_votes(rated, tmp_path, kind, suffix):
    datasets.set_columns(rated, 1, COLUMNS)
    import_data(rated, [{"prompt": "Tea?", "response": "Yes"}], "d", kind="responses", source_name="log")
    export_data(rated, "d", kind, path := tmp_path / f"rows.{suffix}", "all")
    import_data(rated, path, "copy")
    original, copy = (list(rows_of(rated, name, kind)) for name in ("d", "copy"))
    assert len(copy) == {"prompts": 2, "responses": 6}[kind]
    if suffix == "csv":  # A cell holds text.
        for rows in (original, copy):
            rows[:] = [{name: as_cell(value) for name, value in row.items()} for row in rows]
    assert copy == original
    counts = datasets.counts(rated, datasets.get(rated, "copy").id)
    assert counts.votes == counts.demonstrations == 0


def test_a_column_of_mixed_types_is_text_in_parquet(rated, tmp_path):
    datasets.set_columns(rated, 1, {"mixed": 1, "nested": {"a": 1}, "empty": {}})
    datasets.set_columns(rated, 2, {"mixed": "one", "nested": {"b": 2}})
    export_data(rated, "d", "prompts", path := tmp_path / "rows.parquet", "all")
    table = pyarrow.parquet.read_table(path, columns=["mixed", "nested", "empty"]).to_pydict()
    assert table == {"mixed": ["1", "one"], "nested": ['{"a": 1}', '{"b": 2}'], "empty": ["{}", None]}


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_votes_cast_in_a_sheet_land_on_the_responses_that_it_was_made_from(rated, tmp_path, suffix):
    awkward = ["- one\n- two", "'tis", " 007 ", '["a", "b"]']
    for number in range(20):
        prompt, _ = datasets.add_prompt(rated, 1, [user(f"+{number}")], "train")
        datasets.add_response(rated, prompt.id, Answer("Best"), "secret-model")
        datasets.add_response(rated, prompt.id, Answer(awkward[number % 4]), "secret-model")
    datasets.configure(rated, 1, overlap=2)
    if suffix == "tsv":  # With no conversation among them, prompts are plain text.
        row = datasets.prompt_row([user("Talk")], "train")
        rated.execute(
            "UPDATE prompts SET key = :key, question = :question, messages = :messages WHERE id = 1", row
        )
    before, dialect = datasets.counts(rated, 1), "excel" if suffix == "csv" else "excel-tab"
    path = tmp_path / f"sheet.{suffix}"
    assert export_data(rated, "d", "sheet", path) == 23
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, dialect=dialect))
    assert "secret" not in str(rows) and "Tea?" not in str(rows)
    assert (rows[1]["prompt"] == "'+0") == (suffix == "tsv")
    assert 5 <= sum(row["a"] == "Best" for row in rows) <= 15
    assert len({row["prompt"] for row in rows[:21]}) == 21
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], dialect=dialect)
        writer.writeheader()
        writer.writerows(
            row | {"winner": "b" if row["b"] == "Best" else "a", "rater": "eve"} for row in rows[:-1]
        )
        writer.writerow(rows[-1])
    import_data(rated, path, "d")
    assert datasets.counts(rated, 1) == replace(before, votes=before.votes + 22)
    assert [better for _, better, _ in preferences(rated)].count("Best") == 20
    assert len(exported(rated, "sheet")) == 21


def test_an_export_leaves_out_a_rater_whom_it_knows(rated, cli):
    def raters(*names):
        flags = [word for name in names for word in ("--exclude-rater", name)]
        code, out, err = cli("export", "d", "--as", "votes", *flags, "--workspace", rated.root)
        return err if code else {json.loads(line)["rater"] for line in out.splitlines()}

    assert raters("bo", "12") == {"=ana", "cy", "di"}
    assert 'There is no rater "bob"' in raters("bob")
