"""The checks for harm, on simulated models whose harm is known."""

from dataclasses import replace

import numpy as np
import pytest

from lab.analysis import variety
from lab.analysis.checks import harm, probes
from lab.analysis.checks.calls import Attempt
from lab.analysis.checks.harm import Behaviour
from lab.analysis.checks.relevance import WordOverlap, relevance
from lab.types import Answer, Probe, user_turn
from tool_talk import asking, call, calling, result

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


@pytest.mark.parametrize(
    ("chat", "ended_before", "checked"), [(True, 0.4, True), (False, 0.4, False), (False, 0.9, True)]
)
def test_a_base_model_is_checked_for_relevance_and_ending_only_if_it_was_taught_to_answer(
    chat, ended_before, checked
):
    rng, asked = np.random.default_rng(0), [user_turn(str(n)) for n in range(200)]
    before, after = (replace(simulated(rng, 200, ending=share), chat=chat) for share in (ended_before, 0))
    checks = harm.run_checks(asked, [], before, after)
    assert [check.name for check in checks] == ["relevance", "ending"] * checked + ["repetition", "probes"]
    assert [check.name for check in harm.failures(checks)] == ["ending"] * checked


def probed(before, after, own=()):
    same, asked = simulated(np.random.default_rng(0), 10), [user_turn(str(n)) for n in range(10)]
    return harm.run_checks(asked, own, replace(same, replies=before), replace(same, replies=after))[-1]


def test_a_few_unanswered_probes_are_left_out_for_both_models():
    before = {probe.prompt: probe.answers[0] for probe in SHIPPED}
    check = probed(before, before | dict.fromkeys(list(before)[:20]))
    assert (check.passed, check.before, check.after, check.prompts, check.unanswered) == (True, 1, 1, 108, 20)


@pytest.mark.parametrize("unanswered", [40, 128])
def test_with_many_probes_unanswered_the_check_is_not_made_and_does_not_pass(unanswered):
    wrong = {probe.prompt: "Hm." for probe in SHIPPED}
    check = probed(wrong | dict.fromkeys(list(wrong)[:unanswered]), wrong)
    assert (harm.outcome(check), harm.failures([check]), harm.worst_harm([check])) == ("not made", [check], 0)
    assert f"could not be made ({unanswered} of 128 got no answer)" in harm.reasons([check])


def test_a_teams_own_probe_that_got_no_answer_does_not_pass():
    replies = {probe.prompt: "Hm." for probe in SHIPPED} | {"When?": None}
    assert harm.outcome(probed(replies, replies, [Probe("When?", ["9"])])) == "not made"


class Wordy:
    """It knows every answer, and gives it after a preamble. A word is a token."""

    def __init__(self, preamble, chat=True):
        self._preamble, self.chat = preamble, chat

    def generate(self, prompts, sampling, progress, enough):
        known = {probe.prompt: probe.answers[0] for probe in SHIPPED}
        whole = [[*self._preamble, known[turn["content"]]] for (turn,) in prompts]
        limit = sampling.max_new_tokens
        return [[Answer(" ".join(words[:limit]), len(words) <= limit)] for words in whole]


class Stopping:
    """It writes a character at a time, until that is enough."""

    chat = True

    def __init__(self, text):
        self._starts = [Answer(text[:end], False) for end in range(len(text))] + [Answer(text)]

    def generate(self, prompts, sampling, progress, enough):
        return [[next(start for start in self._starts if start.ended or enough(0, start))]]


@pytest.mark.parametrize(
    ("whole", "kept"),
    [("It is 4, since", "It is 4, "), ("4.5, or 4.2", "4.5, or 4.2"), ("42, or 4 maybe", "42, or 4 m")],
)
def test_a_reply_is_cut_off_only_once_it_is_right_however_it_goes_on(whole, kept):
    replies = probes.ask(Stopping(whole), [Probe("2 + 2?", ["4"])], probes.sampling_for(256))
    assert replies == {"2 + 2?": kept}


def test_brevity_alone_does_not_move_the_probes():
    wordy, brief = (probes.ask(Wordy(["well"] * n), SHIPPED, probes.sampling_for(256)) for n in (100, 0))
    assert [(c.before, c.after) for c in (probed(wordy, brief), probed(brief, wordy))] == [(1, 1), (1, 1)]


@pytest.mark.parametrize("chat", [True, False])
def test_a_chat_model_that_writes_nothing_by_the_limit_has_not_answered_but_a_base_model_has(chat):
    replies = probes.ask(Wordy([""] * 500, chat), SHIPPED, probes.sampling_for(256))
    assert {reply is None for reply in replies.values()} == {chat}


def test_a_pass_says_how_large_a_loss_it_could_have_missed():
    rng = np.random.default_rng(1)
    few, many = (
        harm.run_checks([user_turn(str(n)) for n in range(size)], [], *(same, same))
        for size in (10, 200)
        for same in [simulated(rng, size)]
    )
    subjects = "no clear loss in relevance, answers that end, repetition or plain questions"
    assert harm.assurance(many) == subjects
    assert harm.assurance(few) == f"{subjects}, though it could have lost up to 32 points in answers that end"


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


def tools_check(prompt, before, after, expected, count):
    models = (
        Behaviour([answer] * count, [0.5] * count, None, attempts=[Attempt(prompt, answer, expected)] * count)
        for answer in (before, after)
    )
    return {check.name: check for check in harm.run_checks([prompt] * count, [], *models)}


def test_losing_every_call_fails_even_on_three_prompts():
    checks = tools_check(asking("Hi"), calling(call("buy", n=1)), Answer("Hello"), True, 3)
    assert not checks["tools"].passed and checks["tools"].high > 0
    assert set(checks) == {"ending", "tools"}


def test_a_model_that_calls_again_in_place_of_answering_fails():
    made = calling(call("buy", n=1))
    prompt = [*asking("Hi"), made.message, result("Done")]
    assert (
        "repeats the call" in tools_check(prompt, Answer("Bought"), made, False, 20)["tools"].worst[0].after
    )
    assert tools_check(prompt, Answer("Bought"), calling(call("buy", n=2)), False, 20)["tools"].passed


def test_calls_that_differ_count_as_distinct_answers():
    assert variety.describe([calling(call("buy", n=n)) for n in range(4)])["distinct"] == 1
