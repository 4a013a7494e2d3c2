import pytest

from lab import LabError


def strings(prompts, completions, **kwargs):
    return [len(prompt) + len(text) for prompt, text in zip(prompts, completions, strict=True)]


def conversational(prompts, completions, **kwargs):
    return [1 + len(turns[0]["content"]) for turns in completions]


async def awaited(completions):
    return [1 + len(text) for text in completions]


@pytest.mark.parametrize("function", [strings, conversational, awaited])
def test_each_form_of_trls_reward_function_scores(ws, function):
    assert ws.score(function, "?", ["a", "bcd"]) == [2, 4]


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
        (lambda completions: [0, None], "gave None.*'xx'"),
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
