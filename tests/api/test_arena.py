from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.api import arena
from lab.config.stages import DPOConfig
from lab.data import snapshot
from lab.errors import LabError
from lab.store import comparisons, datasets
from recorded_runs import make_comparison


@pytest.fixture
def db(ws):
    make_comparison(ws._db, "match", ["tuned", "start"], prompts=30)
    return ws._db


def vote_for(db, model, rater="one", count=1):
    """Picks the side that the model wrote, if it wrote one. Gives the pairs that were shown."""
    shown = []
    while len(shown) < count and (pair := arena.next_pair(db, arena.arenas(db)[0].id, rater)):
        side = "left" if model in pair.left.text else "right" if model in pair.right.text else "tie"
        assert arena.vote(db, pair.token, rater, side)
        shown.append(pair)
    return shown


def test_votes_turn_an_open_comparison_into_a_verdict(ws, db):
    assert ws.comparison("match").sentence == "Nobody has voted on tuned against start yet."
    vote_for(db, "tuned", count=3)
    early = ws.comparison("match").to_dict()
    assert (early["win_rate"], early["verdict"]) == (1, "undecided")
    assert f"about {early['votes_needed']} more votes" in early["sentence"]

    vote_for(db, "tuned", count=early["votes_needed"])
    assert ws.comparison("match").sentence.startswith("Judged blind by people, tuned is better than start")


def test_sides_are_shuffled_and_the_vote_goes_to_the_text_that_was_picked(ws, db):
    shown = vote_for(db, "start", count=100)
    assert len(shown) == 30
    assert {"start" in pair.left.text for pair in shown} == {True, False}
    assert ws.comparison("match").win_rate == 0


def test_what_a_rater_is_sent_names_no_model_outside_the_answers(db):
    (listed,) = arena.arenas(db)
    pair = arena.next_pair(db, listed.id, "one")
    sent = repr((listed, pair)).replace(pair.left.text, "").replace(pair.right.text, "")
    assert not any(name in sent for name in ("tuned", "start", "match"))


def test_the_pair_stays_until_it_is_voted_on_and_takes_one_vote(ws, db):
    pair = arena.next_pair(db, 1, "one")
    assert arena.next_pair(db, 1, "one") == pair
    assert [arena.vote(db, pair.token, "one", side) for side in ("left", "right")] == [True, False]
    assert ws.comparison("match").to_dict()["votes"] == 1
    assert arena.next_pair(db, 1, "one").done == 1


def test_a_vote_needs_ones_own_pair_and_a_real_choice(db):
    pair = arena.next_pair(db, 1, "one")
    with pytest.raises(LabError, match="not shown to you"):
        arena.vote(db, pair.token, "two", "left")
    with pytest.raises(LabError, match="is not a vote"):
        arena.vote(db, pair.token, "one", "middle")


def test_a_comparison_with_a_scorer_is_no_arena(db):
    make_comparison(db, "scored", ["tuned", "start"], scorer="longer")
    assert [listed.id for listed in arena.arenas(db)] == [1]
    with pytest.raises(LabError, match="no such arena"):
        arena.next_pair(db, 2, "one")


def test_undo_takes_back_votes_latest_first_and_shows_the_same_sides(ws, db):
    assert arena.undo(db, 1, "one") is None
    for was in reversed(vote_for(db, "tuned", count=2)):
        again = arena.undo(db, 1, "one")
        assert (again.prompt, again.left, again.right) == (was.prompt, was.left, was.right)
    assert ws.comparison("match").prompts == 0
    assert len(vote_for(db, "start", count=100)) == 30
    assert ws.comparison("match").win_rate == 0


def test_both_bad_is_a_tie_and_a_skip_is_nothing(ws, db):
    for choice in ("both_bad", "skip", "tie"):
        arena.vote(db, arena.next_pair(db, 1, "one").token, "one", choice)
    comparison = ws.comparison("match")
    assert (comparison.prompts, comparison.win_rate) == (2, 0.5)


def test_raters_at_once_cover_new_prompts_before_any_is_repeated(ws, db):
    with ThreadPoolExecutor(3) as raters:
        shown = list(raters.map(lambda rater: vote_for(db, "tuned", rater, 10), ["one", "two", "three"]))
    assert len({str(pair.prompt) for own in shown for pair in own}) == 30
    assert ws.comparison("match").to_dict()["votes"] == 30


def test_more_raters_on_the_same_prompts_do_not_narrow_the_interval(ws, db):
    vote_for(db, "tuned", "one", 30)
    alone = ws.comparison("match").to_dict()
    vote_for(db, "tuned", "two", 30)
    together = ws.comparison("match").to_dict()
    assert (together["votes"], together["prompts"], together["low"]) == (60, 30, alone["low"])


def test_three_models_meet_in_every_pair_and_get_a_leaderboard(ws):
    make_comparison(ws._db, "three", ["first", "second", "third"], prompts=8)
    shown = vote_for(ws._db, "third", count=100)
    met = Counter(frozenset(side.text.split(".")[0] for side in (p.left, p.right)) for p in shown)
    assert sorted(met.values()) == [8, 8, 8]
    assert ws.comparison("three").leaderboard()["model"][0] == "third"


def test_identical_answers_are_never_shown_and_count_as_ties(ws, db):
    (setup,) = comparisons.every(db)
    for shown in comparisons.rounds(db, setup)[::3]:
        db.execute("UPDATE test_answers SET text = 'The same' WHERE prompt_id = ?", (shown.prompt.id,))
    assert ws.comparison("match").prompts == 0
    assert len(vote_for(db, "tuned", count=100)) == 20
    assert ws.comparison("match").win_rate == pytest.approx(25 / 30)


def test_arena_votes_never_reach_training(voted, tiny_model, tiny_gpt2):
    db = voted._db

    def for_training():
        return snapshot.take(db, "taste", DPOConfig()), datasets.counts(db, datasets.get(db, "taste").id)

    before = for_training()
    opened = voted.compare(tiny_model, tiny_gpt2, dataset="taste", max_new_tokens=4)
    while pair := arena.next_pair(db, 1, "one"):
        arena.vote(db, pair.token, "one", "left")
    assert for_training() == before

    reopened = voted.compare(tiny_gpt2, tiny_model, dataset="taste", max_new_tokens=4)
    assert reopened.name == opened.name and reopened.prompts == before[1].test_prompts
    assert reopened.win_rate == pytest.approx(1 - voted.comparison(opened.name).win_rate)
