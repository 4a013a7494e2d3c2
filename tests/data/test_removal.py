"""Removing, retracting, deleting and renaming, and what each says first."""

import io
import json
import time
from dataclasses import replace

import pytest

import lab
import tiny
from lab.api.services.datasets import DatasetService, removal
from lab.api.services.rating import RaterRequest, Rating
from lab.config.parse import stage_config
from lab.data import snapshot
from lab.data.export_rows import Export
from lab.rating import pool, queue, voting
from lab.rating.statistics import StatisticsFollower
from lab.runs.folder import RunFolder
from lab.runs.records import RunSpec, RunState
from lab.store import comparisons, datasets, votes
from lab.types import Answer, Vote
from lab.workflows.evaluate import reports
from rate_app import add_dataset, exported, stored_votes
from recorded_runs import make_checks, make_comparison

ROWS = [
    {"prompt": f"Ask {n}", "chosen": f"good {n}", "rejected": f"bad {n}", "rater": rater, "topic": topic}
    for n, (rater, topic) in enumerate([("ana", "tea"), ("ana", "tea"), ("bo", "cake")])
]


@pytest.fixture
def data(ws):
    return tiny.add_rows(ws, "d", ROWS)


@pytest.fixture
def run(ws, cli):
    return lambda *words: cli(*words, "--workspace", ws.path)


def freeze(ws, name, stage, dataset="d", **settings):
    """A finished run's folder, with its data and no model."""
    frozen, summary = snapshot.take(ws._db, dataset, config := stage_config(stage, settings))
    snapshot.write(frozen, folder := RunFolder(ws.path / "runs" / name))
    spec = RunSpec(name, stage, None, dataset, config.model_dump(mode="json"), time.time(), summary)
    keys = {dataset: datasets.get(ws._db, dataset).key}
    folder.initialise(replace(spec, dataset_keys=keys), RunState("finished"))
    return folder


@pytest.mark.parametrize(
    ("words", "taken", "left"),
    [
        ("undo 1", "3 prompts, 6 responses and 3 votes", 0),
        ("dataset remove d --where topic=tea", "2 prompts, 4 responses and 2 votes", 1),
        ("dataset remove d --search ASK --where topic=tea --prompt 2", "1 prompt, 2 responses and 1 vote", 2),
        ("dataset remove d --response 1 --response 6", "2 responses and 2 votes", 1),
        ("dataset remove d --source import --where topic=cake", "2 responses and 1 vote", 2),
        ("dataset retract d ana", "2 votes", 1),
    ],
)
def test_a_command_says_what_it_will_remove_and_asks_first(data, run, monkeypatch, words, taken, left):
    for answer in ("", "n\n"):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        code, out, err = run(*words.split())
        assert (code, out) == (2, "") and f"This removes {taken}, for good." in err and "--yes" in err
    preview = json.loads(run(*words.split(), "--preview", "--json")[1])
    assert data.counts.votes == 3 and preview["removed"] is False
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert json.loads(run(*words.split(), "--json")[1]) == {**preview, "removed": True}
    assert data.counts.votes == left == 3 - preview["votes"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("undo 7", "There is no import 7"),
        ("dataset remove d", "Say what to remove"),
        ("dataset remove d --prompt 4", "has no prompt 4"),
        ("dataset remove d --response 7", "has no response 7"),
        ("dataset remove d --where topik=tea", 'Did you mean "topic"'),
        ("dataset remove d --where topic", "COLUMN=VALUE"),
        ("dataset remove d --search nowhere", "Nothing in"),
        ("dataset remove d --source nobody", "There is no source"),
        ("dataset remove d --comparison none", "There is no comparison"),
        ("dataset retract d anna", 'Did you mean "ana"'),
        ("dataset delete e", "There is no dataset"),
    ],
)
def test_a_removal_that_names_nothing_here_is_refused(ws, data, run, words, said):
    add_dataset(ws, "other", 1)
    code, _, err = run(*words.split(), "--yes")
    assert code == 2 and said in err
    assert (data.counts.responses, ws.dataset("other").counts.responses) == (6, 2)


def test_the_listing_gives_the_ids_that_the_other_commands_take(data, run):
    (listed,) = json.loads(run("datasets", "--json")[1])
    assert (listed["name"], listed["votes"], listed["raters"]) == ("d", 3, {"ana": 2, "bo": 1})
    assert listed["imports"][0]["import_id"] == data.last_import.import_id
    found = json.loads(run("datasets", "d", "--where", "topic=tea", "--limit", 1, "--json")[1])
    assert (found["matches"], [prompt["prompt_id"] for prompt in found["prompts"]]) == (2, [1])
    assert "response 5 (import): good 2" in run("datasets", "d", "--search", "2")[1]


