"""A training step on fake tensors, which have shapes and no values, with the memory that it takes."""

import weakref
from contextlib import ExitStack
from unittest.mock import patch

import torch
from peft import LoraConfig, get_peft_model
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM

from lab.models.forward import head, packing
from lab.models.forward.tree import Read
from lab.train import known_models

_MODELS = {"1.5B": "Qwen2.5-1.5B", "4B": "Qwen3-4B", "8B": "Qwen3-8B"}


def model_config(size, **changes):
    return known_models.config_of(_MODELS[size], **changes)


class _LiveBytes(TorchDispatchMode):
    def __init__(self, weights):
        super().__init__()
        self.now = self.peak = 0
        self._seen = weakref.WeakSet()
        self._count(weights)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        self._count(tree_leaves(result))
        return result

    def _count(self, values):
        for storage in (value.untyped_storage() for value in values if isinstance(value, torch.Tensor)):
            if storage not in self._seen:
                self._seen.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())

    def _add(self, size):
        self.now += size
        self.peak = max(self.peak, self.now)


class _FusedNorm(torch.autograd.Function):
    """It takes the memory of CUDA's RMSNorm, which keeps its input and a number for each row."""

    @staticmethod
    def forward(context, states, shape, weight, epsilon):
        context.save_for_backward(states, weight, states.new_empty(states.shape[:-1], dtype=torch.float32))
        return states.new_empty(states.shape)

    @staticmethod
    def backward(context, grad):
        return torch.empty_like(grad), None, torch.empty_like(context.saved_tensors[1]), None


def peak_bytes(config, budget, checkpointing, rows, length, *, lora, packed, reward):
    """Of a step in bf16 once the optimizer has its state, with the operators that a GPU would run."""
    as_on_a_gpu = {
        "flash.supports": lambda *_: True,
        "backbone.is_plain": lambda layer: True,
        "llama.rms_norm": _FusedNorm.apply,
        "llama._RMSNorm.apply": lambda states, weight, epsilon: _FusedNorm.apply(
            states, None, weight, epsilon
        ),
        "head._CHUNK_LOGITS": {"cpu": head._CHUNK_LOGITS["cuda"]},
        "head._CPU_TILE": (head._CHUNK_LOGITS["cuda"] // config.vocab_size, config.vocab_size),
    }
    with ExitStack() as stack:
        for name, value in as_on_a_gpu.items():
            stack.enter_context(patch(f"lab.models.forward.{name}", value))
        stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
        model = _fake_model(config, lora)
        if reward:
            model.lm_head = None
        if checkpointing:
            model.activation_checkpointing_enable()
        packing.set_budget(model.base_model, budget)
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        for weight in trained:
            weight.grad = torch.empty_like(weight)
        moments = [torch.empty_like(weight) for weight in 2 * trained]
        live = _LiveBytes([*model.parameters(), *moments, *(weight.grad for weight in trained)])
        reads = [Read((row,) * length, tuple(range(length))) for row in range(rows)]
        with live:
            _loss(model, reads, packing.packed_states if packed else _padded_states).backward()
        return live.peak


def _fake_model(config, lora):
    with unset_fake_temporarily(), torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16 if lora else torch.float32)
        if lora:
            model = get_peft_model(model, LoraConfig(r=8, target_modules="all-linear")).get_base_model()
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False):
            fake = torch.empty(weight.shape, dtype=weight.dtype)
            module._parameters[name] = torch.nn.Parameter(fake, weight.requires_grad)
        for name, buffer in module.named_buffers(recurse=False):
            module._buffers[name] = torch.empty(buffer.shape, dtype=buffer.dtype)
    if config.tie_word_embeddings:
        model.lm_head.weight = model.model.embed_tokens.weight
    return model.train()


def _padded_states(backbone, reads):
    ids = torch.zeros(len(reads), len(reads[0].ids), dtype=torch.long)
    return backbone(input_ids=ids, attention_mask={"full_attention": None}, use_cache=False)[0].flatten(0, 1)


def _loss(model, reads, states_of):
    with torch.autocast("cpu", torch.bfloat16):
        states = states_of(model.base_model, reads)
        if model.lm_head is None:
            return states[-1].sum()
        targets = torch.zeros(len(states), dtype=torch.long)
        return head.score_tokens(model.lm_head, states, targets, 1.0).log_probs.sum()
