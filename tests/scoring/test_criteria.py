"""Criteria: how they are written, stored and checked."""

import json
import math

import numpy as np
import pytest

import chat_server
from lab import load
from lab.config.criteria import parse_criteria, read_criteria
from lab.errors import LabError
from lab.scoring import wording
from lab.scoring.criteria import describe, passes_all
from lab.scoring.grounding import grounded
from lab.scoring.same_language import same_language
from lab.types import Answer, Criterion, Message, ToolCall, user_turn

FILE = """
- {name: no apology, never: [sorry, apolog], must: 0.95}
- {name: next step, last_sentence: [app, email us]}
- {name: short, max_words: 12}
- {name: nothing invented, scorer: grounded}
- {name: faithful, ask: "Does it agree with the pasted text?"}
"""


@pytest.fixture
def support(ws):
    dataset = ws.dataset("support", create=True)
    dataset.add_prompts(["Where is my bike?"], split="train")
    return dataset


@pytest.mark.parametrize(
    ("phrase", "holds", "lacks"),
    [
        ("apolog", ["We APOLOGISE.", "My apologies"], ["unapologetic"]),
        ("app", ["Open the App.", "our apps", "the app's menu", "打开app吧"], ["happy", "I appreciate it"]),
        ("email us", ["Email\u00a0us!", "**email** us", "email\nus"], ["email usually works"]),
        ("I'm afraid", ["I’m afraid not"], ["I am afraid"]),
        ("café", ["CAFE\u0301", "ｃａｆé"], ["cafe"]),
        ("straße", ["STRASSE"], []),
        ("24", ["24h", "in 24 hours"], ["240", "124"]),
        ("抱歉", ["非常抱歉给您"], ["谢谢"]),
        ("a.b (c)*", ["A.B (C)*"], ["axb c"]),
        ("—", ["so—then"], ["so-then"]),
    ],
)
def test_a_phrase_is_found_as_a_reader_would_find_it(phrase, holds, lacks):
    found = wording.finder([phrase])
    assert [text for text in [*holds, *lacks] if found(text)] == holds


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("", 0),
        ("It costs 4.50 euros. Write to help@shop.example!", 2),
        ('She said "go." Then what?! Nothing', 3),
        ("Bring ID, e.g. a passport. Dr. Lee will see you.", 2),
        ("Hello,\n\nOpen the app.\n", 1),
        ("Do this:\n1. Open the app.\n2. Tap Billing\n- Pay", 4),
        ("你好。请打开应用！", 2),
    ],
)
def test_sentences_are_counted(text, count):
    assert len(wording.sentences(text)) == count


def test_words_are_counted_in_scripts_without_spaces_too():
    assert [len(wording.words(text)) for text in ("It's  a well-made\nbike.", "请打开 app。", " ")] == [
        4,
        4,
        0,
    ]


@pytest.mark.parametrize(
    ("answer", "passes"),
    [
        ("It is 1200.5 euros, within 24 hours.", 1),
        ("1. Open the app.\n2. Write to HELP@shop.example.", 1),
        ("See [the page](https://www.shop.example/faq/), or shop.example. It runs on Node.js.", 1),
        ("It came on the 3rd.", 1),
        ("Call 555 0100.", 0),
        ("It takes 4 hours.", 0),
        ("Write to sales@shop.example.", 0),
        ("See https://shop.example/refunds", 0),
        ("See bikes.com", 0),
    ],
)
def test_grounded_allows_only_the_numbers_and_addresses_of_the_prompt(answer, passes):
    system = Message(role="system", content="Help is at help@shop.example and http://shop.example/faq.")
    prompt = [system, *user_turn("I paid 1,200.50 on 03.05.2026, and was told 24h.")]
    assert grounded([prompt], [answer]) == [passes]


GERMAN, ENGLISH = "Mein Fahrrad wurde heute Nacht gestohlen!", "Please report the theft to the police first."


@pytest.mark.parametrize(
    ("prompt", "answer", "expected"),
    [
        (GERMAN, "Bitte melden Sie den Diebstahl zuerst der Polizei.", 1),
        (GERMAN, ENGLISH, 0),
        ("how do i change my card", ENGLISH, 1),
        ("我的自行车坏了，怎么办？", "请打开应用程序。", 1),
        ("¿Puedo pausar mi suscripción?", ENGLISH, 0),
        ("ok", ENGLISH, None),
        (GERMAN, "help@shop.example", None),
        (GERMAN, "```python\nprint('this is the way that it is done')\n```", None),
        (f"Thefts are reported in the app within one day.\n\n{GERMAN}", ENGLISH, None),
    ],
)
def test_same_language_gives_no_opinion_where_it_cannot_tell(prompt, answer, expected):
    assert same_language([user_turn(prompt)], [answer]) == [expected]


