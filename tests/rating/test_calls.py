"""Voting on answers that call tools, and typing a call's arguments."""

import json

import pytest

import lab
from agent_rows import TOOLS, call, calling
from chat_server import serving
from lab import LabError
from lab.api.services.datasets import DatasetService
from lab.config.round import RoundSettings
from lab.store import rounds
from lab.tools import as_fields, from_fields
from lab.types import Answer, ToolCall

KINDS = {
    "word": {"type": "string"},
    "number": {"type": "integer"},
    "optional": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "named": {"$ref": "#/$defs/word"},
    "anything": {},
}
TYPED = [{"function": {"name": "f", "parameters": {"properties": KINDS, "$defs": {"word": KINDS["word"]}}}}]


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("word", "12", "12"),
        ("word", "true", "true"),
        ("word", '""', ""),
        ("word", "two\nlines ", "two\nlines "),
        ("number", "12", 12),
        ("number", '"12"', "12"),
        ("optional", "12", "12"),
        ("optional", "null", None),
        ("optional", '"null"', "null"),
        ("named", "12", "12"),
        ("anything", '[1, "é"]', [1, "é"]),
        ("anything", "NaN", "NaN"),
    ],
)
def test_an_argument_is_typed_as_it_is_shown_and_read_by_its_schema(name, text, value):
    assert from_fields("f", [(name, text), ("left empty", "")], TYPED).values == {name: value}
    assert as_fields(ToolCall("f", json.dumps({name: value})), TYPED) == [(name, text)]


@pytest.fixture
def data(ws):
    mint, sage = (calling(call(plant=plant)) for plant in ("mint", "sage"))
    row = {"prompt": "Any herbs?", "a": [mint], "b": [sage], "tools": TOOLS}
    return ws.import_file([row], dataset="d", split="train")


def test_a_script_votes_on_calls_by_their_texts_and_edits_them(data):
    mint, sage = data.responses()["text"]
    with pytest.raises(LabError, match="'plant' is a required property"):
        data.vote(1, mint, sage, edit=calling(call()))
    with pytest.raises(LabError, match="same as a response"):
        data.vote(1, mint, sage, edit=calling(call(id="another", plant="mint")))
    data.vote(1, sage, mint, edit=calling(call(plant="thyme")))
    assert data.votes()["text"].tolist() == ['[Calls check_stock with {"plant": "thyme"}]', sage, mint]


def test_a_backup_carries_calls_and_an_undo_takes_them_away(ws, data, tmp_path):
    texts = data.responses()["text"].tolist()
    ws.backup(tmp_path / "copy")
    assert lab.Workspace(tmp_path / "copy").dataset("d").responses()["text"].tolist() == texts
    later = {"prompt": "Any herbs?", "response": [calling(call(plant="dill"))], "tools": TOOLS}
    ws.undo(ws.import_file([later], dataset="d", kind="responses").last_import.import_id, yes=True)
    assert data.responses()["text"].tolist() == texts


def test_a_search_finds_a_prompt_by_a_call_in_it(ws, data):
    turns = [
        {"role": "user", "content": "Well?"},
        calling(call(plant="dill")),
        {"role": "tool", "content": "3"},
    ]
    ws.import_file([{"prompt": turns, "tools": TOOLS}], dataset="d")
    assert DatasetService(ws).find("d", "check_stock DILL", {}, limit=5).total == 1


def test_a_comparison_parts_answers_by_their_calls_and_its_judge_sees_no_reasoning(ws):
    plants = {"old": ("mint", "sage"), "new": ("mint", "thyme")}
    for source, asked_for in plants.items():
        said = [
            {**calling(call(plant=plant)), "reasoning_content": f"{source} secret"} for plant in asked_for
        ]
        rows = [{"prompt": f"Herb {n}?", "response": [turn], "tools": TOOLS} for n, turn in enumerate(said)]
        ws.import_file(rows, dataset="d", source_name=source, split="test")
    with serving() as server:
        server.reply = lambda question: "Verdict: " + "AB"[question.index("sage") < question.index("thyme")]
        comparison = ws.compare("answers:new", "answers:old", dataset="d", scorer=server.spec)
    questions = [request["messages"][-1]["content"] for request in server.requests]
    assert (comparison.win_rate, len(questions)) == (0.75, 2)
    assert all("How many of a plant" in question and "secret" not in question for question in questions)
    assert '[Calls check_stock with {"plant": "thyme"}]' in comparison.answers()["text"].tolist()


def test_a_rounds_candidates_keep_their_calls_and_reasoning(ws, data):
    one = rounds.add(ws._db, data._id, RoundSettings(model="m", votes=1), "m", [])
    answer = Answer("", calls=(ToolCall.of(call(plant="dill")), ToolCall("", "{oops")), reasoning="Hm.")
    rounds.add_candidate(ws._db, one.id, 1, "m", 0, answer)
    ((_, stored),) = rounds.candidates(ws._db, one.id)[1]
    assert stored.to_dict() == answer.to_dict()


def test_removing_one_call_leaves_the_other(data):
    _, sage = data.responses()["text"]
    data.remove(responses=1, yes=True)
    assert data.responses()["text"].tolist() == [sage]
