import random
from collections import ChainMap, Counter
from functools import partial

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

import tiny
from lab import LabError
from lab.config.sampling import Sampling
from lab.inference.engine import TokenRequest
from lab.models import decoding
from lab.models.decoding import loop, paged, static
from lab.models.decoding.dynamic import DynamicDecoder
from lab.models.decoding.picking import pick
from lab.models.decoding.static import StaticDecoder
from lab.models.forward import fused
from lab.models.forward.fused import Fused
from lab.models.forward.linear import Projection
from lab.models.language import LanguageModel
from lab.runs.identity import entrant_key
from lab.types import user_turn

PROMPTS = [
    user_turn("Think of warm bright " * 3 + ending) for ending in ("tea", "rain and snow", "a, b or c?")
]
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 64}


def answers(model, requests, stop_ids=(), **sampling):
    return dict(ChainMap(*decoding.sample(model, requests, Sampling(**sampling), stop_ids)))


def varied_requests(count):
    rng = random.Random(0)
    prompts = [(5, 6, 7, 8, 9, 10, *rng.choices(range(50), k=rng.randint(1, 9))) for _ in range(count // 2)]
    return [TokenRequest(rng.choice(prompts), str(seed)) for seed in range(count)]


def with_lora(model, size, **options):
    torch.manual_seed(0)
    model = get_peft_model(model, LoraConfig(**{"lora_alpha": 16, "target_modules": "all-linear", **options}))
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=size)
    return model.eval()


def decoder_of(model):
    return loop._batch(model, varied_requests(2), Sampling(max_new_tokens=4), 2).decoder.func


@pytest.fixture(scope="module")
def engine(tiny_model):
    return LanguageModel.load(tiny_model)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "rope_parameters": YARN}),
        ("qwen2", {}),
        ("qwen3", {"head_dim": 16}),
        ("mistral", {"sliding_window": None}),
        ("mistral", {"sliding_window": 6}),
        ("gpt2", {}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    ],
)
def test_greedy_answers_in_a_batch_are_those_of_transformers_alone(tmp_path, kind, changes):
    engine = LanguageModel.load(tiny.save_model(tmp_path, kind, **changes))
    requests = [TokenRequest(engine.renderer.prompt_ids(prompt), "") for prompt in PROMPTS]
    ours = engine.sample(requests, Sampling(max_new_tokens=10, temperature=0))
    own = not (changes.get("sliding_window") or changes.get("scale_attn_by_inverse_layer_idx"))
    assert decoder_of(engine.model) is (StaticDecoder if own else DynamicDecoder)
    for request, ids in zip(requests, ours, strict=True):
        prompt = torch.tensor([request.prompt])
        stock = engine.model.generate(prompt, do_sample=False, max_new_tokens=10)
        assert ids == stock[0, prompt.shape[1] :].tolist()


def test_an_answer_does_not_depend_on_its_batch(engine):
    sampling = Sampling(max_new_tokens=12)
    together = engine.generate(PROMPTS, sampling, n=3)
    assert together[1] == engine.generate(PROMPTS[1:2], sampling, n=3)[0]
    assert len(set(together[1])) == 3
    assert list(engine.stream(PROMPTS[1], sampling))[-1] == together[1][0]


def test_a_prompt_is_prefilled_once_and_finished_rows_leave_the_batch(engine):
    counts = []
    requests = [TokenRequest((5, 6, 7, 8), str(seed)) for seed in range(16)]
    decoder_of(engine.model)  # The trial is not counted.
    embedding = engine.model.get_input_embeddings()
    with embedding.register_forward_hook(lambda _, inputs, __: counts.append(inputs[0].numel())):
        *_, outputs = decoding.decode(engine.model, requests, Sampling(max_new_tokens=8), range(100))
    assert counts == [4, *(sum(len(ids) > step for ids in outputs) for step in range(1, len(counts)))]
    assert counts[-1] < 16


