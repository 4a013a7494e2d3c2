"""Long work finishes while somebody else writes to the workspace, or renames the dataset under it."""

import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from itertools import count

import pytest

import lab
import tiny
from chat_server import serving
from lab.analysis.checks import probes
from lab.api.services.monitor import Monitor
from lab.api.services.rating import RaterRequest, Rating
from lab.store import queues, registry
from lab.workflows.evaluate import reports

ROUND = {"votes": 4, "scorer": "longer", "candidates": 4, "max_new_tokens": 4, "max_steps": 1, "strength": 1}
WRITER = """
import itertools, sys, time, lab
ws = lab.Workspace(sys.argv[1])
for n in itertools.count():
    ws.dataset("theirs", create=True).configure(guidelines=str(n))
    print(n, flush=True)
    time.sleep(0.1)
"""
KILLED_RENAME = """
import itertools, os, signal, sys, lab
data, statements = lab.Workspace(sys.argv[1]).dataset("taste"), itertools.count()
data._db._connection.set_trace_callback(
    lambda _: next(statements) == int(sys.argv[2]) and os.kill(os.getpid(), signal.SIGKILL)
)
data.rename("new").counts
"""


@pytest.fixture
def data(voted, in_process, monkeypatch):
    few = probes.shipped()[:4]
    monkeypatch.setattr(probes, "shipped", lambda: few)
    return voted.dataset("taste")


@pytest.fixture
def rename_again(data):
    """Each call gives the dataset a new name, through another connection."""
    theirs, numbers = lab.Workspace(data._db.root).dataset("taste"), count(1)
    return lambda *_: theirs.rename(f"name-{next(numbers)}")


