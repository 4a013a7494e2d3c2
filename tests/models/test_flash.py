"""Variable-length attention and the captured decoding step. Those marked gpu need one."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

import tiny
from lab.config.sampling import Sampling
from lab.inference.engine import TokenRequest
from lab.models import decoding
from lab.models.decoding import loop, static
from lab.models.decoding.static import StaticDecoder
from lab.models.forward import flash
from lab.models.forward.tree import Read, grow_trees
from lab.models.likelihood import answer_log_probs
from lab.models.render import Tokens
from models.test_decoding import answers, decoder_of, varied_requests, with_lora

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def random_tree(seed):
    """Several roots, forks within forks, and sequences that are the start of others."""
    rng, rows = random.Random(seed), [()]
    for _ in range(24):
        start = rng.choice(rows)
        own = rng.choices(range(9), k=rng.choice([1, 3, 40, 150]))
        rows.append((*start[: rng.randint(0, len(start))], *own))
    (tree,) = grow_trees([Read(ids, (0,)) for ids in rows[1:]], 10**6, 10**6)
    return tree


def exact_attention(q, k, v, hidden):
    k, v = (part.double().repeat_interleave(q.shape[1] // part.shape[1], 1) for part in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.double(), k) / q.shape[-1] ** 0.5
    return torch.einsum("hqk,khd->qhd", scores.masked_fill(hidden, -torch.inf).softmax(-1), v)


def error(ours, exact):
    return ((ours.double() - exact.double()).norm() / exact.double().norm()).item()


def wide_model(path, kind, device):
    source = tiny.save_model(path, kind, hidden_size=128, head_dim=32, initializer_range=0.05)
    return AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16).to(device)


@pytest.mark.parametrize("seed", range(3))
def test_each_branch_sees_its_ancestors_alone(seed):
    tree = random_tree(seed)
    branches, visible = flash.Branches.of(tree.depths, "cpu"), tree.mask("cpu", torch.float32)[0, 0] == 0
    spans = zip(pairwise(branches.query_starts.tolist()), pairwise(branches.key_starts.tolist()), strict=True)
    seen = [
        branches.keys[first_key : last_key - (end - 1 - node)].tolist()
        for (start, end), (first_key, last_key) in spans
        for node in range(start, end)
    ]
    assert seen == [row.nonzero()[:, 0].tolist() for row in visible]


@pytest.mark.gpu
@pytest.mark.parametrize(("heads", "key_heads", "size"), [(12, 2, 128), (32, 8, 128), (4, 4, 64), (4, 2, 8)])
def test_attention_in_a_tree_gives_the_exact_values_and_gradients(heads, key_heads, size):
    torch.manual_seed(0)
    tree = random_tree(heads)
    inputs = [
        torch.randn(len(tree.tokens), own, size, device="cuda", dtype=torch.bfloat16, requires_grad=True)
        for own in (heads, key_heads, key_heads)
    ]
    ours = flash.attend(flash.Branches.of(tree.depths, "cuda"), *inputs)
    exact = exact_attention(*inputs, tree.mask("cuda", torch.float32)[0] != 0)
    weights = torch.randn_like(ours)
    grads = [torch.autograd.grad((output * weights).sum(), inputs) for output in (ours, exact)]
    assert max(error(ours, exact), *map(error, *grads)) < 0.01


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 3, 130])
@pytest.mark.parametrize(("heads", "key_heads", "size"), [(12, 2, 128), (32, 8, 128), (4, 4, 64), (4, 2, 8)])
def test_attention_reads_only_what_each_row_has_filled(rows, heads, key_heads, size):
    torch.manual_seed(0)
    q = torch.randn(rows, heads, size, device="cuda", dtype=torch.bfloat16)
    keys, values = q.new_empty(2, key_heads, rows, 700, size).normal_().permute(0, 2, 3, 1, 4)
    filled = torch.randint(1, 701, (rows,), device="cuda", dtype=torch.int32)
    starts = torch.arange(rows + 1, device="cuda", dtype=torch.int32)
    ours, log_sums = flash.attend_cached(q, keys, values, starts, filled)
    unfilled = torch.arange(700, device="cuda") >= filled[:, None]
    exact = torch.cat([exact_attention(q[[r]], keys[r], values[r], unfilled[r]) for r in range(rows)])
    assert error(ours, exact) < 0.01
    scores = torch.einsum("rhd,rkhd->rhk", q.double(), keys.double().repeat_interleave(heads // key_heads, 2))
    scores /= size**0.5
    assert error(log_sums, scores.masked_fill(unfilled[:, None], -torch.inf).logsumexp(-1)) < 1e-4
    ours, log_sums = flash.attend_all(q, keys[0], values[0])
    assert error(ours, exact_attention(q, keys[0], values[0], unfilled[0] & False)) < 0.01
    assert error(log_sums[0], scores[0].logsumexp(-1)) < 1e-4


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kind", "lora"), [("llama", False), ("qwen2", True), ("qwen3", True), ("gpt2", False)]
)
@pytest.mark.parametrize("system", [(), tuple(range(100))], ids=["alone", "after a system prompt"])
@torch.no_grad()
def test_in_bf16_every_greedy_token_is_the_models_own_while_rows_come_and_go(
    tmp_path, monkeypatch, device, kind, lora, system
):
    monkeypatch.setitem(loop._BATCH_LIMITS, device, (5, 10_000))
    model = wide_model(tmp_path, kind, device)
    model = with_lora(model, 0.05) if lora else model
    requests = [TokenRequest(system + request.prompt, request.seed) for request in varied_requests(24)]
    written = answers(model, requests, range(60), max_new_tokens=20, temperature=0)
    assert decoder_of(model) is StaticDecoder and len({len(ids) for ids in written.values()}) > 1
    model.float()
    for index, ids in written.items():
        row = Tokens(requests[index].prompt, tuple(ids))
        logits = model(input_ids=torch.tensor([row.ids], device=device)).logits[0, len(row.prompt) - 1 : -1]
        assert_close(answer_log_probs(model, row), logits.log_softmax(-1).amax(-1), atol=0.05, rtol=0)


@pytest.mark.parametrize("system", [(), tuple(range(100))], ids=["alone", "after a system prompt"])
def test_a_gpus_cache_gives_the_same_answers_given_exact_kernels(tiny_model, monkeypatch, system):
    def attend_cached(q, keys, values, starts, filled):
        keys, values = (part.repeat_interleave(q.shape[1] // part.shape[2], 2) for part in (keys, values))
        scores = torch.einsum("rhd,rkhd->rhk", q, keys) / q.shape[-1] ** 0.5
        scores.masked_fill_(torch.arange(keys.shape[1]) >= filled[:, None, None], -torch.inf)
        return torch.einsum("rhk,rkhd->rhd", scores.softmax(-1), values), scores.logsumexp(-1)

    def attend_all(q, k, v):
        keys, values = (part.expand(len(q), *part.shape) for part in (k, v))
        return attend_cached(q, keys, values, None, torch.tensor([len(k)]))

    monkeypatch.setitem(loop._BATCH_LIMITS, "cpu", (5, 10_000))
    requests = [TokenRequest(system + request.prompt, request.seed) for request in varied_requests(24)]
    work = AutoModelForCausalLM.from_pretrained(tiny_model), requests, range(40)
    expected, captured = answers(*work, max_new_tokens=12), []
    monkeypatch.setattr(static, "flash", SimpleNamespace(supports=lambda *_: True))
    monkeypatch.setattr(static, "CapturedStep", lambda step, inputs: captured.append(inputs) or step)
    monkeypatch.setattr(flash, "attend_cached", attend_cached)
    monkeypatch.setattr(flash, "attend_all", attend_all)
    assert answers(*work, max_new_tokens=12) == expected and captured[0].shape == (2, 5)


@pytest.mark.gpu
@pytest.mark.parametrize("system", [(), tuple(range(150))], ids=["alone", "after a system prompt"])
def test_without_flash_a_gpu_gives_the_answers_of_a_cpu(tiny_model, system):
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    requests = [TokenRequest(system + request.prompt, request.seed) for request in varied_requests(24)]
    expected = answers(model, requests, range(40), max_new_tokens=12)
    assert answers(model.cuda(), requests, range(40), max_new_tokens=12) == expected


@pytest.mark.gpu
def test_two_threads_can_decode_at_once_and_leave_no_memory_behind(tmp_path):
    work = wide_model(tmp_path, "qwen3", "cuda"), varied_requests(8), Sampling(max_new_tokens=12), ()

    def decode(_):
        return list(decoding.decode(*work))[-1]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(decode, range(8))) == [decode(0)] * 8
    before = torch.cuda.memory_allocated()
    decode(0)
    assert torch.cuda.memory_allocated() == before
