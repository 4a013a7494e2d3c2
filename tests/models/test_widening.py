"""On a CPU that is short of memory, 16-bit weights stay as they are stored and still compute in float32."""

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from lab.config.sampling import Sampling
from lab.models import language, widening
from lab.models.language import LanguageModel
from lab.types import user_turn


@pytest.fixture(scope="module")
def stored(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bf16")
    AutoModelForCausalLM.from_pretrained(tiny_model, dtype=torch.bfloat16).save_pretrained(folder)
    AutoTokenizer.from_pretrained(tiny_model).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def run_short(monkeypatch):
    def change():
        monkeypatch.setattr(widening, "_MOST_MEMORY", 0)
        monkeypatch.setattr(widening, "_TILE", 500)
        monkeypatch.setattr("lab.models.decoding.loop.bytes_needed", lambda *_: 10**9)
        monkeypatch.setattr("lab.models.decoding.loop.free_bytes", lambda device: 100_000)

    return change


def widened(model):
    return [weight for weight in model.parameters() if isinstance(weight, widening.Widened)]


def test_only_16_bit_weights_that_would_not_fit_stay_narrow(stored, tiny_model, run_short):
    assert not widened(language.load_model(stored))
    run_short()
    assert not widened(language.load_model(tiny_model))
    model = language.load_model(stored)
    assert [weight.stored.dtype for weight in widened(model)] == [torch.bfloat16] * 14
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    with pytest.raises(RuntimeError, match="cannot be changed"):
        widened(model)[0].add_(1)


def test_it_gives_the_same_answers(stored, run_short):
    def answers():
        return LanguageModel.load(stored).generate(
            [user_turn("Describe the tea")], Sampling(max_new_tokens=8), 3
        )

    expected = answers()
    run_short()
    assert answers() == expected


@pytest.mark.parametrize("fast", [True, False])
def test_it_trains_the_same_adapter_and_stays_narrow_under_it(stored, train, run_short, fast):
    def adapter():
        run = train("dpo", model=stored, max_steps=2, recipe="standard", fast=fast).wait()
        return run._folder.model, load_file(run._folder.model / "adapter_model.safetensors")

    _, expected = adapter()
    run_short()
    folder, found = adapter()
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-3)
    assert widened(language.load_model(str(folder)))


def test_a_run_widens_its_weights_only_if_they_are_frozen(stored, build, run_short):
    run_short()
    assert widened(build("dpo", model=stored).model)
    assert not widened(build("dpo", model=stored, lora=False).model)
