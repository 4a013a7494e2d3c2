"""A steered run keeps a winner's own subject, and its ending, as likely as they were."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import tiny
from lab.models.render import Tokens
from lab.train.floors import Floors
from lab.train.tokenize import TokenGroup

WORDS = ["<end>", "Describe", " the", "Goats", " goats", " tea", " rain", " snow", " are", " fine"]
TOKENIZER = SimpleNamespace(decode=lambda ids: WORDS[ids[0]], encode=lambda text, **_: [1, 2, 4])
GOATS = Tokens((1, 2, 4), (2, 3, 8, 5, 0))  # "Describe the goats", and "the Goats are tea".
GROUPS = [
    TokenGroup((row,), ()) for row in (GOATS, *(Tokens((1, 2, own), (2, own, 8, 9, 0)) for own in (5, 6, 7)))
]


def pulled_up(change, waived=()):
    log_probs = torch.full((1, 5), -2.0 + change, requires_grad=True)
    Floors(GROUPS, TOKENIZER, 0.1, waived).losses([GOATS], log_probs, torch.full((1, 5), -2.0)).backward()
    assert (log_probs.grad <= 0).all()
    return [WORDS[token] for token, slope in zip(GOATS.answer, log_probs.grad[0], strict=True) if slope]


def test_it_holds_the_prompts_own_subject_in_any_letter_case_and_the_ending():
    assert pulled_up(-1) == ["Goats", "<end>"]


@pytest.mark.parametrize("change", [0, 1])
def test_it_is_a_floor_and_no_reward(change):
    assert pulled_up(change) == []


def test_a_waived_check_has_no_floor():
    assert pulled_up(-1, ["relevance"]) == ["<end>"]
    assert pulled_up(-1, ["ending"]) == ["Goats"]


@pytest.mark.parametrize(("change", "pushed"), [(1, True), (0, False), (-1, False)])
def test_an_echo_of_the_prompt_may_not_become_more_likely(change, pushed):
    floors, asked = Floors(GROUPS, TOKENIZER, 0.1, ()), replace(GROUPS[0], asked="Describe the goats")
    rows = floors.with_echo(asked).answers
    assert rows == (GOATS, Tokens(GOATS.prompt, GOATS.prompt))
    log_probs = torch.full((2, 5), -2.0 + change, requires_grad=True)
    floors.echo_loss(rows, log_probs, torch.full((2, 5), -2.0)).backward()
    assert (log_probs.grad > 0).tolist() == [[False] * 5, [pushed] * 3 + [False] * 2]
    assert Floors(GROUPS, TOKENIZER, 0.1, ["repetition"]).with_echo(asked) == asked


def test_a_control_token_that_a_prompt_spells_stays_text_in_its_echo():
    tokenizer = tiny.tokenizer()
    asked = replace(GROUPS[0], asked=f"{tokenizer.eos_token} and more")
    echo = Floors(GROUPS, tokenizer, 0.1, ()).with_echo(asked).answers[-1].answer
    assert asked.asked.startswith(tokenizer.decode(echo)) and tokenizer.eos_token_id not in echo


def test_training_climbs_back_to_the_floors(train, monkeypatch):
    def below(weighted):
        losses = Floors.losses
        with monkeypatch.context() as patch:
            if not weighted:
                patch.setattr(Floors, "losses", lambda *given: losses(*given).detach())
            return sum(tiny.series(train("dpo", max_steps=12, learning_rate=0.01).wait(), "floor_loss")[-4:])

    assert below(weighted=True) < below(weighted=False) / 2


def test_only_a_steered_run_has_them(build):
    assert build("dpo").floors and not build("dpo", steering=False).floors
