import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import combinations

import pytest

from lab.errors import LabError
from lab.rating import pool, queue, voting
from lab.rating.voting import Ballot
from lab.store import datasets, pairs, votes
from lab.store.database import Database
from lab.types import Answer, Vote, user_turn
from recorded_runs import make_comparison


def texts(item):
    return frozenset(answer.text for answer in item.answers)


def rate(db, rater, count=10_000, **options):
    seen = []
    while len(seen) < count and (item := queue.current(db, "d", rater, **options)):
        voting.cast(db, item.token, rater, Ballot(range(len(item.answers))))
        seen.append(item)
    return seen


def wait_out_the_hold(monkeypatch):
    later = time.time() + queue.HOLD_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)


def test_a_lone_rater_sees_every_prompt_and_every_response_before_any_again(db, fill):
    fill(25, 4)
    seen = rate(db, "ann")
    assert len({item.prompt[0]["content"] for item in seen[:25]}) == 25
    assert len({text for item in seen[:50] for text in texts(item)}) == 100
    assert len(seen) == len(set(map(texts, seen))) == 25 * 6


def test_sides_are_shuffled(db, fill, monkeypatch):
    fill(100, 2)
    monkeypatch.setattr(queue, "_sides", random.Random(0))
    assert 35 <= sum(item.answers[0].text.endswith("r0") for item in rate(db, "ann")) <= 65


def test_raters_at_once_give_each_pair_its_overlap_and_nobody_a_pair_twice(db, fill):
    fill(10, 3, overlap=2)
    with ThreadPoolExecutor(5) as threads:
        seen = list(threads.map(lambda rater: rate(db, rater, ranking=rater < "c"), "abcde"))
    judged = [[frozenset(pair) for item in own for pair in combinations(texts(item), 2)] for own in seen]
    assert all(len(own) == len(set(own)) for own in judged)
    assert Counter(Counter(pair for own in judged for pair in own).values()) == {2: 30}
    assert pool.progress(db, "d") == pool.TeamProgress(pairs=30, finished=30, started=0, overlap=2, done=60)


def test_a_second_rater_starts_on_what_the_first_has_judged(db, fill):
    fill(5, 3, overlap=2)
    first = rate(db, "ann", 7)
    assert set(map(texts, rate(db, "bob", 7))) == set(map(texts, first))


def test_raising_the_overlap_offers_finished_pairs_to_others_only(db, fill):
    info = fill(3, 2)
    rate(db, "ann")
    assert queue.current(db, "d", "bob") is None
    datasets.configure(db, info.id, guidelines=None, overlap=2)
    assert queue.current(db, "d", "ann") is None
    assert len(rate(db, "bob")) == 3


def test_a_reload_or_a_restart_shows_the_same_item_on_the_same_sides(db, fill):
    fill(5, 8)
    item = queue.current(db, "d", "ann", ranking=True)
    assert queue.current(db, "d", "ann") == item == queue.current(Database(db.root), "d", "ann")


def test_an_abandoned_item_returns_to_the_pool_and_a_late_vote_still_counts(db, fill, monkeypatch):
    fill(1, 2)
    abandoned = queue.current(db, "d", "ann")
    assert queue.current(db, "d", "bob") is None
    wait_out_the_hold(monkeypatch)
    assert texts(queue.current(db, "d", "bob")) == texts(abandoned)
    assert queue.current(db, "d", "ann") is None
    voting.cast(db, abandoned.token, "ann", Ballot([1, 2]))
    assert [(vote.rater, vote.seconds) for vote in votes.of_prompt(db, 1)] == [("ann", None)]


def test_a_rater_back_from_a_break_keeps_an_item_that_nobody_took(db, fill, monkeypatch):
    fill(2, 2)
    item = queue.current(db, "d", "ann")
    wait_out_the_hold(monkeypatch)
    assert queue.current(db, "d", "ann") == item


@pytest.mark.parametrize(("kind", "left"), [("scorer", 1), ("person", 0)])
def test_only_peoples_votes_use_up_the_overlap(db, fill, kind, left):
    fill(1, 2)
    assert pool.progress_of(db, "d", "ann").left == 1
    votes.add(db, Vote(1, "other", kind, ((1,), (2,)), ()), "key")
    assert len(rate(db, "ann")) == left


def test_test_prompts_are_never_offered(db, fill):
    fill(3, 2, split="test")
    fill(1, 2)
    assert [item.prompt for item in rate(db, "ann")] == [user_turn("p3")]


def test_responses_that_look_the_same_are_not_a_pair(db, fill):
    fill(1, 1)
    for text in ("p0 r0", "p0 r0 \n"):
        datasets.add_response(db, 1, Answer(text), "other-model")
    assert queue.current(db, "d", "ann") is None


def test_responses_added_later_join_the_queue(db, fill):
    fill(1, 2)
    rate(db, "ann")
    datasets.add_response(db, 1, Answer("new"), "other-model")
    assert [("new" in texts(item)) for item in rate(db, "ann")] == [True, True]


@pytest.mark.parametrize(("responses", "shown"), [(2, 2), (3, 3), (8, 8), (12, 8)])
def test_a_ranking_holds_up_to_eight_responses(db, fill, responses, shown):
    fill(1, responses)
    assert len(rate(db, "ann", 1, ranking=True)[0].answers) == shown
    assert pool.progress_of(db, "d", "ann").judged == shown * (shown - 1) // 2