def test_python_asks_too_and_takes_no_answer_as_no(ws, data, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    with pytest.raises(lab.LabError, match="yes=True"):
        data.delete()
    assert "This removes 3 prompts, 6 responses and 3 votes" in capsys.readouterr().out
    monkeypatch.setattr("sys.stdin", io.StringIO("yes\n"))
    assert data.remove(prompts=data.prompts().query("topic == 'tea'")["prompt_id"]).prompts == 2
    assert data.remove(responses=data.responses()["response_id"][0], yes=True).votes == 1
    with pytest.raises(lab.LabError, match="Nothing in"):  # An empty choice is not every prompt.
        data.remove(prompts=[], source="import", yes=True)
    assert list(data.responses()["text"]) == ["bad 2"]


def test_nothing_goes_that_was_not_in_the_question(ws, data):
    proposal = DatasetService(ws).propose(removal.remove, "d", prompts=[1])
    data.vote(1, "bad 0", "good 0", rater="cy")
    with pytest.raises(lab.LabError, match="has changed"):
        proposal.carry_out()
    assert data.counts.votes == 4


def test_a_removal_names_the_runs_that_hold_a_copy_and_leaves_them_whole(ws, data):
    ws.import_file([{"text": "First page."}, {"text": "A long page. " * 50}], "d", kind="text")
    frozen = freeze(ws, "dpo", "dpo").data / "train.jsonl"
    freeze(ws, "without-bo", "dpo", exclude_raters=["bo"])
    freeze(ws, "sft", "sft")
    freeze(ws, "grpo", "grpo", reward="shorter")
    freeze(ws, "pretrain", "pretrain")
    later = tiny.add_rows(ws, "d", [{**ROWS[0], "rater": "cy"}, {**ROWS[0], "prompt": "New"}]).last_import
    before = frozen.read_bytes()

    def holders(planner, *what, **options):
        return DatasetService(ws).propose(planner, *what, **options).removal.runs

    assert holders(removal.remove, "d", prompts=[3]) == ["dpo", "grpo", "sft"]
    assert holders(removal.retract_rater, "d", "bo") == ["dpo", "sft"]
    assert holders(removal.undo_import, 2) == ["pretrain"]
    assert holders(removal.undo_import, later.import_id) == []
    said = data.delete(yes=True).outcome[-1]
    assert said.startswith("Runs that still hold a copy: dpo, grpo, pretrain, sft, without-bo.")
    assert frozen.read_bytes() == before and len(ws.runs()) == 5


def test_a_ranking_keeps_its_order_without_a_removed_response_and_an_open_item_goes(ws):
    add_dataset(ws, "d", {"p": ["a", "b", "c"]}, overlap=3)
    db, data = ws._db, ws.dataset("d")
    data.vote(1, "c", "b", "a", rater="ana")
    data.vote(1, "b", "a", rater="bo")
    item = queue.current(db, "d", "cy", ranking=True)
    data.remove(responses=[2], yes=True)
    assert stored_votes(ws, "d") == [("ana", [["c"], ["a"]])]
    with pytest.raises(lab.LabError, match="removed"):
        voting.cast(db, item.token, "cy", voting.Ballot([1, 2, 3]))
    assert {answer.text for answer in queue.current(db, "d", "cy").answers} == {"a", "c"}
    voting.undo(db, "d", "ana")
    assert len(queue.current(db, "d", "ana").answers) == 2 and stored_votes(ws, "d") == []


def test_work_that_holds_a_removed_id_stops_and_never_lands_on_another_row(ws, data):
    data.remove(prompts=[3], yes=True)
    data.remove(responses=[4], yes=True)
    add_dataset(ws, "d", {"Ask 1": ["another"], "New": ["x"]})
    with pytest.raises(lab.LabError, match="removed"):
        datasets.add_response(ws._db, 3, Answer("Late"), "model")
    with pytest.raises(lab.LabError, match="removed"):
        votes.add(ws._db, Vote(2, "judge", "scorer", ((3,), (4,)), ()), "late")


def test_retracting_a_rater_gives_the_exports_that_leave_them_out(ws, data):
    data.configure(overlap=2)
    item = queue.current(ws._db, "d", "bo")
    voting.cast(ws._db, item.token, "bo", voting.Ballot([1, 1], edit="mine"))
    kinds = ("pairs", "sft", "unpaired", "votes", "sheet")
    before = {kind: exported(ws, "d", kind) for kind in kinds}
    without = {kind: list(Export(ws._db, "d", kind, None, ["bo"]).rows()) for kind in kinds}
    assert data.retract("bo", yes=True).votes == 2
    for kind in kinds:
        assert exported(ws, "d", kind) == without[kind] != before[kind]
    assert pool.progress_of(ws._db, "d", "bo").judged == 0 == data.counts.demonstrations


def test_a_comparison_goes_with_its_votes_or_when_it_has_no_prompt_left(ws):
    make_comparison(ws._db, "arena", ["a", "b"], prompts=3)
    make_comparison(ws._db, "judged", ["a", "b"], "shorter", prompts=3)
    for rater in ("ana", "bo"):
        voting.cast(ws._db, queue.current(ws._db, 1, rater).token, rater, voting.Ballot([1, 2]))
    data = ws.dataset("held-out")
    assert data.retract("bo", yes=True).votes == 1 == ws.comparison("arena").to_dict()["votes"]
    assert 'The comparison "judged" loses 1 test prompt' in " ".join(data.remove(prompts=[3], yes=True).notes)
    assert ws.comparison("judged").prompts == 2
    assert ws.delete_comparison("arena", yes=True).taken == '1 vote and the comparison "arena"'
    assert Rating(ws).desk("ana", RaterRequest(source="1"), arena=True) is None
    assert data.remove(search="Prompt", yes=True).comparisons == ["judged"] and ws.comparisons() == []


def test_runs_reports_comparisons_and_open_pages_follow_a_rename(ws, data, run):
    for source in ("old", "newer"):
        rows = [{"prompt": f"Test {n}", "response": f"{source} {n}"} for n in range(3)]
        tiny.add_rows(ws, "d", rows, split="test", kind="responses", source_name=source)

    def compared(dataset):
        models = "answers:old", "answers:newer"
        return [ws.compare(*models, dataset=dataset, scorer=scorer).name for scorer in (None, "shorter")]

    names = compared("d")
    freeze(ws, "tuned", "dpo")
    ws.evaluate("shorter", "d")
    data.configure(overlap=2)
    page = Rating(ws).desk("cy", RaterRequest(source="d"), arena=False)
    add_dataset(ws, "another", 1)
    assert "already a dataset" in run("dataset", "rename", "d", "another")[2]
    assert run("dataset", "rename", "d", "e")[0] == 0

    assert compared("e") == names and len(ws.comparisons()) == 2
    assert ws.run("tuned").to_dict()["dataset"] == reports(ws._db)[0].dataset == "e"
    ballot = RaterRequest(
        source="d", queue=page.chosen.id, action="vote", token=page.item.token, ranks=[1, 2]
    )
    assert Rating(ws).desk("cy", ballot, arena=False).chosen.dataset == "e"
    assert len(Rating(ws).past_votes("cy", RaterRequest(source="d", queue=page.chosen.id), 5)) == 1
    notes = ws.dataset("e").remove(source="old", yes=True).notes
    assert notes[-1] == f"Comparisons that keep their own copy of some responses: {', '.join(names)}."


def test_statistics_follow_removals_and_a_name_that_passes_to_another_dataset(ws, data):
    follower = StatisticsFollower(ws._db, "d")
    assert follower.read().counts == data.counts
    ws.undo(
        tiny.add_rows(ws, "d", [{**ROWS[0], "chosen": "bad 0", "rejected": "good 0"}]).last_import.import_id,
        yes=True,
    )
    data.remove(prompts=[3], yes=True)
    assert follower.read().counts == data.counts
    add_dataset(ws, "other", 5)
    data.delete(yes=True)
    assert ws.dataset("other").rename("d").counts == follower.read().counts


def stored_bytes(ws):
    return b"".join(file.read_bytes() for file in ws.path.glob("lab.db*"))


def test_removed_text_is_nowhere_in_the_databases_files(ws, data):
    secret = [{"prompt": "My card is 4111", "chosen": "A long reply about 4111", "rejected": "4111"}]
    tiny.add_rows(ws, "d", secret)
    assert len(ws.evaluate("shorter", "d", scope="unseen").worst) == 4 and b"4111" in stored_bytes(ws)
    data.remove(search="card", yes=True)
    assert b"My card" not in stored_bytes(ws) and b"reply about" not in stored_bytes(ws)
    assert len(reports(ws._db)[0].worst) == 3


def test_a_removed_test_prompt_is_no_longer_an_example_of_harm(ws):
    make_comparison(ws._db, "c", ["new", "old"], "judge", checks=make_checks(relevance=0.1)[2])

    def quoted():
        (checked,) = comparisons.every(ws._db)[0].checked.values()
        return [example.prompt for check in checked.checks for example in check.worst]

    first, *others = quoted()
    data = ws.dataset("held-out")
    data.remove(prompts=data.prompts().query(f"prompt == '{first}'")["prompt_id"], yes=True)
    assert quoted() == others != []
