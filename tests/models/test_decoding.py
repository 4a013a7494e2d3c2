import random
from collections import Counter

import pytest
import torch

import tiny
from lab import LabError
from lab.config.sampling import Sampling
from lab.models import decoding
from lab.models.language import LanguageModel
from lab.types import user_turn

PROMPTS = [
    user_turn("Think of warm bright " * 3 + ending) for ending in ("tea", "rain and snow", "a, b or c?")
]


@pytest.fixture(scope="module")
def writer(tiny_model):
    return LanguageModel.load(tiny_model)


@pytest.mark.parametrize(
    ("kind", "changes"), [("llama", {}), ("gpt2", {}), ("mistral", {"sliding_window": 6})]
)
def test_greedy_answers_in_a_batch_are_those_of_transformers_alone(tmp_path, kind, changes):
    writer = LanguageModel.load(tiny.save_model(tmp_path, kind, **changes))
    requests = [decoding.TokenRequest(writer.renderer.prompt_ids(prompt), "") for prompt in PROMPTS]
    ours = writer.sample(requests, Sampling(max_new_tokens=10, temperature=0))
    for request, ids in zip(requests, ours, strict=True):
        prompt = torch.tensor([request.prompt])
        stock = writer.model.generate(prompt, do_sample=False, max_new_tokens=10)
        assert ids == stock[0, prompt.shape[1] :].tolist()


def test_an_answer_does_not_depend_on_its_batch(writer):
    sampling = Sampling(max_new_tokens=12)
    together = writer.generate(PROMPTS, sampling, n=3)
    assert together[1] == writer.generate(PROMPTS[1:2], sampling, n=3)[0]
    assert len(set(together[1])) == 3
    assert list(writer.stream(PROMPTS[1], sampling))[-1] == together[1][0]


def test_a_prompt_is_read_once_and_finished_rows_leave_the_batch(writer):
    shapes = []
    requests = [decoding.TokenRequest((5, 6, 7, 8), str(seed)) for seed in range(16)]
    embedding = writer.model.get_input_embeddings()
    with embedding.register_forward_hook(lambda _, inputs, __: shapes.append(tuple(inputs[0].shape))):
        *_, outputs = decoding.decode(writer.model, requests, Sampling(max_new_tokens=8), range(100))
    assert shapes[0] == (1, 4)
    assert shapes[1:] == [(sum(len(ids) > step for ids in outputs), 1) for step in range(1, len(shapes))]
    assert shapes[-1][0] < 16


def test_nucleus_sampling_draws_from_the_renormalised_nucleus():
    logits = torch.tensor([0.5, 0.3, 0.15, 0.05]).log().expand(4000, 4)
    drawn = Counter(decoding.pick(logits, [random.Random(0)] * 4000, 1.0, 0.7).tolist())
    assert set(drawn) == {0, 1}
    assert drawn[0] / 4000 == pytest.approx(0.625, abs=0.025)


def test_more_tokens_than_the_model_can_hold_are_refused(writer):
    with pytest.raises(LabError, match="at most 256 tokens"):
        writer.generate(PROMPTS, Sampling(max_new_tokens=256))
