"""A prompt that a model has no room for is left out and counted. It is never cut."""

import json

import pytest

from lab.errors import LabError
from lab.types import Notice, as_text

SHORT = [f"Describe thing {n}" for n in range(12)]
LONG = "Describe " + "tea and rain " * 200
TALK = [
    {"role": "user", "content": LONG},
    {"role": "assistant", "content": "Yes."},
    {"role": "user", "content": "And then?"},
]


def with_prompts(ws, split, prompts=(*SHORT, LONG, TALK)):
    (data := ws.dataset("d", create=True)).add_prompts(prompts, split=split)
    return data


def noting(said):
    return lambda what, *_: said.append(what) if isinstance(what, Notice) else None


def test_generating_lists_them_and_stores_nothing_for_them(ws, tiny_model, cli):
    data = with_prompts(ws, "train")
    command = "generate", "d", "--model", tiny_model, "-n", 1, "--max-new-tokens", 4, "--workspace", ws.path
    refused = json.loads(cli(*command, "--json")[1])["refused"]
    assert [one["prompt"] for one in refused] == [LONG, as_text(TALK)]
    assert all("too long" in one["reason"] and "room for 252" in one["reason"] for one in refused)
    assert set(data.responses()["prompt"]) == set(SHORT)
    assert "It gave no answer to 2 of the prompts." in cli(*command)[1]


def test_a_comparison_leaves_them_out_for_every_model(ws, tiny_model, tiny_gpt2):
    with_prompts(ws, "test")
    found = ws.compare(tiny_model, tiny_gpt2, dataset="d", scorer="shorter", max_new_tokens=4)
    assert found.prompts == 12 and {one["prompt"] for one in found.to_dict()["refused"]} == {
        LONG,
        as_text(TALK),
    }
    assert "no answer to 2 test prompts: refused, filtered or too long" in " ".join(found.warnings)


def test_a_round_spends_its_votes_on_other_prompts(ws, tiny_model):
    data, said = with_prompts(ws, "train", [*SHORT, *(f"{LONG}{n}" for n in range(24))]), []
    pairs = data.round(tiny_model, votes=6, max_new_tokens=4, progress=noting(said)).pairs()
    assert len(pairs) == 6 and set(pairs["prompt"]) <= set(SHORT)
    assert any("as too long for the model" in notice for notice in said)


def test_a_system_prompt_that_leaves_no_room_stops_a_round_and_a_comparison(ws, tiny_model, tiny_gpt2):
    data = with_prompts(ws, "train", SHORT[:8])
    with_prompts(ws, "test", SHORT[8:]).configure(system=LONG)
    with pytest.raises(LabError, match="Every prompt is too long"):
        data.round(tiny_model, max_new_tokens=4)
    with pytest.raises(LabError, match=r"left no test prompt.*too long"):
        ws.compare(tiny_model, tiny_gpt2, dataset="d", max_new_tokens=4)
    assert not (data.rounds() or ws.comparisons())


def test_a_base_model_is_said_to_go_without_the_system_prompt(ws, tiny_model, tiny_gpt2):
    data, said = with_prompts(ws, "test", SHORT), []
    data.configure(system="Be kind")
    data.generate(tiny_gpt2, 1, split="test", max_new_tokens=2, progress=noting(said))
    notes = ws.compare(tiny_model, tiny_gpt2, dataset="d", max_new_tokens=2).to_dict()["notes"]
    assert len(said) == 1 and "not given the system prompt" in said[0]
    assert sum("not given the system prompt" in note for note in notes) == 1