@pytest.mark.parametrize("lora", [None, {}, {"target_modules": ["q_proj", "v_proj", "lm_head"]}])
@pytest.mark.parametrize("rows", [1, 5, 128])
def test_both_decoders_sample_the_same_answers_in_batches_of_any_size(tiny_model, monkeypatch, rows, lora):
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    model = model if lora is None else with_lora(model, 0.1, **lora)
    work = model, varied_requests(24), range(40)
    *_, expected = decoding.decode(*work[:2], Sampling(max_new_tokens=12), work[2], lockstep=True)
    assert len({len(ids) for ids in expected}) > 4
    monkeypatch.setitem(loop._BATCH_LIMITS, "cpu", (rows, 10_000))
    assert decoder_of(model) is StaticDecoder
    assert answers(*work, max_new_tokens=12) == dict(enumerate(expected))
    monkeypatch.setattr(static, "supports", lambda model: False)
    assert answers(*work, max_new_tokens=12) == dict(enumerate(expected))


def test_waiting_prompts_take_the_rows_of_finished_answers(engine, monkeypatch):
    monkeypatch.setitem(loop._BATCH_LIMITS, "cpu", (4, 10_000))
    work = engine.model, varied_requests(40), Sampling(max_new_tokens=30), range(60)
    steps = list(decoding.decode(*work))
    lengths = [len(ids) for ids in steps[-1]]
    assert len(steps) <= sum(lengths) / 4 + max(lengths)
    assert len(steps) < sum(max(lengths[start : start + 4]) for start in range(0, 40, 4))


def test_answers_are_yielded_as_they_finish(engine):
    batches = decoding.sample(engine.model, varied_requests(16), Sampling(max_new_tokens=30), range(60))
    lengths = [[len(ids) for ids in batch.values()] for batch in batches]
    assert len(lengths) > 4 and all(len(set(own)) == 1 for own in lengths) and lengths == sorted(lengths)


def test_an_answer_that_is_enough_is_cut_off_there_and_the_others_go_on(engine):
    sampling = Sampling(max_new_tokens=12)
    starts = list(engine.stream(PROMPTS[1], sampling))
    expected = engine.generate(PROMPTS, sampling)
    assert expected[1] != [starts[4]]
    expected[1] = [starts[4]]
    assert engine.generate(PROMPTS, sampling, enough=lambda *told: told == (1, starts[4])) == expected


def test_a_disabled_adapter_is_left_out(tiny_model, engine):
    model, requests = with_lora(AutoModelForCausalLM.from_pretrained(tiny_model), 0.1), varied_requests(4)
    base = answers(engine.model, requests, max_new_tokens=8)
    assert answers(model, requests, max_new_tokens=8) != base
    with model.disable_adapter():
        assert answers(model, requests, max_new_tokens=8) == base


@torch.no_grad()
def test_in_bf16_an_adapter_too_small_to_merge_still_counts():
    torch.manual_seed(0)
    weight, inputs = 1 + torch.rand(1, 64).bfloat16(), torch.ones(1, 128).bfloat16()
    model = torch.nn.Sequential(torch.nn.Linear(128, 1, bias=False))
    model[0].weight.data = torch.cat([weight, -weight], 1)
    layer = with_lora(model, 0, r=1, lora_alpha=1, target_modules=["0"]).get_base_model()[0]
    layer.lora_A.default.weight.fill_(1)
    layer.lora_B.default.weight.fill_(2**-10)
    assert torch.equal(layer.weight + 2**-10, layer.weight)
    assert Fused([layer], torch.bfloat16)(inputs)[0].item() == 128 * 2**-10


@pytest.mark.skipif(torch.backends.quantized.engine != "x86", reason="It needs FBGEMM.")
@pytest.mark.parametrize(
    ("stored", "size", "halved"),
    [
        (torch.bfloat16, 0.02, True),
        (torch.float16, 0.02, True),
        (torch.float32, 0.02, False),
        (torch.bfloat16, 1e-6, False),
        (torch.bfloat16, 1e5, False),
    ],
)
@torch.no_grad()
def test_float32_weights_are_read_in_16_bits_only_where_that_loses_nothing(stored, size, halved):
    torch.manual_seed(0)
    model, inputs = torch.nn.Sequential(torch.nn.Linear(200, 300)), torch.randn(5, 200)
    for weight in model.parameters():
        weight.copy_((size * torch.randn_like(weight)).to(stored))
    layer = with_lora(model, size, target_modules=["0"]).get_base_model()[0]
    product, exact = Fused([layer], torch.float32), layer(inputs)
    assert (product._product.func is fused._half_product) == halved
    assert torch.dist(product(inputs)[0], exact) < 1e-6 * exact.norm()


