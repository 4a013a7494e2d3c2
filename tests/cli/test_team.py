import io
import json

import pytest

from lab.auth.accounts import Accounts
from lab.errors import LabError


@pytest.fixture
def run(cli, ws, monkeypatch):
    def run(*words, typed=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        return cli(*words, "--workspace", ws.path)

    return run


def test_an_account_is_added_changed_and_removed(run, ws):
    code, out, err = run("user", "add", "ana", "--json", typed="first password\n")
    assert (code, json.loads(out)) == (0, {"name": "ana", "role": "rater"})
    assert "lab user role NAME admin" in err
    assert run("user", "add", "bo", "--admin", typed=" spaces count \r\n")[1:] == (
        "Added bo as an admin.\n",
        "",
    )
    assert Accounts(ws._db).authenticate("bo", " spaces count ").role == "admin"

    assert run("user", "role", "ana", "admin")[0] == 0
    assert run("user", "password", "ana", typed="second password\n")[0] == 0
    assert Accounts(ws._db).authenticate("ana", "second password").role == "admin"
    with pytest.raises(LabError, match="wrong"):
        Accounts(ws._db).authenticate("ana", "first password")

    assert run("user", "remove", "bo")[0] == 0
    assert json.loads(run("user", "list", "--json")[1]) == [{"name": "ana", "role": "admin"}]


@pytest.mark.parametrize(
    ("words", "typed", "message"),
    [
        (["user", "add", "bo"], "", "at least 8 characters"),
        (["user", "add", "ANA"], "long enough\n", "already a user"),
        (["user", "add", "../bo"], "long enough\n", "cannot be a user name"),
        (["user", "password", "anna"], "long enough\n", 'Did you mean "ana"?'),
        (["user", "remove", "anna"], "", 'Did you mean "ana"?'),
        (["user", "role", "ana", "owner"], "", "owner"),
        (["agreement", "missing"], "", 'no dataset "missing"'),
        (["configure", "missing", "--overlap", "2"], "", 'no dataset "missing"'),
    ],
)
def test_bad_input_gets_a_message_and_changes_nothing(run, ws, words, typed, message):
    Accounts(ws._db).add("ana", "first password")
    code, out, err = run(*words, typed=typed)
    assert (code, out) == (2, "")
    assert message in err
    assert json.loads(run("user", "list", "--json")[1]) == [{"name": "ana", "role": "rater"}]


@pytest.fixture
def sheet(run, tmp_path):
    """Dataset "d". Of ten pairs, the two raters both choose a on 4 and b on 3."""
    choices = ["a,a"] * 4 + ["b,b"] * 3 + ["a,b"] + ["b,a"] * 2
    rows = [f"Prompt {number},Yes,No,{both}" for number, both in enumerate(choices)]
    (tmp_path / "votes.csv").write_text("\n".join(["prompt,x,y,ana,bo", *rows]))
    roles = [word for role in ["a=x", "b=y", "winner=ana", "winner=bo"] for word in ("--map", role)]
    assert run("import", tmp_path / "votes.csv", "--dataset", "d", *roles)[0] == 0


def test_agreement_of_imported_rater_columns_matches_a_worked_example(run, sheet):
    code, out, _ = run("agreement", "d", "--json")
    found = json.loads(out)
    # They agree on 0.7, where chance gives 0.5. Of the 20 votes, 11 are for a, and 6 are in a split pair.
    assert found["pairs"] == [
        {"raters": ["ana", "bo"], "kappa": pytest.approx(0.4), "shared": 10, "agreed": 7}
    ]
    assert (code, found["alpha"]) == (0, pytest.approx(1 - 6 / (2 * 11 * 9 / 19)))
    assert "People agree poorly: alpha is 0.42 on 10 shared pairs." in run("agreement", "d")[1]


def test_configure_changes_only_what_is_given(run, sheet, tmp_path):
    (tmp_path / "rules.md").write_text("Préférez court.", encoding="utf-8-sig")
    run("configure", "d", "--overlap", "3")
    run("configure", "d", "--guidelines-file", tmp_path / "rules.md")
    for words in (["--overlap", "0"], ["--guidelines-file", tmp_path / "missing.md"]):
        assert run("configure", "d", *words)[0] == 2
    rules = json.loads(run("configure", "d", "--json")[1])
    unset = {"system": "", "probes": 0, "waived": [], "criteria": [], "helper": None, "deployed": None}
    unset["reasoning"] = False
    assert rules == {"name": "d", "overlap": 3, "guidelines": "Préférez court.", **unset}
    for flag, on in {"--reasoning": True, "--overlap=3": True, "--no-reasoning": False}.items():
        assert json.loads(run("configure", "d", flag, "--json")[1])["reasoning"] is on