@contextmanager
def second_writer(ws):
    """Gives a function that returns after the other process has written again."""
    with subprocess.Popen([sys.executable, "-c", WRITER, ws.path], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()

            def wait_for_a_write(*_):
                seen = written(ws)
                while int(process.stdout.readline()) <= seen:
                    pass

            yield wait_for_a_write
            assert process.poll() is None
        finally:
            process.kill()


def written(ws):
    return int(lab.Workspace(ws.path).dataset("theirs").configure().guidelines)


def test_a_round_a_comparison_and_a_rename_finish_beside_a_second_writer(ws, data, tiny_model, monkeypatch):
    from lab.workflows.round import steps

    with second_writer(ws) as wait_for_a_write:
        request = steps._submit
        monkeypatch.setattr(steps, "_submit", lambda *given: (wait_for_a_write(), request(*given))[1])
        one = data.round(tiny_model, **ROUND)
        verdict = ws.compare(one.run, tiny_model, dataset=data, scorer="longer", max_new_tokens=3)
        for name in ("first", "second", "third"):
            wait_for_a_write()
            data.rename(name)
    assert (one.state, one.run.status, verdict.prompts) == ("finished", "finished", data.counts.test_prompts)
    assert one.run.to_dict()["dataset"] == ws.comparisons()[0].dataset == "third"


def test_a_round_and_a_comparison_follow_a_dataset_that_is_renamed_at_every_step(
    ws, data, tiny_model, rename_again
):
    one = data.round(tiny_model, progress=rename_again, **ROUND)
    asked = {"dataset": data, "scorer": "longer", "max_new_tokens": 3}
    verdict = ws.compare(one.run, tiny_model, progress=rename_again, **asked)
    rename_again()
    assert (one.state, verdict.prompts) == ("finished", data.counts.test_prompts)
    assert [found.name for found in ws.datasets()] == [data.name] != ["taste"]
    assert one.run.to_dict()["dataset"] == ws.comparisons()[0].dataset == data.name
    assert ws.compare(one.run, tiny_model, **asked).name == verdict.name and len(ws.comparisons()) == 1


def test_an_import_and_a_scorers_report_follow_a_rename(ws, data, rename_again):
    rows = [{"prompt": f"New {n}", "chosen": "a", "rejected": "bb"} for n in range(3)]
    imported = tiny.add_rows(ws, "taste", rows, progress=rename_again)
    ws.evaluate("shorter", data, progress=rename_again)
    assert [found.name for found in ws.datasets()] == [imported.name] != ["taste"]
    assert len(data.prompts()) == 63 and reports(ws._db)[0].dataset == data.name


def test_a_rater_meets_no_error_when_the_dataset_is_renamed_within_a_request(
    ws, data, rename_again, monkeypatch
):
    rating, every = Rating(ws), queues.every
    page = rating.desk("ana", RaterRequest(source="taste"), arena=False)

    def renamed_after_each_look(db):
        found = every(db)
        if not db._connection.in_transaction:
            rename_again()
        return found

    monkeypatch.setattr(queues, "every", renamed_after_each_look)
    on_screen = {"source": "taste", "queue": page.chosen.id}
    for action in ("vote", "undo", "skip", "restore", "vote"):
        token = page.undo if action == "undo" else page.item.token
        page = rating.desk(
            "ana", RaterRequest(action=action, token=token, ranks=[1, 2], **on_screen), arena=False
        )
    assert len(rating.past_votes("ana", RaterRequest(**on_screen), 5)) == 1


def test_a_rename_that_is_killed_is_whole_or_untouched(ws, data, train, tiny_model, tmp_path):
    train("dpo", name="tuned", max_steps=1)
    ws.compare("tuned", tiny_model, dataset=data, scorer="longer", max_new_tokens=3)
    ws.evaluate("shorter", data)
    registry.add(ws._db, "scorer", "ours", registry.Entry("taste:taste"))
    outcomes = []
    for statement in count():
        root = ws.backup(tmp_path / f"copy-{statement}")
        code = subprocess.run([sys.executable, "-c", KILLED_RENAME, root, str(statement)]).returncode
        copy = lab.Workspace(root)
        names = {
            *(found.name for found in copy.datasets()),
            copy.run("tuned").to_dict()["dataset"],
            copy.comparisons()[0].dataset,
            reports(copy._db)[0].dataset,
            registry.entries(copy._db, "scorer")["ours"].spec.removeprefix("taste:"),
        }
        assert code == -signal.SIGKILL and names in ({"taste"}, {"new"})
        outcomes += names
        shutil.rmtree(root)
        if names == {"new"}:
            break
    assert len(outcomes) > 4


def test_a_run_keeps_its_own_dataset_when_another_takes_the_name(ws, data, train):
    tiny.add_text(ws, "text", sentences=20)
    online = {"reward": "shorter", "max_completion_length": 2, "ptx_coef": 0.1, "ptx_dataset": "text"}
    before = train("ppo", max_steps=1, **online)
    data.rename("old")
    ws.dataset("text").rename("corpus")
    tiny.add_votes(ws, "taste")
    after = train("dpo", max_steps=1)
    ws.dataset("taste").rename("new")
    assert [run.to_dict()["dataset"] for run in (before, after)] == ["old", "new"]
    assert [run.spec.dataset for run in Monitor(ws).runs()] == ["new", "old"]
    assert Monitor(ws).lineage(before.name).runs[0].dataset == "old"
    clone = before.clone()
    assert (clone.to_dict()["dataset"], clone.config["ptx_dataset"]) == ("old", "corpus")

    data.delete(yes=True)
    tiny.add_votes(ws, "taste").rename("newest")
    assert before.to_dict()["dataset"] == "taste"
    with pytest.raises(lab.LabError, match="has been deleted"):
        data.prompts()


def test_a_comparison_by_an_endpoint_judge_is_found_again_after_a_rename(ws, data, tiny_model, tiny_gpt2):
    with serving() as server:
        asked = {"dataset": data, "scorer": server.spec, "max_new_tokens": 3}
        first = ws.compare(tiny_model, tiny_gpt2, **asked)
        data.rename("new")
        assert ws.compare(tiny_model, tiny_gpt2, **asked).name == first.name and len(ws.comparisons()) == 1


def test_a_number_names_a_dataset_and_is_never_taken_for_an_id(ws, data):
    with pytest.raises(lab.LabError, match='no dataset "1"'):
        ws.dataset(1)
