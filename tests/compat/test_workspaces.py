"""A workspace stored by a release opens, whole, in every later one."""

import json
import re
import shutil

import pytest

import lab
import tiny
from lab.auth.accounts import Accounts
from lab.store import migrations
from stored_workspace import FOLDER, IMPORTED, JUDGE, PASSWORD, RUBRIC, WRITER, command, contents, hosting

STORED = sorted(path.stem for path in FOLDER.glob("*.zip"))
# The first one to be stored has no checkpoint, adapter, import or arena vote.
with_everything = pytest.mark.parametrize("stored", [name for name in STORED if name != "v1"], indirect=True)
with_endpoints = pytest.mark.parametrize(
    "stored", [name for name in STORED if name not in ("v1", "v1-ppo", "v2")], indirect=True
)


@pytest.fixture
def stored(request, tmp_path, in_process):
    """As if it had been made where it is unpacked, so that a run finds its rubric."""
    shutil.unpack_archive(FOLDER / f"{request.param}.zip", root := tmp_path / "stored")
    for file in (root / "expected.json", *root.glob("runs/*/run.json")):
        file.write_text(file.read_text().replace("/elsewhere", str(root)))
    return lab.Workspace(root)


def recorded(ws, name):
    return json.loads((ws.path / f"{name}.json").read_text())


def assert_kept(then, now):
    """A later release may add keys and reword a sentence, but may add no rows."""
    if isinstance(then, dict):
        for key in then.keys() - {"sentence"}:
            assert_kept(then[key], now[key])
    elif isinstance(then, list):
        for old, new in zip(then, now, strict=True):
            assert_kept(old, new)
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then)


def test_every_earlier_schema_version_has_a_stored_workspace():
    versions = {f"v{version}" for version in range(1, migrations.latest_version())}
    assert versions <= set(STORED), "Run: python tests/stored_workspace.py"


@pytest.mark.parametrize("stored", STORED, indirect=True)
def test_a_stored_workspace_opens_whole_and_can_be_built_on(stored):
    assert_kept(recorded(stored, "expected"), contents(stored))
    assert Accounts(stored._db).authenticate("rater-1", PASSWORD).role == "rater"
    assert stored.run("tuned").clone(model="tuned").status == "finished"


@with_everything
def test_a_stopped_ppo_run_resumes_with_its_callback_to_the_same_losses(stored, capfd):
    run = stored.run("stopped")
    assert (run.status, run.step) == ("stopped", 2)
    assert run.resume().wait().status == "finished"
    losses = run.metrics().query("name == 'loss'")["value"].tolist()
    assert losses == pytest.approx(recorded(stored, "resumed_losses"), abs=1e-4)
    assert re.findall(r"The stored callback saw episode (\d)", "".join(capfd.readouterr())) == ["1", "2"]


@with_everything
@pytest.mark.parametrize("flags", [[], ["--adapter"]], ids=["merged", "adapter"])
def test_stored_verdicts_are_on_the_model_card(stored, cli, tmp_path, flags):
    code, _, err = cli("save", "tuned", tmp_path / "saved", *flags, "--workspace", stored.path)
    assert code == 0, err
    card = (tmp_path / "saved" / "README.md").read_text()
    verdicts = recorded(stored, "expected")["comparisons"]
    assert {verdict["scorer"] for verdict in verdicts.values()} >= {"shorter", None}
    for name, verdict in verdicts.items():
        assert stored.comparison(name).sentence in card
        assert f"{verdict['win_rate']:.0%} of {verdict['prompts']} test prompts" in card


@with_everything
def test_a_stored_reward_report_is_on_the_model_card(stored, tmp_path):
    card = (stored.run("scorer").save(tmp_path / "saved") / "README.md").read_text()
    assert stored.evaluate("scorer", "taste").sentence in card


@with_everything
def test_stored_work_that_is_asked_for_again_is_found_and_not_repeated(stored):
    again = {"dataset": "taste", "max_new_tokens": 4}
    assert stored.compare("tuned", "base", scorer="shorter", **again).name == "tuned-vs-base"
    assert stored.compare("base", "tuned", **again).name == "arena"
    assert stored.dataset("taste").judge(tiny.kindness) == 0
    assert stored.dataset("taste").add_prompts(tiny.PROMPTS) == 0
    assert tiny.add_rows(stored, "imported", IMPORTED).last_import.added == 0
    assert_kept(recorded(stored, "expected"), contents(stored))


@with_endpoints
def test_a_round_that_waits_for_votes_carries_on(stored):
    data = stored.dataset("rounds")
    waiting = data.round()
    assert (waiting.number, waiting.state) == (2, "rating") and "has 1 of its 4 votes" in waiting.sentence
    assert waiting._stored.settings.guided
    for pair in waiting.pairs().iloc[1:].itertuples():
        data.vote(pair.prompt_id, pair.first, pair.second, rater="rater-1")
    finished = data.round()
    assert (finished.number, finished.state, finished.votes) == (2, "finished", 8)
    assert finished.run.status == "finished"


@with_endpoints
def test_a_finished_round_keeps_its_validation_answers(stored):
    first = stored.dataset("rounds").rounds()[0]
    trials = first.run._folder.strength_trials().trials
    (kept,) = (trial for trial in trials if trial.strength == first.run.strength)
    answers = first.answers()
    assert len(answers) and first.run._folder.validation().checks == kept.checks
    assert set(zip(answers["before"], answers["after"], strict=True)) <= {
        (before.text, after.text) for before, after in zip(trials[0].answers, kept.answers, strict=True)
    }


@with_endpoints
def test_a_stored_import_can_be_undone_and_the_vote_that_it_replaced_stands_again(stored):
    latest, _ = command(stored, "datasets", "twice")["imports"]
    removed = stored.undo(latest["import_id"], yes=True)
    assert (removed.prompts, removed.responses, removed.votes) == (1, 2, 2)
    columns = ["prompt", "text", "rank"]
    assert stored.dataset("twice").votes()[columns].equals(stored.dataset("imported").votes()[columns])


@with_endpoints
def test_stored_replies_are_not_paid_for_again(stored):
    with hosting() as server:
        stored.dataset("half-written").generate(WRITER, 2, max_new_tokens=8)
        assert stored.dataset("half-written").counts.responses == 8 and len(server.requests) == 8 - 3
    with hosting() as server:
        assert stored.dataset("half-judged").judge(JUDGE) == 4 and len(server.requests) == 8 - 3
    with hosting() as server:
        again = {"dataset": "half-judged", "scorer": JUDGE, "name": "paid", "max_new_tokens": 4}
        paid = stored.compare("tuned", "hosted", "brief", **again)
        assert not server.requests
    assert paid.win_rate == recorded(stored, "expected")["comparisons"]["paid"]["win_rate"]


@with_endpoints
def test_a_stopped_run_resumes_with_its_rubric_and_its_fitted_taste(stored):
    run = stored.run("stopped-judged")
    parts, step = {name for name in run.metrics()["name"] if name.startswith("rewards/")}, run.step
    stored.dataset("tone").delete(yes=True)
    with hosting() as server:
        assert run.resume().wait().status == "finished"
    assert server.requests and all(RUBRIC in str(request["messages"]) for request in server.requests)
    assert "rewards/taste:tone/mean" in parts
    assert parts <= set(run.metrics().query(f"step > {step}")["name"])


@with_everything
def test_stored_runs_and_comparisons_follow_a_rename(stored):
    stored.dataset("taste").rename("new")
    assert stored.run("tuned").to_dict()["dataset"] == "new"
    assert stored.compare("base", "tuned", dataset="new", max_new_tokens=4).name == "arena"
