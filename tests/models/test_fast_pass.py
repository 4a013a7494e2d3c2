import random

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from transformers import AutoModel
from transformers.pytorch_utils import Conv1D

from lab.models import head, kernels, packing
from lab.models.packing import Read


def tokens_read(model, reads):
    counts = []
    with model.get_input_embeddings().register_forward_hook(lambda _, i, __: counts.append(i[0].numel())):
        packing.packed_states(model, reads)
    return counts


@pytest.mark.parametrize("budget", [8, 384])
def test_packed_states_and_gradients_equal_padded_ones(tiny_model, monkeypatch, budget):
    monkeypatch.setattr(packing, "pass_tokens", lambda device: budget)
    model, rng = AutoModel.from_pretrained(tiny_model), random.Random(0)
    rows = [tuple(rng.choices([5, 6], k=rng.randint(1, 14))) for _ in range(24)]
    reads = [Read(ids, tuple(range(len(ids) // 2, len(ids)))) for ids in rows]
    packed, padded = packing.packed_states(model, reads), packing.padded_states(model, reads)
    assert_close(packed, padded, atol=1e-5, rtol=1e-4)
    slopes = [
        torch.autograd.grad(states.sin().mean(), model.embed_tokens.weight) for states in (packed, padded)
    ]
    assert_close(*slopes, atol=1e-5, rtol=1e-4)


def test_a_prompt_is_encoded_once_and_no_padding_at_all(tiny_model):
    prompt = tuple(range(10, 40))
    reads = [Read(prompt + answer, (30,)) for answer in [(2,), (3, 3, 3), (4, 4, 4, 4, 4)]]
    assert tokens_read(AutoModel.from_pretrained(tiny_model), reads) == [30 + 1 + 3 + 5]


def test_passes_keep_to_the_token_budget(tiny_model, monkeypatch):
    monkeypatch.setattr(packing, "pass_tokens", lambda device: 50)
    reads = [Read((first,) * 20, (19,)) for first in range(10, 15)]
    assert tokens_read(AutoModel.from_pretrained(tiny_model), reads) == [40, 40, 20]


@pytest.mark.parametrize("frozen", [True, False])
def test_the_chunked_head_matches_full_logits(monkeypatch, frozen):
    monkeypatch.setitem(head._CHUNK_LOGITS, "cpu", 1)
    torch.manual_seed(0)
    layer, states = nn.Linear(8, 50).requires_grad_(not frozen), torch.randn(40, 8, requires_grad=True)
    targets, wanted = torch.randint(50, (40,)), [states] if frozen else [states, layer.weight]
    full = torch.distributions.Categorical(logits=layer(states) / 0.7)
    scores = head.score_tokens(layer, states, targets, 0.7)
    assert_close(scores.log_probs, full.log_prob(targets))
    assert_close(scores.entropy, full.entropy())
    slopes = [
        torch.autograd.grad(p.square().sum(), wanted) for p in (scores.log_probs, full.log_prob(targets))
    ]
    assert_close(*slopes, atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(
    not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="torch was built without oneDNN"
)
@pytest.mark.parametrize("kind", [nn.Linear, Conv1D])
def test_onednn_layers_give_the_same_values_and_gradients(monkeypatch, kind):
    monkeypatch.setattr(kernels, "onednn_is_faster", lambda: True)
    torch.manual_seed(0)
    layer, inputs = kind(256, 256), torch.randn(2, 9, 256, requires_grad=True)

    def results():
        output = layer(inputs)
        return output, *torch.autograd.grad(output.sin().sum(), [inputs, layer.weight, layer.bias])

    stock = results()
    kernels.use_fastest(layer)
    ours = results()
    assert type(ours[0].grad_fn).__name__ == "_LinearBackward"
    assert_close(ours, stock, atol=1e-4, rtol=1e-4)
