from lab.analysis.verdicts.matchup import matchup
from lab.store import comparisons
from lab.store.comparisons import Outcome
from recorded_runs import make_comparison, make_run


def test_an_undecided_scorer_is_not_told_to_add_prompts_to_the_same_comparison(ws):
    make_comparison(ws._db, "close", ["a", "b"], "shorter", prompts=5)
    found = ws.comparison("close")
    assert found.verdict == "undecided" and "a fresh comparison on about" in found.sentence
    assert found.to_dict()["votes_needed"] > 5 and "new dataset" in " ".join(found.to_dict()["notes"])


def test_votes_needed_counts_every_raters_vote(ws):
    make_comparison(ws._db, "arena", ["a", "b"], prompts=20)
    answered = comparisons.prompt_answers(ws._db, comparisons.every(ws._db)[0])
    votes = [Outcome(shown.prompt.id, 0, 1, float(n < 14)) for n, shown in enumerate(answered)]
    alone, team = (matchup("ab", (0, 1), answered, votes * raters, watched=True) for raters in (1, 3))
    assert team.prompts_needed == alone.votes_needed
    assert 3 * alone.votes_needed <= team.votes_needed <= 3.3 * alone.votes_needed


def test_a_later_run_of_the_same_name_is_not_credited_with_a_verdict(ws):
    make_run(ws.path, "tuned")
    make_comparison(ws._db, "match", ["tuned", "start"], "shorter")
    assert "tuned is better" in ws.comparison("match").sentence
    ws.run("tuned").delete()
    make_run(ws.path, "tuned")
    assert "tuned (deleted) is better" in ws.comparison("match").sentence
