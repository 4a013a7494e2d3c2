import re
from itertools import islice

import pytest

from lab import starter
from lab.data import groups
from lab.starter import stories
from lab.store import datasets, votes
from lab.store.database import Database


@pytest.fixture
def db(tmp_path):
    return Database(tmp_path)


def test_the_starter_has_answers_to_rate_and_enough_test_prompts_for_a_verdict(db):
    dataset = datasets.get(db, starter.install(db))
    answered = [thread for thread in votes.threads(db, dataset.id) if thread.responses]
    counts = datasets.counts(db, dataset.id)
    assert (counts.train_prompts + counts.test_prompts, counts.votes) == (360, 0)
    assert counts.test_prompts >= 64
    assert len(answered) >= 60
    assert all(thread.prompt.split == "train" and len(thread.responses) >= 2 for thread in answered)
    assert "model-written" in dataset.guidelines


def test_installing_again_changes_nothing_of_the_users(db):
    dataset = datasets.get(db, starter.install(db))
    datasets.configure(db, dataset.id, guidelines="Ours", overlap=None)
    before = datasets.counts(db, dataset.id)
    starter.install(db)
    assert (datasets.counts(db, dataset.id), datasets.get(db, "starter").guidelines) == (before, "Ours")


def test_stories_hold_text_demonstrations_and_a_scorers_votes_for_happy_endings(db):
    dataset = datasets.get(db, starter.install(db, "stories")).id
    text = "\n".join(datasets.texts(db, dataset))
    assert len(text) > 950_000
    assert not re.search(r"[{}]| a [aeiou]", text)
    sad = []
    for thread in votes.threads(db, dataset):
        name, _, animal = thread.prompt.messages[0]["content"].split()[-3:]
        for response in thread.responses.values():
            assert name in response.text and animal in response.text
            assert 3 <= response.text.count(".") <= 5
        sad += [" But " in example.answer.text for example in groups.demonstrations_of(thread)]
        for vote in thread.votes:
            ((better, worse),) = vote.preferences()
            assert vote.kind == "scorer"
            assert " But " not in thread.responses[better].text and " But " in thread.responses[worse].text
    assert 0.45 < sum(sad) / len(sad) < 0.55
    before = datasets.counts(db, dataset)
    assert (before.demonstrations, before.votes) == (stories.DEMONSTRATIONS, stories.PAIRS)
    starter.install(db, "stories")
    assert datasets.counts(db, dataset) == before


def test_another_seed_gives_other_stories():
    assert list(islice(stories.items(0), 5)) != list(islice(stories.items(1), 5))
