import csv
import datetime
import gzip
import io
import json
import os
import tracemalloc
import zipfile

import openpyxl
import pandas as pd
import pytest

from data.samples import assistant, lines, preferences, threads, upload, user
from lab.data import rows as limits
from lab.data.importing import import_data, preview
from lab.data.readers import sources, workbook
from lab.errors import LabError
from lab.store import datasets

HEADER = ["prompt", "chosen", "rejected"]
CELLS = [["Name a café.", 'The "Blue Door", I think', "No; never"], ["Two lines?", "One\n  two", "Just one"]]
RECORDS = [dict(zip(HEADER, cells, strict=True)) for cells in CELLS]
EXPECTED = [([user(prompt)], chosen, rejected) for prompt, chosen, rejected in CELLS]
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def table(rows=(HEADER, *CELLS), **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def xlsx(*sheets, formats=None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    for place, shape in (formats or {}).items():
        sheet[place].number_format = shape
    book.save(content := io.BytesIO())
    return content.getvalue()


SAVED = {
    "plain.csv": table(),
    "semicolons.csv": table(delimiter=";"),
    "tabs.tsv": table(delimiter="\t"),
    "tabs.csv": table(delimiter="\t"),
    "commas.tsv": table(),
    "stated.csv": "sep=|\n" + table(delimiter="|"),
    "spaced.csv": table(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "mark.csv": table().encode("utf-8-sig"),
    "crlf.csv": table().replace("\n", "\r\n"),
    "cr.csv": table().replace("\n", "\r"),
    "windows.csv": table().encode("cp1252"),
    "unicode.txt": table(delimiter="\t").encode("utf-16"),
    "big-endian.csv": ("\ufeff" + table()).encode("utf-32-be"),
    "HEADER.CSV": table([[" Prompt ", "CHOSEN", "Rejected "], *CELLS]),
    "blank.csv": table([[], HEADER, ["", "", ""], CELLS[0], [" "], CELLS[1], []]),
    "title.csv": table([["Prompts"], ["Exported, by hand"], [], HEADER, *CELLS]),
    "padded.csv": table([["Question", "", ""], ["", "", ""], HEADER, *CELLS]),
    "indexed.csv": pd.DataFrame(RECORDS).to_csv(),
    "plain.jsonl": JSONL,
    "windows.jsonl": JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "wide.jsonl": JSONL.encode("utf-16"),
    "fenced.jsonl": f"```json\n{JSONL}```\n",
    "lines.json": JSONL,
    "no-extension": JSONL,
    "list.json": json.dumps(RECORDS),
    "list.jsonl": json.dumps(RECORDS, indent=2),
    "comment.json": "// pairs\n" + json.dumps(RECORDS, indent=2),
    "joined.json": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "pandas.json": pd.DataFrame(RECORDS).to_json(),
    "columns.json": json.dumps(pd.DataFrame(RECORDS).to_dict("list")),
    "packed.jsonl.gz": gzip.compress(JSONL.encode()),
    "packed.csv.gz": gzip.compress(table().encode()),
    "plain.parquet": pd.DataFrame(RECORDS).to_parquet(),
    "plain.xlsx": xlsx([HEADER, *CELLS]),
    "later.xlsx": xlsx(
        [["Read me"]], [["Our pairs"], [], [None, *HEADER], *([None, *cells] for cells in CELLS)]
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_gives_the_same_pairs_however_it_was_saved(db, tmp_path, name):
    (tmp_path / name).write_bytes(upload(name, SAVED[name]).getvalue())
    report = import_data(db, tmp_path / name, "d")
    assert (report.rows, report.skipped) == (2, [])
    assert preferences(db) == EXPECTED


LOOKALIKES = [
    "007",
    "1.50",
    "1e5",
    "NA",
    "null",
    "None",
    "nan",
    "true",
    "2024-01-02",
    "1/2",
    " 3 ",
    "[1]",
    "{}",
]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet"])
def test_text_that_looks_like_a_number_a_date_or_nothing_comes_back_as_typed(db, suffix):
    cells = [[text, text, "other"] for text in LOOKALIKES]
    frame = pd.DataFrame(cells, columns=HEADER)
    content = {
        "csv": table([HEADER, *cells]),
        "xlsx": xlsx([HEADER, *cells]),
        "jsonl": frame.to_json(orient="records", lines=True),
        "parquet": frame.to_parquet(),
    }
    import_data(db, upload(f"a.{suffix}", content[suffix]), "d")
    assert preferences(db) == [([user(text)], text, "other") for text in LOOKALIKES]


def test_numbers_in_json_lines_keep_their_spelling(db):
    rows = (
        '{"prompt": 1.50, "chosen": 1e5, "rejected": true}',
        '{"prompt": 0, "chosen": -0.0, "rejected": false}',
    )
    import_data(db, upload("a.json", "\n".join(rows)), "d")
    assert preferences(db) == [([user("1.50")], "1e5", "true"), ([user("0")], "-0.0", "false")]


def test_spreadsheet_numbers_and_dates_read_as_they_are_shown(db):
    cells = [[42], [0.25], [7], [1.5], [datetime.date(2024, 1, 2)], [0.1 + 0.2]]
    import_data(
        db, upload("a.xlsx", xlsx([["prompt"], *cells], formats={"A3": "0%", "A4": "000", "A5": "0.00"})), "d"
    )
    assert prompts(db) == ["42", "25%", "007", "1.50", "2024-01-02", "0.3"]


def test_no_sheet_of_rows_is_left_out_unasked(db):
    file = upload("a.xlsx", xlsx([HEADER, CELLS[0]], [HEADER, CELLS[1]]))
    with pytest.raises(LabError, match='several sheets with the same columns: "Sheet", "Sheet1"'):
        import_data(db, file, "d")
    for title in ("Sheet", "Sheet1"):
        import_data(db, file, "d", columns={"prompt": f"{title}.prompt"})
    assert preferences(db) == EXPECTED


def prompts(db):
    return [thread.prompt.messages[0]["content"] for thread in threads(db)]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Où est le café le plus proche ?"),
        ("cp1252", "Schöne Grüße aus München"),
        ("cp1252", "¿Qué harás mañana? Será otro día más para el niño y su compañía"),
        ("cp1252", "Não sei, João"),
        (
            "cp1252",
            "Il pacco non è ancora arrivato, perché ci vuole così tanto tempo? Vorrei sapere se è in città",
        ),
        ("cp1252", "Rødgrød med fløde på Ærø"),
        ("cp1252", "It’s “fine” at €5"),
        ("cp1251", "Привет, как дела сегодня?"),
        ("cp1250", "Gdzie jest najbliższa księgarnia w Łodzi?"),
        ("cp1253", "Πού είναι το καφενείο"),
        ("cp1254", "Yarın dışarı çıkmak için hangi ayakkabıyı giymeliyim, yağmur yağışı var mı?"),
        ("utf-8", "Name a café."),
        ("utf-8", '<meta charset="windows-1252"> é'),
        ("utf-8-sig", "Name a café."),
        ("utf-16", "今日の天気"),
        ("utf-32", "Name a café."),
        ("gb18030", "请告诉我今天的天气怎么样，我们可以去哪里玩"),
        ("cp932", "今日の天気はどうですか。"),
        ("cp949", "오늘 날씨가 어때요?"),
    ],
)
def test_the_encoding_is_detected_and_shown_with_a_line(db, encoding, text):
    file = upload("a.csv", f"prompt;id\r\n{text};1\r\nTea or coffee?;2\r\n".encode(encoding))
    for result in (preview(file), import_data(db, file, "d")):
        assert result.notes[0].startswith("Decoded as ") and f'so line 2 has "{text[:60]}' in result.notes[0]
    assert prompts(db) == [text, "Tea or coffee?"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_first_accent_far_down_a_file_decides_its_encoding(db, encoding):
    content = "Tea\0?\n" + ("x" * 999 + "\n") * 2500 + "Un café\n"
    report = import_data(db, upload("a.txt", content.encode(encoding)), "d")
    assert prompts(db)[-1] == "Un café"
    assert 'line 2502 has "Un café"' in report.notes[0]


@pytest.mark.parametrize(
    "text", ["BMW or Audi?", "BMW or Citroën?", "\x1b[31mRed\x1b[0m", "a+AGE-b", "Thé\0 or not?"]
)
def test_text_that_starts_like_another_format_is_still_text(db, text):
    import_data(db, upload("a.txt", text), "d")
    assert prompts(db) == [text]


@pytest.mark.parametrize(
    ("written", "named", "text"),
    [
        ("cp1251", "cp1251", "Привет"),
        ("utf-16-le", "utf-16-le", "Thé"),
        ("cp1250", "Windows-1250", "Łódź"),
        ("utf-8-sig", "utf8", "Thé, merci"),
    ],
)
def test_a_named_encoding_overrules_detection(db, written, named, text):
    report = import_data(db, upload("a.csv", f'"prompt"\n"{text}"\n'.encode(written)), "d", encoding=named)
    assert prompts(db) == [text]
    assert report.notes[0].startswith(f"Decoded as {named}")


@pytest.mark.parametrize(
    ("written", "named", "cause"),
    [
        ("cp1252", "utf-8", "a.txt line 2: the text is not valid utf-8"),
        ("utf-16", "cp1252", "a.txt is not text in cp1252"),
        ("utf-8", "utf-16", "utf-16"),
        ("utf-8", "klingon", 'no encoding "klingon"'),
        ("utf-8", "base64", 'no encoding "base64"'),
    ],
)
def test_a_wrong_or_unknown_encoding_is_refused(db, written, named, cause):
    content = "Which tea goes best with cake?\nUn café, or something else?\n".encode(written)
    with pytest.raises(LabError, match=cause):
        import_data(db, upload("a.txt", content), "d", encoding=named)
    assert not datasets.every(db)


def test_a_json_list_may_have_nan_or_a_raw_line_break(db):
    content = '[{"prompt": "Tea?", "id": NaN}, {"prompt": "One\n# two"}]'
    assert not import_data(db, upload("a.json", content), "d").skipped
    assert prompts(db) == ["Tea?", "One\n# two"]


def test_row_numbers_are_those_that_an_editor_shows(db):
    content = table(
        [["Title"], [], HEADER, CELLS[1], [], ["Tea?", "Yes", ""], ["Tea?", "Yes", "No", "thanks"]]
    )
    assert [s.row for s in import_data(db, upload("a.csv", content), "d").skipped] == [6, 7]
    report = import_data(db, upload("a.jsonl", '{"prompt": "Tea?",}\n\n' + JSONL + '{"prompt": "cut'), "e")
    assert (report.added, [s.row for s in report.skipped]) == (2, [1, 5])
    assert "not valid JSON at character 19" in report.skipped[0].reason


def test_hand_written_tables_keep_their_commas_and_quotes(db):
    import_data(db, upload("a.csv", "prompt\nWell, hello\nHi\n"), "d")
    import_data(db, upload("a.tsv", 'prompt\tid\n"Hi," she said\t1\n'), "d")
    assert prompts(db) == ["Well, hello", "Hi", '"Hi," she said']


def test_conversations_that_pandas_wrote_into_cells_are_read(db):
    frame = pd.DataFrame(
        {"chosen": [[user("Tea?"), assistant("It's fine")]], "rejected": [[user("Tea?"), assistant("No")]]}
    )
    with_arrays = pd.read_parquet(io.BytesIO(frame.to_parquet()))
    for number, source in enumerate(
        [upload("a.csv", frame.to_csv()), upload("a.csv", with_arrays.to_csv()), with_arrays]
    ):
        import_data(db, source, f"d{number}")
        assert preferences(db, f"d{number}") == [([user("Tea?")], "It's fine", "No")]


def test_a_frame_reports_missing_values_and_does_not_import_them_as_text(db):
    frame = pd.DataFrame([*RECORDS, {"prompt": "Tea?", "chosen": "Yes", "rejected": float("nan")}])
    assert [skipped.row for skipped in import_data(db, frame, "d").skipped] == [3]
    assert preferences(db) == EXPECTED


def test_a_json_list_is_not_held_in_memory(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps([{"prompt": "Tea? " * 200}] * 20_000, indent=1))
    tracemalloc.start()
    with sources.opened(path, (), None, "utf-8") as table:
        count = sum(1 for _ in table.rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 20_000 and peak < path.stat().st_size / 2


def test_a_text_file_is_one_prompt_per_line(db):
    import_data(db, upload("a.txt", "One, two \r\n\r\n# Three\u2028four\r\n"), "d")
    assert [t.prompt.messages for t in threads(db)] == [[user("One, two")], [user("# Three\u2028four")]]


@pytest.mark.parametrize("joint", ["\n\n", "\n", " ", ""])
def test_plain_text_is_cut_into_documents_that_rebuild_it(db, joint):
    text = joint.join(f"Line{number}." for number in range(5000))
    import_data(db, upload("book.txt", text), "d", kind="text")
    documents = list(datasets.texts(db, datasets.get(db, "d").id, "train"))
    assert len(documents) > 4
    assert "".join(documents) == text


def test_a_saved_dataset_and_a_hub_dataset_keep_their_splits(db, tmp_path, monkeypatch):
    import datasets as hugging_face

    parts = {"train": RECORDS, "validation": RECORDS[1:]}
    saved = hugging_face.DatasetDict(
        {name: hugging_face.Dataset.from_list(rows) for name, rows in parts.items()}
    )
    saved.save_to_disk(tmp_path / "saved")
    monkeypatch.setattr(hugging_face, "load_dataset", lambda *names: {("owner/pairs", "small"): saved}[names])
    for name, source in {"folder": tmp_path / "saved", "hub": "owner/pairs:small"}.items():
        report = import_data(db, source, name)
        assert [(t.prompt.messages, t.prompt.split) for t in threads(db, name)] == [
            (EXPECTED[1][0], "test"),
            (EXPECTED[0][0], "train"),
        ]
        assert "test split for good" in report.skipped[0].reason
    with pytest.raises(LabError, match="could not be loaded as a hub dataset"):
        import_data(db, "owner/other", "d")


def test_only_a_string_can_name_the_hub_and_an_upload_names_nothing(db, tmp_path, monkeypatch):
    monkeypatch.setattr("lab.data.readers.frames.hub", lambda name: pytest.fail(f"asked the hub for {name}"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret.txt").write_text("From the server")
    for name in ("owner/pairs", str(tmp_path / "secret.txt"), "../secret.txt"):
        import_data(db, upload(name, "From the browser"), "d")
    assert [thread.prompt.messages for thread in threads(db)] == [[user("From the browser")]]
    for source in (type(tmp_path)("owner/pairs"), "data/pairs.csv", "workspace/pairs"):
        with pytest.raises(LabError, match="does not exist"):
            import_data(db, source, "d")


def test_a_pipe_is_read(db):
    reading, writing = os.pipe()
    os.write(writing, table().encode())
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        import_data(db, pipe, "d")
    assert preferences(db) == EXPECTED


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", table())
    return content.getvalue()


DAMAGED = {
    "empty.csv": ("", "is empty"),
    "header.csv": ("prompt,chosen,rejected\n", "has no rows"),
    "open.csv": (table() + 'Tea?,"Yes,No\nMilk?,Yes,No\n', "row 4: a double quote is not closed"),
    "twice.csv": ("prompt,chosen,Chosen\na,b,c\n", 'two columns called "Chosen"'),
    "cut.json": (json.dumps(RECORDS, indent=1)[:-2], "Unterminated list"),
    "broken.json": (
        json.dumps(RECORDS, indent=1).replace('"Just one"', "Just one"),
        "line 10: it is not valid JSON",
    ),
    "deep.json": ("[" * 100_000, "not valid JSON"),
    "comma.json": (json.dumps(RECORDS, indent=1)[:-2] + ",\n]", "line 12: it is not valid JSON"),
    "half.json": ('[\n"Tea?",\n"\\ud83d"]', "line 3: it is not valid JSON"),
    "cut.jsonl.gz": (gzip.compress(JSONL.encode())[:-9], "damaged or cut short"),
    "cut.parquet": (SAVED["plain.parquet"][:-20], "damaged or cut short"),
    "cut.xlsx": (SAVED["plain.xlsx"][:-200], "damaged or cut short"),
    "text.xlsx": (table(), "not really xlsx"),
    "old.xls": (b"\xd0\xcf\x11\xe0" + bytes(50), "old Excel file"),
    "archive.zip": (zipped(), "Unpack it"),
    "unmarked.csv": (table().encode("utf-16-le"), "--encoding utf-16-le"),
    "zeros.txt": (bytes(5000), "is not text"),
    "pointer.jsonl": ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "cut.txt": ("Café?\nThé".encode()[:-1], "line 2: the text is not valid utf-8"),
    "letter.rtf": ("Dear all", "not in a format"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_bad_file_gets_its_cause_and_changes_nothing(db, name):
    content, cause = DAMAGED[name]
    with pytest.raises(LabError) as refusal:
        import_data(db, upload(name, content), "d")
    assert str(refusal.value).startswith(name)
    assert cause in str(refusal.value)
    assert not datasets.every(db)


def test_a_row_over_a_limit_is_reported_and_the_rest_are_added(db):
    deep = "x"
    for _ in range(limits.MAX_DEPTH):
        deep = [deep]
    rows = [
        {"prompt": "x" * limits.MAX_ROW_CHARACTERS * 2},
        {"prompt": "Deep", "extra": deep},
        {"prompt": "Tea?"},
    ]
    report = import_data(db, lines(*rows), "d")
    assert report.added == 1
    assert [(s.row, s.reason) for s in report.skipped] == [(1, limits.TOO_LONG), (2, limits.TOO_DEEP)]


@pytest.mark.parametrize(("name", "shape"), [("a.csv", "prompt\n{}\n"), ("a.json", '["Tea?", "{}"]')])
def test_a_long_row_is_read_and_one_over_the_limit_is_refused(db, name, shape):
    assert not import_data(db, upload(name, shape.format("x" * 10**6)), "d").skipped
    with pytest.raises(LabError, match="longer than the limit"):
        import_data(db, upload(name, shape.format("x" * 2 * limits.MAX_ROW_CHARACTERS)), "d")


def test_files_that_are_or_become_too_large_are_refused(db, tmp_path, monkeypatch):
    with (tmp_path / "huge.jsonl").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(LabError, match="larger than the limit of 4 GB"):
        import_data(db, tmp_path / "huge.jsonl", "d")
    with pytest.raises(LabError, match="500 times its size"):
        import_data(db, upload("a.txt.gz", gzip.compress(b"\n" * 10**7) * 8), "d")
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(LabError, match="unpacks to more than"):
        import_data(db, upload("a.xlsx", SAVED["plain.xlsx"]), "d")
