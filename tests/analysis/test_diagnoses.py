"""The traces are what real runs logged. record_traces.py makes them again, and says how each was provoked."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

import tiny
from lab.analysis.curves.diagnoses import NAMES, diagnose
from lab.errors import LabError
from lab.runs.records import DataSummary, Point, Sample
from lab.types import user_turn
from recorded_runs import log, make_run

TRACES = {path.stem: path for path in sorted((Path(__file__).parent / "traces").glob("*.json"))}
HEALTHY = [name for name in TRACES if name.startswith("healthy")]


def replay(root, name):
    """Writes the trace into a run step by step, and gives the run's folder after each."""
    curves = json.loads(TRACES[name].read_text())
    stage, total_steps, validation, beta, answers = map(curves.pop, list(curves)[:5])
    folder = make_run(root, name, stage, config={"beta": beta}, data=DataSummary(validation=validation))
    folder.update(total_steps=total_steps)
    by_step = defaultdict(dict)
    for metric, values in curves.items():
        for step, value in values.items():
            by_step[int(step)][metric] = value
    for step, values in sorted(by_step.items()):
        folder.metrics.append([Point(step, 0, values)])
        folder.samples.append(Sample(step, user_turn(""), text, True) for text in answers.get(str(step), []))
        yield folder


def at_the_end(root, name):
    *_, folder = replay(root, name)
    return {found.name: found for found in diagnose(folder)}


@pytest.mark.parametrize("name", [name for name in TRACES if name not in HEALTHY])
def test_a_run_made_to_go_wrong_gets_its_diagnosis(tmp_path, name):
    assert name.partition("-")[0] in at_the_end(tmp_path, name)


def test_every_diagnosis_has_a_trace():
    assert set(NAMES) <= set(TRACES)


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_run_is_never_diagnosed_at_any_step(tmp_path, name):
    assert [found for folder in replay(tmp_path, name) for found in diagnose(folder)] == []


def test_reward_rising_as_all_answers_become_one_is_said_with_the_answer(tmp_path):
    (found,) = at_the_end(tmp_path, "collapse").values()
    assert found.evidence.startswith("Reward rose from")
    assert "answers that differ from one another fell" in found.evidence
    assert found.evidence.endswith("A recent answer: “It is warm”")


def test_answers_that_differ_only_in_a_word_have_collapsed_too(tmp_path):
    run = make_run(tmp_path, "run", "ppo")
    log(run, {step: {"reward": step / 10, "completions/distinct": 1.0} for step in range(1, 11)})
    run.samples.append(Sample(1, [], prompt, True) for prompt in tiny.PROMPTS[::7])
    assert diagnose(run) == []
    run.samples.append(Sample(10, [], f"{thing} is what I love more than all", True) for thing in tiny.THINGS)
    assert [found.name for found in diagnose(run)] == ["collapse"]


@pytest.mark.parametrize("name", ["flat_reward", "flat_reward-grpo"])
def test_a_flat_reward_is_diagnosed_from_its_second_batch_and_not_blamed_on_the_learning_rate(tmp_path, name):
    found = [[found.name for found in diagnose(folder)] for folder in replay(tmp_path, name)]
    first = found.index(["flat_reward"])
    assert 2 < first <= 5 and found == [[]] * first + [["flat_reward"]] * (len(found) - first)


def test_a_flat_part_of_a_reward_is_named_until_it_varies(tmp_path):
    run = make_run(tmp_path, "run", "grpo", rewards=["right", "short", "absent"])

    def evidence(step, right_std):
        parts = {"right/mean": 0.1, "right/std": right_std, "short/mean": 2, "short/std": 1}
        values = {f"rewards/{name}": value for name, value in parts.items()} | {"completions/unscored": 0}
        log(run, {step: {"reward": 2.1, "reward_std": 1, "rollouts": 64 * step, **values}})
        return diagnose(run)[0].evidence

    assert '"right" has given every answer 0.1 and "absent" has scored no answer.' in evidence(1, 1e-9)
    assert "right" not in evidence(2, 0.3) + evidence(3, 0)


@pytest.mark.parametrize(("answers", "found"), [(5, []), (1, ["collapse"])])
def test_grpo_groups_that_each_settle_on_their_own_answer_have_not_collapsed(tmp_path, answers, found):
    run = make_run(tmp_path, "run", "grpo", config={"num_generations": 8})
    distinct = [32, 32, 20, *[answers] * 3]
    log(
        run,
        {step: {"reward": step / 10, "completions/distinct": n / 32} for step, n in enumerate(distinct, 1)},
    )
    assert [one.name for one in diagnose(run)] == found


def test_a_quoted_answer_cannot_steer_a_terminal(tmp_path):
    assert at_the_end(tmp_path, "chosen_falling")["chosen_falling"].evidence.isprintable()


def test_a_run_that_recovers_or_is_rolled_back_is_no_longer_flagged(tmp_path):
    run = make_run(tmp_path, "run", "ppo")

    def drift(steps, kl):
        log(run, {step: {"reward": step, "kl": kl} for step in steps})
        return [found.name for found in diagnose(run)]

    assert drift(range(1, 6), 90.0) == ["runaway_kl"]
    assert drift(range(6, 9), 2.0) == []
    run.metrics.cut_to(0)
    assert drift(range(1, 3), 90.0) == []


def test_steps_that_are_not_numbers_are_passed_over(tmp_path):
    run = make_run(tmp_path, "run", "sft")
    log(run, {step: {"loss": 2.0 if step % 9 else float("nan")} for step in range(1, 3001)})
    (found,) = diagnose(run)
    assert found.evidence == "Training loss went from 2.000 to 2.000 in 3000 steps."


def test_a_diagnosis_stops_a_run_and_resuming_carries_on_past_it(voted, tiny_model, in_process):
    settings = {"max_steps": 30, "learning_rate": 1e-9, "samples": 0, "stop_on": "not_learning"}
    steered = voted.train("dpo", model=tiny_model, dataset="taste", strength=1, **settings)
    assert steered.status == "finished" and not steered.diagnoses()
    run = voted.train("dpo", model=tiny_model, dataset="taste", recipe="standard", **settings)
    assert run.status == "stopped" and run.step < 30
    assert [found.name for found in run.diagnoses()] == ["not_learning"]
    assert "Stopped by stop_on: Nothing is being learned." in run.to_dict()["notes"]
    assert (run.resume().status, run.step) == ("finished", 30)


def test_an_unknown_diagnosis_to_stop_on_is_refused(voted, tiny_model):
    with pytest.raises(LabError, match='Did you mean "collapse"'):
        voted.train("dpo", model=tiny_model, dataset="taste", stop_on="colapse")
