import random

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from transformers import AutoModel

import tiny
from lab.models.forward import head, packing, tree_attention
from lab.models.forward.tree import Read
from models.test_decoding import with_lora


def tokens_read(model, reads):
    counts = []
    with model.get_input_embeddings().register_forward_hook(lambda _, i, __: counts.append(i[0].numel())):
        packing.packed_states(model, reads)
    return counts


@pytest.mark.parametrize("kind", ["llama", "qwen3", "gpt2"])
@pytest.mark.parametrize("budget", [8, 384])
def test_packed_states_and_gradients_equal_padded_ones(tmp_path, monkeypatch, budget, kind):
    monkeypatch.setattr(packing, "default_budget", lambda device: packing.Budget(budget, 8 * budget))
    model, rng = AutoModel.from_pretrained(tiny.save_model(tmp_path, kind)), random.Random(0)
    rows = [tuple(rng.choices([5, 6], k=rng.randint(1, 14))) for _ in range(24)]
    reads = [Read(ids, tuple(range(len(ids) // 2, len(ids)))) for ids in rows]
    packed, padded = packing.packed_states(model, reads), packing.padded_states(model, reads)
    assert_close(packed, padded, atol=1e-5, rtol=1e-4)
    grads = [
        torch.autograd.grad(states.sin().mean(), model.get_input_embeddings().weight)
        for states in (packed, padded)
    ]
    assert_close(*grads, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_lora_gradients_equal_those_of_peft(tmp_path, kind):
    model = with_lora(AutoModel.from_pretrained(tiny.save_model(tmp_path, kind, mlp_bias=True)), 0.1)
    reads = [Read((5, 6, 7, *end), (2, 3)) for end in [(8,), (9, 9)]]
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    packed, padded = (
        torch.autograd.grad(states(model.get_base_model(), reads).sin().sum(), trained)
        for states in (packing.packed_states, packing.padded_states)
    )
    assert_close(packed, padded, atol=1e-4, rtol=1e-4)


def test_long_branches_in_blocks_give_the_states_and_gradients_of_peft(tiny_model, monkeypatch):
    monkeypatch.setattr(tree_attention, "_MOST_QUERIES", 48)
    model, rng = with_lora(AutoModel.from_pretrained(tiny_model), 0.1), random.Random(0)
    prompt = tuple(rng.choices(range(50), k=60))
    rows = [
        prompt[:shared] + tuple(rng.choices(range(50), k=own)) for shared, own in [(60, 70), (60, 9), (5, 50)]
    ]
    reads = [Read(ids, tuple(range(len(ids)))) for ids in rows]
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    packed, padded = (
        (states := of(model.get_base_model(), reads), *torch.autograd.grad(states.sin().mean(), trained))
        for of in (packing.packed_states, packing.padded_states)
    )
    assert_close(packed, padded, atol=2e-5, rtol=1e-4)


def test_a_gpt2_that_trains_with_dropout_keeps_it(tiny_gpt2):
    model, reads = AutoModel.from_pretrained(tiny_gpt2).train(), [Read((5, 6, 7, 8), (2, 3))]
    assert not torch.equal(packing.packed_states(model, reads), packing.packed_states(model, reads))


def test_a_prompt_is_encoded_once_and_no_padding_at_all(tiny_model):
    prompt = tuple(range(10, 40))
    reads = [Read(prompt + answer, (30,)) for answer in [(2,), (3, 3, 3), (4, 4, 4, 4, 4)]]
    assert tokens_read(AutoModel.from_pretrained(tiny_model), reads) == [30 + 1 + 3 + 5]


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_prefix_longer_than_a_pass_is_encoded_once(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(packing, "default_budget", lambda device: packing.Budget(10, 50))
    model = AutoModel.from_pretrained(tiny.save_model(tmp_path, kind))
    reads = [Read((*range(10, 40), *[own] * 5), (31, 34)) for own in range(3, 9)]
    assert tokens_read(model, reads) == [30, 10, 10, 10]
    packed, padded = (
        (states := of(model, reads), *torch.autograd.grad(states.sin().mean(), list(model.parameters())))
        for of in (packing.packed_states, packing.padded_states)
    )
    assert_close(packed, padded, atol=1e-5, rtol=1e-4)


def test_passes_keep_to_the_token_budget(tiny_model, monkeypatch):
    monkeypatch.setattr(packing, "default_budget", lambda device: packing.Budget(50, 400))
    reads = [Read((first,) * 20, (19,)) for first in range(10, 15)]
    assert tokens_read(AutoModel.from_pretrained(tiny_model), reads) == [40, 40, 20]


def test_only_the_passes_that_memory_cannot_keep_are_computed_again(tiny_model, monkeypatch):
    monkeypatch.setattr(packing, "default_budget", lambda device: packing.Budget(20, 60))
    model, counts = AutoModel.from_pretrained(tiny_model), []
    states = packing.packed_states(model, [Read((first,) * 20, (19,)) for first in range(10, 15)])
    with model.get_input_embeddings().register_forward_hook(lambda _, i, __: counts.append(i[0][0].item())):
        states.sum().backward()
    assert counts == [11, 10]


@pytest.mark.parametrize("frozen", [True, False])
def test_the_chunked_head_matches_full_logits(monkeypatch, frozen):
    monkeypatch.setitem(head._CHUNK_LOGITS, "cpu", 1)
    monkeypatch.setattr(head, "_CPU_TILE", (16, 12))
    torch.manual_seed(0)
    layer, states = nn.Linear(8, 50).requires_grad_(not frozen), torch.randn(40, 8, requires_grad=True)
    targets, wanted = torch.randint(50, (40,)), [states] if frozen else [states, layer.weight]
    full = torch.distributions.Categorical(logits=layer(states) / 0.7)
    scores = head.score_tokens(layer, states, targets, 0.7)
    assert_close(scores.log_probs, full.log_prob(targets))
    assert_close(scores.entropy, full.entropy())
    assert_close(scores.mean_logits, layer(states).mean(1) / 0.7)
    assert torch.equal(scores.is_top1, full.logits.argmax(1) == targets)
    grads = [
        torch.autograd.grad(p.square().sum(), wanted) for p in (scores.log_probs, full.log_prob(targets))
    ]
    assert_close(*grads, atol=1e-4, rtol=1e-4)


def test_the_head_in_bf16_adds_little_to_the_rounding_of_its_logits():
    torch.manual_seed(0)
    layer, states = nn.Linear(8, 5000).bfloat16().requires_grad_(False), 8 * torch.randn(40, 8).bfloat16()
    full = torch.distributions.Categorical(logits=layer(states).float() / 0.7)
    scores = head.score_tokens(layer, states, targets := full.sample(), 0.7)
    assert_close(scores.log_probs, full.log_prob(targets), atol=3e-3, rtol=0)
    assert_close(scores.entropy, full.entropy(), atol=1e-2, rtol=0)


def test_activation_checkpointing_keeps_fewer_tensors_and_the_same_gradients(tiny_model):
    model = AutoModel.from_pretrained(tiny_model).train()

    def step():
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            states = packing.packed_states(model, [Read((5, 6, 7, 8), (2, 3))])
        return len(saved), torch.autograd.grad(states.sin().sum(), list(model.parameters()))

    count, grads = step()
    model.activation_checkpointing_enable()
    fewer, same = step()
    assert fewer < count / 4
    assert_close(same, grads)
