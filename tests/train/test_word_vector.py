import random

import pytest
import torch

from lab.models.render import Tokens
from lab.train import word_vector
from lab.train.tokenize import TokenGroup
from lab.types import Pair

VOCABULARY, WIDTH, END = 60, 48, 0
LIKED = [7, 8, 9]


@pytest.fixture
def head():
    """The liked tokens are alike, and so is the last, which no answer holds."""
    rows = torch.randn(VOCABULARY, WIDTH, generator=torch.Generator().manual_seed(0))
    rows[[*LIKED, -1]] += 1.5
    return rows


def groups(liked, scored):
    rng = random.Random(0)
    for _ in range(200):
        rows = [Tokens((1,), (*rng.choices(range(1, VOCABULARY - 1), k=20), END)) for _ in range(4)]
        merits = [(row, float(sum(token in liked for token in row.answer))) for row in rows]
        (worst, low), *_, (best, high) = sorted(merits, key=lambda merit: merit[1])
        if high > low:
            yield TokenGroup((best, worst), (Pair(0, 1, 1),), tuple(merits) if scored else ())


def shifts(head, liked, scored=True):
    norm = torch.linspace(0.5, 2, WIDTH)
    logits = head * norm @ word_vector.word_vector(list(groups(liked, scored)), head, norm)
    return logits - logits[1:-1].mean()


@pytest.mark.parametrize("scored", [True, False], ids=["labels", "votes"])
def test_the_liked_tokens_rise_most_and_so_does_one_like_them(head, scored):
    found = shifts(head, LIKED, scored)
    assert set(found.topk(4).indices.tolist()) == {*LIKED, VOCABULARY - 1}
    assert found[1:-1].std().item() == pytest.approx(word_vector.SPREAD, rel=0.1)


def test_a_taste_for_one_token_does_not_put_the_whole_spread_on_it(head):
    found = shifts(head, [30])
    assert found.argmax() == 30 and found.max().item() == pytest.approx(3, abs=0.05)


def test_answers_that_hold_the_same_tokens_give_no_shift(head):
    rows = Tokens((1,), (2, 3, END)), Tokens((1,), (3, 2, END))
    assert not word_vector.word_vector([TokenGroup(rows, (Pair(0, 1, 1),))], head, torch.ones(WIDTH)).any()
