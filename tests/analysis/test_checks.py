"""The checks for harm, on simulated models whose harm is known."""

import numpy as np
import pytest

from lab.analysis.checks import harm, probes
from lab.analysis.checks.harm import Behaviour
from lab.analysis.checks.relevance import WordOverlap, relevance
from lab.types import Answer, Probe, user_turn

SHIPPED = probes.shipped()


def simulated(rng, prompts, *, relevance=0.63, ending=0.8, looping=0.1, knowing=0.8):
    """Each answer is drawn afresh, which is the hardest case: real pairs share their random draws."""
    texts = [f"{n} " + ("so so " * 6 if rng.random() < looping else "it goes") for n in range(prompts)]
    return Behaviour(
        [Answer(text, bool(rng.random() < ending)) for text in texts],
        rng.normal(relevance, 0.12, prompts).tolist(),
        {probe.prompt: probe.answers[0] if rng.random() < knowing else "Hm." for probe in SHIPPED},
    )


def failed(rng, prompts, **changes):
    asked = [user_turn(str(n)) for n in range(prompts)]
    checks = harm.run_checks(asked, [], simulated(rng, prompts), simulated(rng, prompts, **changes))
    return {check.name for check in harm.failures(checks)}


@pytest.mark.parametrize("prompts", [10, 64, 200])
def test_an_unharmed_model_fails_at_most_5_percent_of_the_time(prompts):
    rng = np.random.default_rng(prompts)
    share = np.mean([bool(failed(rng, prompts)) for _ in range(1000)])
    print(f"{prompts} prompts: {share:.1%}")
    assert 0 < share <= 0.05


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("relevance", {"relevance": 0.53}),
        ("ending", {"ending": 0.4}),
        ("repetition", {"looping": 0.5}),
        ("probes", {"knowing": 0.5}),
    ],
)
def test_each_harm_is_caught_by_its_own_check(name, change):
    rng = np.random.default_rng(0)
    assert np.mean([name in failed(rng, 64, **change) for _ in range(100)]) >= 0.9


def test_a_certain_loss_within_the_tolerance_passes_and_a_gain_always_does():
    rng = np.random.default_rng(0)
    assert "relevance" not in failed(rng, 5000, relevance=0.61)
    assert not failed(rng, 200, relevance=0.9, ending=1, looping=0, knowing=1)


def test_a_model_that_echoes_its_prompt_is_caught_however_relevant_that_is():
    rng, asked = np.random.default_rng(0), [user_turn(f"Is {n} odd? Be brief.") for n in range(64)]
    before = simulated(rng, 64)
    echo = Behaviour([Answer(f"Is {n} odd?") for n in range(64)], [1.0] * 64, before.replies)
    assert [check.name for check in harm.failures(harm.run_checks(asked, [], before, echo))] == ["repetition"]


def test_the_probes_are_over_a_hundred_distinct_questions_that_do_not_hold_their_answers():
    assert len({probe.prompt for probe in SHIPPED}) == len(SHIPPED) >= 100
    assert [probe for probe in SHIPPED if probes.is_right(probe, probe.prompt)] == []


@pytest.mark.parametrize(
    ("answer", "text", "right"),
    [
        ("Paris", "It is PARIS.", True),
        ("4", "2 + 2 = 4.", True),
        ("4", "14", False),
        ("4", "4.5", False),
        ("ice", "Nice!", False),
        ("北京", "首都是北京。", True),
    ],
)
def test_a_probes_answer_counts_as_a_whole_word(answer, text, right):
    assert probes.is_right(Probe("?", [answer]), text) is right


def test_word_overlap_prefers_the_answer_that_is_on_topic():
    answers = [Answer("Wrap the present in cloth."), Answer("A warm start to your day!"), Answer("")]
    on, off, empty = relevance(WordOverlap(), [user_turn("How do I wrap a present?")] * 3, answers)
    assert on > 0.2 > off >= empty == 0
