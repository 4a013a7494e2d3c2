import json
import os
import subprocess
import sys

import pytest


@pytest.fixture
def sheet(tmp_path, monkeypatch):
    monkeypatch.setenv("LAB_WORKSPACE", str(tmp_path / "workspace"))
    path = tmp_path / "sheet.csv"
    path.write_text(
        "task,detail,x,y,ana,bo\nThé?,Now.,Yes,No,1,left\nMilk?,,Yes,No,maybe,2\n", encoding="utf-8"
    )
    roles = ["prompt=task", "prompt=detail", "a=x", "b=y", "winner=ana", "winner=bo"]
    return [path, "--dataset", "d", *(word for role in roles for word in ("--map", role))]


PAIR = {
    "prompt": [{"role": "user", "content": "Thé?\n\nNow."}],
    "chosen": [{"role": "assistant", "content": "Yes"}],
    "rejected": [{"role": "assistant", "content": "No"}],
}


def test_import_reports_what_it_added_and_skipped(cli, sheet):
    code, out, _ = cli("import", *sheet, "--json")
    report = json.loads(out)
    assert (code, report["format"], report["rows"], report["added"]) == (0, "winner", 2, 1)
    assert [(skipped["row"], skipped["reason"][:16]) for skipped in report["skipped"]] == [
        (3, '"ana" is "maybe"')
    ]
    assert 'row 3: "ana" is "maybe"' in cli("import", *sheet)[1]


def test_export_prints_lines_or_with_json_one_document(cli, sheet, tmp_path):
    cli("import", *sheet)
    assert [json.loads(line) for line in cli("export", "d", "--as", "pairs")[1].splitlines()] == [PAIR]
    assert json.loads(cli("export", "d", "--as", "pairs", "--json")[1]) == [PAIR]
    assert (
        json.loads(cli("export", "d", "--as", "votes", "--out", tmp_path / "v.csv", "--json")[1])["rows"] == 2
    )


def test_a_preview_adds_nothing(cli, sheet, tmp_path):
    code, out, _ = cli("import", *sheet, "--preview")
    assert code == 0
    assert "ana: 1 > 2; bo: 1 > 2" in out
    assert not (tmp_path / "workspace").exists()


def test_the_encoding_is_named_and_can_be_overruled(cli, sheet, tmp_path):
    (path := tmp_path / "russian.txt").write_text("Привет\n", encoding="cp1251")
    assert "(--encoding)" in cli("import", path, "--dataset", "d", "--preview")[1]
    for flags in (["--preview"], []):
        out = cli("import", path, "--dataset", "d", "--encoding", "cp1251", *flags)[1]
        assert 'as cp1251, so line 1 has "Привет"' in out


def test_bad_input_gets_one_line_and_exit_2(cli, sheet, tmp_path):
    for words, cause in [
        (["backup", tmp_path / "copy"], "no workspace"),
        (["import", *sheet[:3]], "Import it with --map prompt=task"),
        (["import", *sheet[:3], "--map", "prompt"], "ROLE=COLUMN"),
        (["import", tmp_path / "absent.csv", "--dataset", "d"], "does not exist"),
        (["import", *sheet, "--encoding", "utf-9"], 'no encoding "utf-9"'),
        (["export", "d", "--as", "pairs", "--json"], 'no dataset "d"'),
    ]:
        code, out, error = cli(*words)
        assert (code, out, error.count("\n")) == (2, "", 1)
        assert cause in error


def test_a_backup_opens_as_a_workspace(cli, sheet, tmp_path):
    cli("import", *sheet)
    assert cli("backup", tmp_path / "copy")[0] == 0
    assert json.loads(cli("export", "d", "--as", "pairs", "--workspace", tmp_path / "copy")[1]) == PAIR


def test_export_pipes_into_import_in_any_locale_and_without_torch(cli, sheet, monkeypatch):
    cli("import", *sheet)
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")

    def lab(*words, given=None):
        command = [sys.executable, "-X", "importtime", "-m", "lab", *words]
        done = subprocess.run(command, input=given, capture_output=True, check=True)
        assert b" torch\n" not in done.stderr
        return done.stdout

    lab("import", "-", "--dataset", "copy", given=lab("export", "d", "--as", "votes"))
    assert json.loads(cli("export", "copy", "--as", "pairs")[1]) == PAIR


def test_text_that_the_terminal_cannot_show_is_escaped(tmp_path):
    command = [sys.executable, "-m", "lab", "score", "shorter", "café", "--workspace", tmp_path]
    done = subprocess.run(command, env={**os.environ, "PYTHONIOENCODING": "ascii"}, capture_output=True)
    assert done.returncode == 0 and rb"caf\xe9" in done.stdout


def test_codes_and_a_source_reach_the_import_and_its_preview(cli, sheet):
    flags = [*sheet, "--winner-codes", "b=1,b=left,a=maybe,a=2", "--source", "april"]
    said = 'first won 2, second won 2. In row 2, "1" means that "No" beats "Yes".'
    assert said in cli("import", *flags, "--preview")[1]
    out = cli("import", *flags)[1]
    assert (said in out, out.endswith("lab undo 1\n")) == (True, True)
    assert "lab undo" not in cli("import", *flags)[1]
    assert (
        json.loads(cli("export", "d", "--as", "votes", "--json")[1])[0]["responses"][0]["source"] == "april"
    )