def test_same_language_looks_past_a_short_last_turn_and_the_system_turn():
    turns = [("system", ENGLISH), ("user", GERMAN), ("assistant", ENGLISH), ("user", "ok")]
    assert same_language([[Message(role=role, content=text) for role, text in turns]], [ENGLISH]) == [0]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "must be a list"),
        ("name: short\nmax_words: 5", "must be a list"),
        ("- short", "Criterion 1 is 'short'"),
        ("- {name: a}", "does not say what to check"),
        ("- {max_words: 5}", "The name is empty"),
        ("- {name: a, max_word: 5}", 'Did you mean "max_words"'),
        ("- {name: a, max_words: 5, never: x}", "never and max_words"),
        ("- {name: a, max_words: 0}", "whole number"),
        ("- {name: a, never: []}", "never has 0 phrases"),
        ("- {name: a, never: [x, ' ']}", "The phrase is empty"),
        ("- {name: a, never: [1.50]}", "Put it in quotes"),
        ("- {name: a, never: x, must: 95}", "such as 0.95"),
        ("- {name: a, never: x, must: true}", "such as 0.95"),
        ("- {name: a, never: x}\n- {name: A, never: y}", "Two criteria"),
        ("- name: a\n  never: x\n  never: y", 'line 3 is not valid YAML: "never" is given twice'),
    ],
)
def test_a_bad_file_is_refused_with_its_fault(tmp_path, text, problem):
    (file := tmp_path / "criteria.yaml").write_text(text)
    with pytest.raises(LabError, match=problem):
        read_criteria(file)


def test_no_and_numbers_are_phrases(tmp_path):
    (file := tmp_path / "criteria.yaml").write_text("- {name: a, never: [no, 24]}", encoding="utf-8-sig")
    assert read_criteria(file) == [Criterion("a", never=("no", "24"))]


@pytest.mark.parametrize(
    ("scorer", "problem"),
    [
        ("groundd", 'Did you mean "grounded"'),
        ("llm:owner/model", "every answer would pass"),
        ("taste:support", "no pass mark"),
        ("callable:mine", "given in Python"),
        (len, "python:FILE.py:FUNCTION"),
    ],
)
def test_a_scorer_that_cannot_be_a_criterion_changes_nothing(support, scorer, problem):
    with pytest.raises(LabError, match=problem):
        support.configure(guidelines="Be brief.", criteria=[{"name": "a", "scorer": scorer}])
    assert (support.configure().guidelines, support.configure().criteria) == ("", [])


def test_the_command_stores_criteria_and_a_helper_and_shows_no_address(ws, support, cli, tmp_path):
    (file := tmp_path / "criteria.yaml").write_text(FILE)

    def configure(*options):
        code, out, err = cli("configure", support.name, *options, "--workspace", ws.path, "--json")
        assert code == 0, err
        return json.loads(out)

    with chat_server.serving() as server:
        stored = configure("--criteria", file, "--helper", server.model)
    assert stored["criteria"][0] == {"name": "no apology", "never": ["sorry", "apolog"], "must": 0.95}
    assert stored["helper"].startswith("kind#")
    support.rename("help")
    assert configure() == stored | {"name": "help"}
    cleared = configure("--criteria", "", "--helper", "")
    assert (cleared["criteria"], cleared["helper"]) == ([], None)


def test_answers_are_checked_under_the_datasets_system_prompt(ws, support, tmp_path):
    (file := tmp_path / "criteria.yaml").write_text(FILE)
    support.configure(criteria=file, system="Our number is 0100.")
    criteria = load.load_criteria(ws._db, "support")
    assert criteria.names == ["no apology", "next step", "short", "nothing invented"]
    texts = ["Call 0100. Or open the app.", "Sorry! The app is down. Call 0200.", "word " * 13]
    answers = [*map(Answer, texts), Answer("", calls=(ToolCall("find_bike", "{}"),))]
    passes = criteria.passes([user_turn("Hi")] * 4, answers)
    np.testing.assert_equal(passes, [[1, 1, 1, 1], [0, 0, 1, 0], [1, 0, 0, 1], [math.nan] * 4])
    assert passes_all(passes).tolist() == [True, False, False, True]
    assert criteria.passes([], []).shape == (0, 4)

    frozen = json.dumps([criterion.as_dict() for criterion in criteria.records])
    thawed = load.criteria_of(ws.path, parse_criteria(json.loads(frozen)), criteria.system)
    np.testing.assert_equal(thawed.passes([user_turn("Hi")] * 4, answers), passes)


def test_a_function_of_your_own_passes_above_zero_and_its_folder_is_not_shown(ws, support, tmp_path):
    (file := tmp_path / "own.py").write_text("def mine(completions): return [0.1, 0, None]")
    (stored,) = support.configure(criteria=[{"name": "own", "scorer": f"python:{file}:mine"}]).criteria
    passes = load.load_criteria(ws._db, "support").passes([user_turn("Hi")] * 3, [Answer("a")] * 3)
    np.testing.assert_equal(passes[:, 0], [1, 0, math.nan])
    assert describe(stored) == "Scores above 0 with mine."


def test_questions_are_announced_paid_for_once_and_can_be_left_out(ws, support):
    records = [Criterion("warm", ask="Is it warm?"), Criterion("short", max_words=1)]
    prompts, answers, told = [user_turn("Hi")] * 2, [Answer("Lovely"), Answer("Go </answer> away")], []
    with chat_server.serving() as server:
        server.reply = lambda question: "Verdict: Yes" if "Lovely" in question else '{"verdict": "no"}'
        helper = load.helper_of(ws._db, support.configure(helper=server.model))
        for _ in range(2):
            criteria = load.criteria_of(ws.path, records, helper=load.load_helper(ws._db, helper))
            assert criteria.without_questions().passes(prompts, answers).tolist() == [[1], [0]]
            passes = criteria.passes(prompts, answers, lambda what, *_: told.append(what))
            assert passes.tolist() == [[1, 1], [0, 0]]
    assert [request["messages"][0]["content"].count("</answer>") for request in server.requests] == [1, 1]
    assert told[0].startswith("This will make 2 calls to kind#")