def test_frozen_weights_are_copied_for_decoding_once_and_again_when_they_change(tiny_model, monkeypatch):
    model, requests = (
        AutoModelForCausalLM.from_pretrained(tiny_model).requires_grad_(False),
        varied_requests(4),
    )
    before, copies, copy = answers(model, requests, max_new_tokens=8), [], fused._copy
    monkeypatch.setattr(fused, "_copy", lambda *given: copies.append(1) or copy(*given))
    assert answers(model, requests, max_new_tokens=8) == before and not copies
    model.model.layers[0].mlp.up_proj.weight.mul_(-3)
    assert answers(model, requests, max_new_tokens=8) != before and len(copies) == 1


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_long_system_prompt_is_encoded_and_kept_once_and_the_answers_stay(tmp_path, monkeypatch, kind):
    monkeypatch.setitem(loop._BATCH_LIMITS, "cpu", (5, 10_000))
    model, system = AutoModelForCausalLM.from_pretrained(tiny.save_model(tmp_path, kind)), tuple(range(150))
    requests = [TokenRequest(system + request.prompt, request.seed) for request in varied_requests(24)]
    sampling, counts = Sampling(max_new_tokens=12), []
    *_, expected = decoding.decode(model, requests, sampling, range(40), lockstep=True)
    cache = loop._batch(model, requests, sampling, 24).decoder()._cache
    assert cache.shared[0].shape[1] == 150 + 6 and cache._capacity <= 156 + 5 * (9 + 12 + paged._PAGE)
    with model.get_input_embeddings().register_forward_hook(lambda _, i, __: counts.append(i[0].numel())):
        assert answers(model, requests, range(40), max_new_tokens=12) == dict(enumerate(expected))
    assert counts[0] == 156 and max(counts[1:]) <= 5 * 9


def test_a_prompts_samples_share_its_keys_and_a_finished_answers_slots_are_used_again(engine):
    decoder, prompt = StaticDecoder(engine.model, 4, 30, Projection), tuple(range(20))
    decoder.prefill([prompt] * 4)
    decoder.step([1, 2, 3, 4])
    taken = {slot for slots in decoder._cache._slots.values() for slot in slots}
    assert taken == set(range(20 + 4 * paged._PAGE))
    decoder.keep([3])
    decoder.prefill([(5, 6, 7)])
    assert decoder._cache._slots[1].tolist() == [20, 21, 22]


def test_in_bf16_large_scores_that_differ_little_are_still_told_apart(tiny_model):
    model = AutoModelForCausalLM.from_pretrained(tiny_model, dtype=torch.bfloat16)
    cache = StaticDecoder(model, 1, 4, Projection)._cache
    shape = 2, model.config.num_key_value_heads, model.config.head_dim
    k, v = torch.zeros(2, *shape, dtype=torch.bfloat16)
    q = k.new_zeros(1, model.config.num_attention_heads, shape[2])
    q[..., :2], k[..., 0], k[0, :, 1], v[0] = 1, 8192, 4, 1
    cache.lengths = [2]
    cache.fill({0: [0]})(0, k[:1], v[:1])
    output = cache.attention(torch.tensor([1]))(0, q, k[1:], v[1:])
    assert output.mean().item() == pytest.approx(torch.tensor(4 / shape[2] ** 0.5).sigmoid().item(), abs=0.01)


def test_models_that_the_static_decoder_would_get_wrong_take_their_own_forward_pass(tiny_model):
    altered = AutoModelForCausalLM.from_pretrained(tiny_model)
    altered.model.layers[0].mlp.register_forward_hook(lambda _, __, output: 2 * output)
    dora = with_lora(AutoModelForCausalLM.from_pretrained(tiny_model), 0, use_dora=True)
    assert decoder_of(altered) is decoder_of(dora) is DynamicDecoder


def test_with_little_memory_free_the_batch_shrinks_and_the_answers_stay(engine, monkeypatch):
    requests = varied_requests(8)
    roomy = answers(engine.model, requests, max_new_tokens=8)
    monkeypatch.setattr(loop, "free_bytes", lambda device: 50_000)
    assert loop._batch(engine.model, requests, Sampling(max_new_tokens=8), 8).rows == 2
    assert answers(engine.model, requests, max_new_tokens=8) == roomy


