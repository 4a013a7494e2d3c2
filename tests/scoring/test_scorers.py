import math
from functools import partial

import pytest

from lab import LabError
from lab.load import load_scorer
from lab.types import Answer, user_turn


def scores(scorer, texts, columns, expected=None):
    loaded = load_scorer(None, scorer)
    if expected:
        loaded.expect_columns(expected)
    values = loaded.score([user_turn("?")] * len(texts), [Answer(text) for text in texts], columns=columns)
    return [None if math.isnan(value) else value for value in values]


def strings(prompts, completions, **kwargs):
    return [len(prompt) + len(text) for prompt, text in zip(prompts, completions, strict=True)]


def conversational(prompts, completions: list[list[dict[str, str]]], **kwargs):
    return [1 + len(turns[0]["content"]) for turns in completions]


async def awaited(completions):
    return [1 + len(text) for text in completions]


@pytest.mark.parametrize("function", [strings, conversational, awaited])
def test_each_form_of_trls_reward_function_scores(ws, function):
    assert ws.score(function, "?", ["a", "bcd"]) == [2, 4]


def test_a_function_that_raises_is_never_given_other_types(ws):
    given = set()

    def indexes(completions):
        given.update(map(type, completions))
        return [turns[0]["content"].count("a") for turns in completions]

    with pytest.raises(LabError, match="raised TypeError"):
        ws.score(indexes, "?", ["a"])
    assert given == {str}


def test_a_function_in_a_file_can_import_its_neighbour(ws, tmp_path):
    (tmp_path / "scorer_neighbour.py").write_text("BONUS = 7")
    (tmp_path / "mine.py").write_text(
        "from scorer_neighbour import BONUS\ndef f(completions): return [BONUS for _ in completions]"
    )
    assert ws.score(f"python:{tmp_path}/mine.py:f", "?", ["a"]) == [7]


@pytest.mark.parametrize(
    ("name", "better", "worse"),
    [
        ("shorter", "Yes.", "Yes, of course."),
        ("longer", "Yes, of course.", "Yes."),
        ("plain", "Use a cup.", "Utilise a receptacle."),
        ("plain", "Utilise a receptacle.", "..."),
        ("you", "Your turn.", "Young people."),
    ],
)
def test_built_in_tastes(ws, name, better, worse):
    first, second = ws.score(name, "?", [better, worse])
    assert first > second


@pytest.mark.parametrize(
    ("scorer", "words"),
    [
        (lambda completions: [1 / len(text.strip("x")) for text in completions], "ZeroDivisionError.*'xx'"),
        (lambda completions: [0, math.nan], "gave nan.*'xx'"),
        (lambda completions: [0, "1"], "gave '1'.*'xx'"),
        (lambda completions, answer: [0, 0], 'needs the column "answer".*no extra columns'),
        ("reference", "needs a column with the right answer"),
        (lambda completions: 1.0, "one number for each"),
        (lambda text: 1.0, "must be written as"),
        ("llm:./absent", "no model"),
        ("shortr", "shorter"),
        ("python:absent.py:f", "no Python file"),
        ("reward:a/b?lable=x", "label"),
    ],
)
def test_a_broken_scorer_says_what_is_wrong(ws, scorer, words):
    with pytest.raises(LabError, match=words):
        ws.score(scorer, "?", ["fine", "xx"])


def contains(completions, answer):
    return [float(right in text) for text, right in zip(completions, answer, strict=True)]


def test_a_function_gets_a_list_per_column_with_none_where_a_prompt_has_no_value():
    given = []

    def spy(prompts, completions, **kwargs):
        given.append(kwargs)
        return kwargs["n"]

    columns = [{"n": n} for n in range(299)] + [{"two words": [1]}]
    assert scores(spy, ["a"] * 300, columns, ["n", "absent"]) == [*range(299), None]
    assert [batch["two words"][-1] for batch in given] == [None, [1]]
    assert given[0]["absent"] == [None] * 256


def test_a_function_gets_only_the_columns_that_it_takes():
    assert scores(contains, ["a 2", "a 3"], [{"answer": "2", "topic": "sums"}] * 2) == [1, 0]


@pytest.mark.parametrize("value", [2, None])
def test_a_column_of_the_wrong_type_is_an_error_and_not_a_reward_of_zero(value):
    with pytest.raises(LabError, match=f"TypeError.*'answer': {value}"):
        scores(contains, ["a 2"], [{"answer": value}])


def test_a_column_never_replaces_another_argument():
    class Scaled:
        def __call__(self, completions, ended, scale, **kwargs):
            return [scale * len(text) * end for text, end in zip(completions, ended, strict=True)]

    function, names = partial(Scaled(), scale=2), ["completions", "ended", "scale", "self"]
    assert scores(function, ["abc"], [dict.fromkeys(names, 0)]) == [6]
    for scorer, hidden in ((load_scorer(None, function), names), (load_scorer(None, "shorter"), [])):
        scorer.expect_columns([*names, "topic"])
        assert scorer.hidden_columns == hidden


def test_the_reference_scorer_reads_one_column_and_skips_a_prompt_without_it():
    columns = [{"ground_truth": "1", "solution": "2"}, {"solution": "1"}, {"ground_truth": " "}]
    assert scores("reference", ["1"] * 3, columns) == [1, None, None]
    assert scores("reference:solution", ["1"] * 3, columns) == [0, 1, None]
    assert scores("reference", ["1"], columns[1:2], ["ground_truth", "solution"]) == [None]
    nested = [{"rule": {"truth": "1"}}, {"rule.truth": "2"}, {"rule": "1"}]
    assert scores("reference:rule.truth", ["1"] * 3, nested) == [1, 0, None]
    with pytest.raises(LabError, match=r'the column "key".*ground_truth, solution'):
        scores("reference:key", ["1"] * 3, columns)
    with pytest.raises(LabError, match="must hold text, a number or a list"):
        scores("reference", ["1"], [{"answer": {"text": "1"}}])


def test_an_answer_that_was_cut_off_is_not_right():
    scorer = load_scorer(None, "reference")
    assert scorer.score([user_turn("?")], [Answer("It is 1", ended=False)], columns=[{"answer": 1}]) == [0]


@pytest.mark.parametrize("column", ["final_answer", "Final Answer", "finalAnswer", "target"])
def test_a_column_of_final_answers_comes_before_one_of_solutions(column):
    assert scores("reference", ["7"], [{"solution": "Add 3 and 4.", column: "7"}]) == [1]
