"""Proposals find a planted taste, and nothing in random votes."""

import random

import pytest

from lab.analysis.proposals import Evidence, propose
from lab.types import Prompt, Response, Thread, Vote, user_turn

WORDS = "bike wheel plan bill lock chain light seat brake road store card key fee door bell rain week"


def answer(rng):
    def sentence():
        return " ".join(rng.choices(WORDS.split(), k=rng.randint(3, 12))).capitalize() + "."

    parts = ["Great question."] * (rng.random() < 0.5) + [sentence() for _ in range(rng.randint(1, 3))]
    return " ".join(parts + ["Check the portal."] * (rng.random() < 0.5))


def proposed(seed, taste, count=100, wrong=0.1, edit=None):
    rng, threads = random.Random(seed), []
    for n in range(count):
        texts = sorted((answer(rng), answer(rng)), key=lambda text: (-taste(text), rng.random()))
        texts = texts[::-1] if rng.random() < wrong else texts
        responses = {
            3 * n + i: Response(3 * n + i, n, text, True, "import", False) for i, text in enumerate(texts)
        }
        if edit:
            responses[3 * n + 2] = Response(3 * n + 2, n, edit(rng), True, "import", True)
        vote = Vote(n, "ana", "person", ((3 * n,), (3 * n + 1,)), ())
        threads.append(Thread(Prompt(n, user_turn(f"Ask {n}"), "train"), responses, [vote]))
    return propose(Evidence(threads, ""))


@pytest.mark.parametrize("seed", range(10))
def test_random_votes_propose_nothing(seed):
    assert proposed(seed, lambda text: 0, count=60) == []


@pytest.mark.parametrize(
    ("taste", "kind", "values"),
    [
        (lambda text: "Great" not in text, "never", [("great",), ("question",)]),
        (lambda text: "portal" in text, "last_sentence", [("check",), ("portal",)]),
        (lambda text: len(text.split()) <= 20, "max_words", [20]),
    ],
)
def test_a_planted_taste_comes_first_and_its_echoes_are_left_out(taste, kind, values):
    first, *others = proposed(0, taste)
    assert first.kind == kind and first.value in values and not others


def test_a_taste_for_brevity_bans_no_word():
    found = proposed(0, lambda text: -len(text), count=300)
    assert found and all(one.max_words or one.max_sentences for one in found)


def test_edits_that_use_one_of_two_phrases_propose_either():
    def edit(rng):
        return f"{answer(rng)} {rng.choice(['Phone.', 'Write.'])}"

    found = proposed(0, lambda text: 0, count=40, edit=edit)
    assert [set(one.last_sentence) for one in found if one.last_sentence] == [{"phone", "write"}]


def test_no_votes_propose_nothing():
    assert proposed(0, len, count=0) == []