@pytest.mark.parametrize(("spare_rows", "copied"), [(20, True), (10, False)])
def test_a_cpu_gives_up_some_rows_for_a_copy_of_the_weights(tiny_model, monkeypatch, spare_rows, copied):
    model = with_lora(AutoModelForCausalLM.from_pretrained(tiny_model, dtype=torch.bfloat16).float(), 0.1)
    requests, sampling = (
        [TokenRequest((5, 6, 7, 8), str(seed)) for seed in range(64)],
        Sampling(max_new_tokens=8),
    )
    room = 2 * model.num_parameters() + spare_rows * loop._row_bytes(model, 12)
    monkeypatch.setattr(loop, "free_bytes", lambda device: 2 * room)
    batch = loop._batch(model, requests, sampling, 64)
    assert (batch.rows == spare_rows, isinstance(batch.decoder()._head, Fused)) == (copied, copied)
    expected = DynamicDecoder(model).prefill([requests[0].prompt])
    torch.testing.assert_close(batch.decoder().prefill([requests[0].prompt]), expected)


def test_when_memory_runs_out_the_batch_halves_and_the_answers_stay(engine, monkeypatch):
    work = engine.model, varied_requests(16), range(40)
    roomy, step, room = answers(*work, max_new_tokens=8), StaticDecoder.step, [16] * 3

    def cramped(decoder, tokens):
        if len(tokens) > (room.pop() if room else fits):
            raise torch.OutOfMemoryError
        return step(decoder, tokens)

    monkeypatch.setattr(StaticDecoder, "step", cramped)
    fits = 3
    assert answers(*work, max_new_tokens=8) == roomy
    fits = 0
    with pytest.raises(LabError, match="too little free memory"):
        answers(*work, max_new_tokens=8)


def test_nucleus_sampling_draws_from_the_renormalised_nucleus():
    logits = torch.tensor([0.5, 0.3, 0.15, 0.05]).log().expand(4000, 4)
    drawn = Counter(pick(logits, [random.Random(0)] * 4000, 1.0, 0.7))
    assert set(drawn) == {0, 1}
    assert drawn[0] / 4000 == pytest.approx(0.625, abs=0.025)


def test_a_draw_is_the_inverse_cdf_over_a_vocabulary_of_several_blocks():
    torch.manual_seed(0)
    logits = (3 * torch.randn(500, 700)).index_fill_(1, torch.arange(200, 520), -torch.inf)
    uniforms = torch.tensor([[1 - random.Random(row).random()] for row in range(500)], dtype=torch.float64)
    expected = torch.searchsorted((logits.double() / 0.7).softmax(1).cumsum(1), uniforms)[:, 0]
    assert pick(logits, [random.Random(row) for row in range(500)], 0.7, 1) == expected.tolist()


def test_int8_is_close_to_the_model_and_does_not_depend_on_the_batch(tiny_model):
    engine, prompts = LanguageModel.load(tiny_model), [(5, 6, 7, 8), (9, 10)]
    kinds = Projection, partial(Fused, int8=True)
    with torch.no_grad():
        own, rounded = (StaticDecoder(engine.model, 2, 8, kind).prefill(prompts) for kind in kinds)
    assert 0 < (own - rounded).abs().max() < 0.1 * own.std()
    sampling = Sampling(max_new_tokens=6, temperature=0, int8=True)
    assert engine.generate(PROMPTS, sampling)[1] == [list(engine.stream(PROMPTS[1], sampling))[-1]]


def test_int8_enters_an_answers_identity_and_is_refused_where_it_cannot_be_had(tiny_model, tmp_path):
    assert entrant_key(tiny_model, Sampling(int8=True)) != entrant_key(tiny_model, Sampling())
    windowed = LanguageModel.load(tiny.save_model(tmp_path, "mistral", sliding_window=6))
    with pytest.raises(LabError, match="int8 is for"):
        windowed.generate(PROMPTS, Sampling(max_new_tokens=4, int8=True))


def test_more_tokens_than_the_model_can_hold_are_refused(engine):
    with pytest.raises(LabError, match="at most 256 tokens"):
        engine.generate(PROMPTS, Sampling(max_new_tokens=256))
