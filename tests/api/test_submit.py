from concurrent.futures import ThreadPoolExecutor

import pytest

import lab
import tiny
from lab import LabError
from lab.runs import control
from lab.train import memory


@pytest.fixture
def never_started(monkeypatch):
    monkeypatch.setattr(control, "launch", lambda folder, devices: None)


def test_a_double_click_starts_one_run(voted, tiny_model, never_started):
    def click(_):
        return lab.Workspace(voted.path).train("dpo", model=tiny_model, dataset="taste").name

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(click, range(4))) == {"taste-dpo"}
    assert voted.train("dpo", model=tiny_model, dataset="taste", beta=0.2).name == "taste-dpo-2"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"learning_rat": 1}, "learning_rate"),
        ({"weight_deca": 1}, "weight_decay"),
        ({"dataset": "tast"}, "taste"),
        ({"model": "nonesuch"}, "hub id"),
        ({"name": "../out"}, "name"),
        ({"stop_on": "overfiting"}, "overfitting"),
        ({"devices": "cuda:7"}, "This machine has"),
        ({"scorer_votes": False}, "no decided pairs"),
        ({"callbacks": [print]}, "not a callback"),
        ({"callbacks": [lab.PPOCallback()]}, "Only PPO"),
    ],
)
def test_a_bad_request_is_refused_and_writes_nothing(voted, tiny_model, changes, words):
    with pytest.raises(LabError, match=words):
        voted.train("dpo", **{"model": tiny_model, "dataset": "taste", **changes})
    assert not list(voted.path.glob("runs/[!.]*"))


def test_any_trl_option_passes_through(build):
    assert build("dpo", weight_decay=0.25).args.weight_decay == 0.25


def test_a_name_is_never_overwritten(train):
    train("sft", name="mine", max_steps=1)
    with pytest.raises(LabError, match="already a run"):
        train("sft", name="mine", max_steps=1)


def test_a_clone_keeps_all_but_the_changes_even_a_function(train):
    first = train("grpo", reward=tiny.kindness, rollouts=8, rollout_batch_size=8, max_completion_length=4)
    second = first.clone("again", beta=0.5).wait()
    assert {key for key, value in second.config.items() if first.config[key] != value} == {"beta"}


def test_a_run_that_cannot_fit_in_memory_fails_before_it_loads(train, monkeypatch):
    monkeypatch.setattr(memory, "room", lambda ranks: 10**5)
    run = train("dpo")
    assert run.status == "failed" and "not enough memory" in run.error and run.step == 0
