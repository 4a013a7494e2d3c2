"""Undoing, withdrawing and claiming: one intent has one effect, and nothing typed is lost."""

import random

import pytest

from lab.api.services.rating import RaterRequest, Rating
from lab.errors import LabError
from lab.rating.statistics import StatisticsFollower
from rate_app import add_dataset, stored_votes


@pytest.fixture
def act(ws):
    add_dataset(ws, "d", 6)
    return lambda rater="ana", **fields: Rating(ws).desk(
        rater, RaterRequest(source="d", **fields), arena=False
    )


def vote(act, rater="ana", **fields):
    return act(rater, action="vote", token=act(rater).item.token, **{"ranks": [1, 2], **fields})


def test_an_undo_that_is_sent_twice_takes_back_one_vote_and_keeps_its_text(ws, act):
    vote(act)
    token = vote(act, ranks=[2, 1], note="stiff", edit="Mine").undo
    for _ in range(2):
        earlier = act(action="undo", token=token).item.earlier
        assert (earlier.ranks, earlier.note, earlier.edit) == ([2, 1], "stiff", "Mine")
    assert len(stored_votes(ws, "d")) == 1


def test_undo_after_a_withdrawal_brings_that_vote_back(ws, act):
    vote(act), vote(act)
    before = stored_votes(ws, "d")
    Rating(ws).past_votes("ana", RaterRequest(source="d", action="withdraw", vote=1), 20)
    act(action="undo", token=act().undo)
    assert sorted(stored_votes(ws, "d")) == sorted(before)


def test_undoing_a_skip_never_exceeds_the_overlap(act):
    skipped = act().item
    token = act(action="skip", token=skipped.token).undo
    assert act("bo").item.prompt == skipped.prompt
    vote(act, "bo")
    with pytest.raises(LabError, match="needs no more votes"):
        act(action="undo", token=token)
    assert act().item.prompt != skipped.prompt


def test_an_account_claims_the_votes_cast_before_it_existed(ws, act, cli):
    vote(act, "me", edit="Mine")
    ws._db.execute("INSERT INTO users VALUES ('ana', 'admin', '')")
    assert cli("user", "claim", "ana", "--workspace", ws.path)[1] == "Votes moved from me to ana: 1.\n"
    assert [rater for rater, _ in stored_votes(ws, "d")] == ["ana"]
    act(action="undo")
    assert (ws.dataset("d").counts.votes, ws.dataset("d").counts.demonstrations) == (0, 0)
    assert "the login is off" in cli("user", "remove", "ana", "--workspace", ws.path)[2]


def test_statistics_kept_up_to_date_equal_those_read_afresh(ws, act):
    ws.dataset("d").configure(overlap=3)
    follower, rng = StatisticsFollower(ws._db, "d"), random.Random(0)
    for turn in range(30):
        desk = act(rater := rng.choice(["ana", "bo", "cy", "di"]))
        if desk.undo and (rng.random() < 0.3 or not desk.item):
            act(rater, action="undo")
        elif desk.item:
            vote(
                act,
                rater,
                ranks=[rng.randint(1, 2), rng.randint(1, 2)],
                edit=f"Edit {turn}" if turn % 7 == 0 else None,
            )
        fresh = StatisticsFollower(ws._db, "d")
        found, expected = follower.read(), fresh.read()
        assert found.counts == ws.dataset("d").counts and found.raters == expected.raters
        assert (found.agreement.alpha, found.agreement.pairs) == (
            pytest.approx(expected.agreement.alpha),
            expected.agreement.pairs,
        )
        assert follower.disputed(0, 99) == fresh.disputed(0, 99)
    assert found.disputes
