import pytest

import tiny
from lab import LabError
from lab.api.services.registry import Registry


def test_generating_tops_up_the_train_prompts_alone(ws, tiny_model):
    data = ws.dataset("d", create=True)
    data.add_prompts(tiny.PROMPTS[:3], split="train")
    data.add_prompts(tiny.PROMPTS[3], split="test")
    assert [data.generate(tiny_model, n, max_new_tokens=6) for n in (2, 2, 3)] == [6, 0, 3]
    assert set(data.responses()["split"]) == {"train"}


def test_a_scorer_votes_once_and_a_changed_one_replaces_its_votes(voted):
    data = voted.dataset("taste")
    assert data.judge(tiny.kindness) == 0

    def kindness(prompts, completions):
        return [-score for score in tiny.kindness(prompts, completions)]

    assert data.judge(kindness) == data.counts.votes == 60
    votes = data.votes()
    assert set(votes["kind"]) == {"scorer"}
    assert max(tiny.kindness([], votes.query("rank == 1")["text"])) < 0


def test_judging_with_nothing_to_choose_between_says_how_to_get_some(ws):
    ws.dataset("d", create=True).add_prompts("Hello")
    with pytest.raises(LabError, match="lab generate d"):
        ws.dataset("d").judge("shorter")


def test_a_browser_names_a_folder_or_code_only_once_it_is_registered(ws, tiny_model):
    code = f"python:{tiny.__file__}:kindness"
    for check, name in [
        (Registry(ws).model, tiny_model),
        (Registry(ws).scorer, code),
        (Registry(ws).scorer, f"reward:{tiny_model}"),
    ]:
        with pytest.raises(LabError, match="lab register"):
            check(name)
    Registry(ws).register("model", "ours", tiny_model)
    Registry(ws).register("scorer", "kind", code)
    assert (Registry(ws).model("ours"), Registry(ws).scorer("kind")) == (tiny_model, code)
