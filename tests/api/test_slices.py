"""A prompt's columns in verdicts: slices, and scorers that read them."""

import json

import pytest
from scipy.stats import binomtest

import tiny
from lab.errors import LabError

MODELS = "answers:new", "answers:old"


@pytest.fixture
def logs(ws):
    """The new model is right on 20 sums and wrong on 10 <b>dates</b>. The old one is the other way round."""
    topics = ["sums"] * 20 + ["<b>dates</b>"] * 10 + [None] * 2
    for source, good in (("new", "sums"), ("old", "<b>dates</b>")):
        rows = [
            {
                "prompt": f"Question {n}",
                "response": f"{source} says {n + (topic != good)}",
                "topic": topic,
                "tags": ["all", "even"][: 2 - n % 2],
                "ground_truth": str(n) if n else None,
            }
            for n, topic in enumerate(topics)
        ]
        tiny.add_rows(ws, "d", rows, split="test", kind="responses", source_name=source)
    return ws


def test_a_verdict_is_sliced_by_a_column_with_an_exact_interval_for_each_value(logs, tmp_path):
    result = logs.compare(*MODELS, dataset="d", scorer="reference", by="topic")
    figures = [(one["value"], one["win_rate"], one["prompts"]) for one in result.slices]
    assert figures == [("sums", 1, 19), ("<b>dates</b>", 0, 10), (None, 0.5, 2)]
    assert result.slices[1]["high"] == pytest.approx(binomtest(0, 10).proportion_ci().high)
    assert "no opinion on 1 of 32 prompts" in " ".join(result.to_dict()["notes"])
    stored = logs.comparison(result.name)
    assert stored.slices == result.slices
    assert "&lt;b&gt;dates" in stored.save_report(tmp_path / "report.html").read_text()


def test_a_stored_verdict_can_be_sliced_by_another_column_and_a_list_counts_under_each_tag(logs, cli):
    name = logs.compare(*MODELS, dataset="d", scorer="reference").name
    command = "verdicts", name, "--by", "tags", "--workspace", logs.path
    slices = json.loads(cli(*command, "--json")[1])["slices"]
    assert [(one["value"], one["prompts"]) for one in slices] == [("all", 31), ("even", 15)]
    assert "even" in cli(*command)[1] and logs.comparison(name).slices == []


def test_an_unknown_column_is_refused_before_any_work(logs):
    with pytest.raises(LabError, match='Did you mean "topic"'):
        logs.compare(*MODELS, dataset="d", by="topics")
    assert not logs.comparisons()


def test_a_function_gets_the_columns_in_judging_and_evaluating_and_none_is_no_vote(logs):
    def right(completions, ground_truth):
        return [
            truth and float(text.endswith(f" {truth}"))
            for text, truth in zip(completions, ground_truth, strict=True)
        ]

    assert logs.dataset("d").judge(right) == 31
    report = logs.evaluate("reference", "d")
    assert (report.pairs, report.to_dict()["accuracy"]) == (29, 1)
