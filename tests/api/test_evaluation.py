import pytest

import tiny
from chat_server import serving
from lab.errors import LabError
from lab.rating import queue, voting
from lab.store import datasets, votes
from lab.types import Answer, Vote, user_turn
from lab.workflows import evaluate
from lab.workflows.evaluate import reports
from recorded_runs import make_comparison


def add_peoples_votes(ws, pairs, dataset="people", split=None):
    """Each pair is a prompt, the chosen text and the rejected one."""
    db = ws._db
    with db.transaction():
        for text, *answers in pairs:
            prompt, _ = datasets.add_prompt(db, datasets.ensure(db, dataset).id, user_turn(text), split)
            ids = tuple(datasets.add_response(db, prompt.id, Answer(a), "import")[0] for a in answers)
            votes.add(db, Vote(prompt.id, "rater", "person", tuple((id,) for id in ids), ids), str(ids))


@pytest.fixture
def people(ws):
    """Of 40 votes, 36 go to the kind answer. The longer answer wins 20."""
    kind = [(f"Prompt {n}", "warm" + "!" * (n % 2 * 4), "cold!!") for n in range(36)]
    add_peoples_votes(ws, kind + [(f"Odd {n}", "<b>cold" + " cold" * n, "warm" + " " * 10) for n in range(4)])
    return ws


def test_a_scorer_is_measured_against_peoples_votes_beside_length(people):
    report = people.evaluate(tiny.kindness, "people")
    assert (report.accuracy, report.pairs, report.length_baseline) == (pytest.approx(0.9), 40, 0.5)
    assert (report.low, report.high) == pytest.approx((0.763, 0.972), abs=1e-3)
    assert report.sentence.endswith('That is better than length: "the longer answer wins" gets 50%.')
    assert [pair.gap for pair in report.worst] == [-5, -4, -3, -2]
    assert evaluate.reports(people._db) == [report]


def test_a_notebook_shows_the_worst_pairs_as_text(people):
    shown = people.evaluate(tiny.kindness, "people")._repr_html_()
    assert "&lt;b&gt;cold cold cold cold" in shown and "<b>" not in shown


@pytest.mark.parametrize("rule", ["longer", "shorter"])
def test_it_says_plainly_when_a_scorer_knows_only_length(ws, rule):
    texts = [("x" * (9 + n), "x" * 5) if n % 5 else ("x" * 5, "x" * (9 + n)) for n in range(40)]
    add_peoples_votes(ws, [(str(n), *pair[:: 1 if rule == "longer" else -1]) for n, pair in enumerate(texts)])
    report = ws.evaluate(rule, "people")
    assert report.accuracy == pytest.approx(0.8)
    assert report.length_correlation == pytest.approx(1 if rule == "longer" else -1, abs=1e-3)
    assert report.sentence.endswith(f'no better than length: "the {rule} answer wins" gets 80%.')


def test_calibration_sets_how_sure_it_was_beside_how_often_it_was_right(people):
    def overconfident(completions):
        return [10.0 * ("warm" in text) for text in completions]

    report = people.evaluate(overconfident, "people")
    (only,) = report.calibration
    assert (only.predicted, only.observed, only.pairs) == pytest.approx((1, 0.9, 40), abs=1e-3)
    assert report.calibration_error == pytest.approx(0.1, abs=1e-3)


def test_many_pairs_of_few_prompts_give_a_wide_interval(ws):
    pairs = [(f"Prompt {n % 4}", f"{'warm' if n % 4 else 'cold'} {n}", f"plain {n}") for n in range(200)]
    add_peoples_votes(ws, pairs)
    report = ws.evaluate(tiny.kindness, "people")
    assert (report.accuracy, report.pairs, report.prompts) == (0.75, 200, 4)
    assert report.low < 0.3 and not report.beats_length
    assert "only 4 prompts" in report.warnings[0]


def test_an_llm_judge_is_measured_like_any_scorer(people):
    with serving() as server:
        assert people.evaluate(server.spec, "people").accuracy == pytest.approx(0.9)


def test_a_scorer_is_never_measured_against_its_own_votes(voted):
    with pytest.raises(LabError, match="no votes that kindness neither cast"):
        voted.evaluate(tiny.kindness, "taste")
    assert voted.evaluate("longer", "taste").voters == "scorers"


def test_where_people_have_voted_scorers_votes_are_left_out(voted):
    add_peoples_votes(voted, [("New", "long one", "short")], "taste")
    report = voted.evaluate("longer", "taste")
    assert (report.voters, report.pairs, report.accuracy) == ("people", 1, 1)


def test_votes_in_the_arena_count_as_votes_on_test_prompts(ws):
    make_comparison(ws._db, "match", ["warm", "cold"], prompts=6)
    while pair := queue.current(ws._db, 1, "one"):
        voting.cast(ws._db, pair.token, "one", voting.Ballot(["warm" not in a.text for a in pair.answers]))
    report = ws.evaluate(tiny.kindness, "held-out", scope="test")
    assert (report.accuracy, report.pairs) == (1, 6)


def test_a_reward_run_is_measured_on_prompts_that_it_never_saw(voted, tiny_encoder, in_process):
    voted.train("reward", model=tiny_encoder, dataset="taste", name="rm", max_steps=30, learning_rate=3e-3)
    dataset_id = datasets.get(voted._db, "taste").id
    report = voted.evaluate("rm", "taste")
    assert (report.scorer, report.prompts) == (
        "reward:rm",
        datasets.counts(voted._db, dataset_id).test_prompts,
    )
    assert report.accuracy >= 0.9

    trained_on = next(datasets.prompts(voted._db, dataset_id, "train")).messages[0]["content"]
    add_peoples_votes(voted, [(trained_on, "warm", "cold"), ("New", "warm", "cold")], split="test")
    assert voted.evaluate("rm", "people").prompts == 1
    assert voted.evaluate("rm", "people", scope="unseen").prompts == 1


def test_a_report_does_not_pass_to_a_later_run_of_the_same_name(train, voted):
    first = train("reward", name="again", max_steps=1)
    first.evaluate()
    assert len(reports(voted._db)) == 1
    first.delete()
    train("reward", name="again", max_steps=1)
    assert reports(voted._db) == []