def test_a_prompt_with_very_many_responses_does_not_swamp_the_queue(db, fill):
    fill(1, 200)
    assert pool.progress(db, "d").pairs < 200 * 7


def test_a_skipped_pair_goes_to_others_and_returns_only_on_request(db, fill):
    fill(1, 2, overlap=2)
    voting.skip(db, queue.current(db, "d", "ann").token, "ann")
    assert queue.current(db, "d", "ann") is None
    assert pool.progress_of(db, "d", "ann") == pool.RaterProgress(judged=0, left=0, skipped=1)
    assert len(rate(db, "bob")) == 1
    voting.restore_skipped(db, "d", "ann")
    assert len(rate(db, "ann")) == 1


@pytest.mark.parametrize("ranking", [False, True])
def test_pairs_of_two_whole_answers_come_before_any_with_a_cut_off_one(db, fill, ranking):
    fill(4, 0, overlap=2)
    for prompt_id in range(1, 5):
        for index in range(4):
            datasets.add_response(db, prompt_id, Answer(f"{prompt_id} {index}", index >= prompt_id - 1), "m")
    votes.add(db, Vote(4, "bob", "person", ((13,), (14,)), ()), "a started pair that is cut off")
    whole = [all(answer.ended for answer in item.answers) for item in rate(db, "ann", ranking=ranking)]
    assert whole == sorted(whole, reverse=True) and sum(whole) == (3 if ranking else 6 + 3 + 1)
    assert pool.progress_of(db, "d", "ann") == pool.RaterProgress(judged=24, left=0, skipped=0)


@pytest.mark.parametrize("seed", range(3))
def test_the_index_agrees_with_a_full_scan_whatever_raters_do(db, fill, seed):
    fill(6, 3, overlap=3)
    chance = random.Random(seed)
    with db.transaction():
        for _ in range(200):
            rater, action = chance.choice("abcde"), chance.random()
            item = queue.current(db, "d", rater, ranking=chance.random() < 0.2)
            with suppress(LabError):
                if item and action < 0.55:
                    voting.cast(db, item.token, rater, Ballot(range(len(item.answers))))
                elif item and action < 0.7:
                    voting.skip(db, item.token, rater)
                elif action < 0.8:
                    voting.restore_skipped(db, "d", rater)
                elif past := voting.history(db, "d", rater):
                    voting.withdraw(db, "d", rater, chance.choice(past).id)
            queue_id = pool.refreshed(db, "d").id
            every = [pair for prompt_id in range(1, 7) for pair in pairs.of_prompt(db, queue_id, prompt_id)]
            every.sort(key=lambda pair: (pair.priority, pair.prompt_id))
            for lane in pairs.lanes(db, queue_id, rater):
                unseen = [pair for pair in every if pair.voters == lane.voters and rater not in pair.seen]
                assert (lane.unseen, list(pairs.unseen(db, lane, rater, 99))) == (len(unseen), unseen)


def steps_per_vote(db, ref, rater):
    """SQLite's own instructions, after a first vote that may have an index to build."""
    counted = []
    for handler in (None, lambda: counted.append(1)):
        db._connection.set_progress_handler(handler, 1)
        voting.cast(db, queue.current(db, ref, rater).token, rater, Ballot([1, 2]))
        pool.progress_of(db, ref, rater)
    db._connection.set_progress_handler(None, 1)
    return len(counted)


@pytest.mark.parametrize(
    "voters",
    [
        lambda n, total: ["r0"],
        lambda n, total: ["r0" if n < total - 5 else "r1"],
        lambda n, total: [f"r{r}" for r in random.Random(n).sample(range(20), 2 + n % 2)],
    ],
    ids=["one rater far ahead", "one rater's votes ahead of another's", "many raters"],
)
def test_a_vote_takes_no_more_database_steps_when_many_are_stored(tmp_path, voters):
    def steps(total):
        db = Database(tmp_path / str(total))
        with db.transaction():
            datasets.configure(db, datasets.ensure(db, "d").id, overlap=3)
            for n in range(total + 5):
                prompt, _ = datasets.add_prompt(db, 1, user_turn(f"p{n}"), "train")
                tiers = tuple((datasets.add_response(db, prompt.id, Answer(t), "m")[0],) for t in "ab")
                for rater in voters(n, total) if n < total else ():
                    votes.add(db, Vote(prompt.id, rater, "person", tiers, ()), rater)
        return steps_per_vote(db, "d", "r0")

    assert steps(1000) <= 1.2 * steps(50)


def test_an_arena_vote_takes_no_more_database_steps_with_many_prompts(tmp_path):
    def steps(prompts):
        db = Database(tmp_path / str(prompts))
        with db.transaction():
            make_comparison(db, "match", ["tuned", "start"], prompts=prompts)
            for _ in range(prompts // 2):
                voting.cast(db, queue.current(db, 1, "ann").token, "ann", Ballot([1, 2]))
        return steps_per_vote(db, 1, "ann")

    assert steps(500) <= 1.2 * steps(20)
