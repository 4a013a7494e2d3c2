"""The forward pass of the Llama layout, which Mistral, Qwen2 and Qwen3 share, in few operations.

It reads the weights of a transformers model, LoRA included, and leaves attention to its caller.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm, silu

from lab.models import kernels

Attention = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""From a layer's index and its queries, keys and values, each [tokens, heads, head size], to its output."""


def has_layout(config: Any) -> bool:
    return (
        config.model_type in ("llama", "mistral", "qwen2", "qwen3")
        and config.hidden_act == "silu"
        and not config.attention_dropout
        and not getattr(config, "sliding_window", None)
        # The other kinds change their frequencies with the length of the sequence.
        and config.rope_parameters["rope_type"] in ("default", "linear", "llama3", "yarn")
    )


def supports(backbone: Any) -> bool:
    """Whether the model has this layout, with plain weights on the CPU."""
    return (
        backbone.device.type == "cpu"
        and has_layout(backbone.config)
        and all(
            is_plain(linear) for layer in backbone.layers for group in _linears(layer) for linear in group
        )
    )


def is_plain(layer: Any) -> bool:
    """An unquantised, unsharded linear layer, with at most one ordinary LoRA adapter."""
    if hasattr(layer, "lora_A"):
        dropouts = [type(dropout) for dropout in layer.lora_dropout.values()]
        if dropouts != [nn.Identity] or layer.lora_variant or any(layer.lora_bias.values()):
            return False
        layer = layer.base_layer
    return type(layer) is nn.Linear and type(layer.weight) is nn.Parameter and layer.weight.numel() > 0


def activation_bytes(config: Any, dtype: torch.dtype) -> int:
    """What a pass keeps per token for LoRA's gradients."""
    attention = 3 * _head_size(config) * (config.num_attention_heads + config.num_key_value_heads)
    values = 4 * config.hidden_size + attention + 2 * config.intermediate_size
    return config.num_hidden_layers * values * dtype.itemsize


def compute_dtype(model: Any) -> torch.dtype:
    kind = model.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else model.dtype


@dataclass(frozen=True)
class Linear:
    weight: Tensor
    bias: Tensor | None
    lora: tuple[Tensor, Tensor] | None = None
    """A and B, with the adapter's scale in B."""

    @classmethod
    def of(cls, layer: Any, dtype: torch.dtype) -> Self:
        lora = None
        if hasattr(layer, "lora_A") and not layer.disable_adapters and not layer.merged:
            ((name, scale),) = layer.scaling.items()
            lora = layer.lora_A[name].weight.to(dtype), (layer.lora_B[name].weight * scale).to(dtype)
        return cls(layer.weight.to(dtype), None if layer.bias is None else layer.bias.to(dtype), lora)

    @classmethod
    def fused(cls, parts: Sequence[Self]) -> Self:
        """For inference, one product for layers that take the same input. It may copy their weights."""
        weight = torch.cat([part.weight for part in parts]) if len(parts) > 1 else parts[0].weight
        bias = None if parts[0].bias is None else torch.cat([p.bias for p in parts if p.bias is not None])
        if adapters := [part.lora for part in parts if part.lora]:
            blocks = [part.lora[1] if part.lora else part.weight[:, :0] for part in parts]
            a, b = torch.cat([a for a, _ in adapters]), torch.block_diag(*blocks)
            if weight.dtype != torch.float32:
                # A merge in 16 bits would round away much of a young adapter, and so sample another policy.
                return cls(weight, bias, (a, b))
            weight = weight.addmm(b, a)
        return cls(kernels.prepack(weight), bias)

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = kernels.linear(inputs, self.weight, self.bias)
        return outputs.addmm_(inputs @ self.lora[0].T, self.lora[1].T) if self.lora else outputs


class _SwiGLU(torch.autograd.Function):
    """SwiGLU (Shazeer, 2020), times a frozen weight and times LoRA's A.

    Autograd would keep four tensors of the MLP's width. This keeps two, and computes the others again.
    """

    @staticmethod
    def forward(
        context: Any, gate: Tensor, up: Tensor, weight: Tensor, bias: Tensor | None, a: Tensor
    ) -> tuple[Tensor, Tensor]:
        context.save_for_backward(gate, up, weight, a)
        hidden = silu(gate).mul_(up)
        return kernels.linear(hidden, weight, bias), hidden @ a.T

    @staticmethod
    def backward(context: Any, grad: Tensor, low_rank_grad: Tensor) -> tuple[Tensor | None, ...]:
        gate, up, weight, a = context.saved_tensors
        of_hidden, activation = kernels.linear(grad, weight.T).addmm_(low_rank_grad, a), silu(gate)
        of_gate = torch.ops.aten.silu_backward(of_hidden * up, gate)
        of_up = of_hidden.mul_(activation)
        return of_gate, of_up, None, None, low_rank_grad.T @ activation.mul_(up)


class _Projection:
    """Linear layers that take the same input."""

    def __init__(self, layers: Sequence[Any], dtype: torch.dtype, fuse: bool) -> None:
        parts = [Linear.of(layer, dtype) for layer in layers]
        self._sizes = [len(part.weight) for part in parts]
        self._parts = [Linear.fused(parts)] if fuse else parts
        self._dtype = dtype

    def __call__(self, inputs: Tensor) -> Sequence[Tensor]:
        inputs = inputs.to(self._dtype)
        outputs = [part(inputs) for part in self._parts]
        return outputs if len(outputs) == len(self._sizes) else outputs[0].split(self._sizes, -1)

    def of_swiglu(self, gate: Tensor, up: Tensor) -> Tensor:
        (part,) = self._parts
        frozen = not any(own is not None and own.requires_grad for own in (part.weight, part.bias))
        if not (part.lora and frozen and torch.is_grad_enabled()):
            return part(silu(gate) * up)
        outputs, low_rank = _SwiGLU.apply(gate, up, part.weight, part.bias, part.lora[0])
        return outputs.addmm(low_rank, part.lora[1].T)


class Llama:
    """The model as it is now. With `fuse`, it is faster on few tokens, and copies most of the weights."""

    def __init__(self, backbone: Any, *, fuse: bool = False) -> None:
        self.dtype = compute_dtype(backbone)
        self.head_size = _head_size(backbone.config)
        self._backbone = backbone
        self._fuse = fuse
        self._projections: list[list[_Projection]] = []

    def __call__(self, tokens_N: Tensor, positions_N: Tensor, attention: Attention) -> Tensor:
        """The last hidden states, as [tokens, hidden]."""
        with torch.autocast(tokens_N.device.type, enabled=False):
            states = self._backbone.embed_tokens(tokens_N)
            cos, sin = self._backbone.rotary_emb(states, positions_N[None])
            sin[..., : self.head_size // 2].neg_()
            rope = cos[0, :, None], sin[0, :, None]
            for index, layer in enumerate(self._backbone.layers):
                if index == len(self._projections):
                    self._projections.append(
                        [_Projection(g, self.dtype, self._fuse) for g in _linears(layer)]
                    )
                run = partial(self._layer, index, rope=rope, attention=attention)
                recompute = layer.gradient_checkpointing and layer.training and torch.is_grad_enabled()
                states = layer._gradient_checkpointing_func(run, states) if recompute else run(states)
            return _norm(self._backbone.norm, states)

    def _layer(self, index: int, states: Tensor, rope: tuple[Tensor, Tensor], attention: Attention) -> Tensor:
        layer = self._backbone.layers[index]
        qkv, out, gate_up, down = self._projections[index]
        q, k, v = (
            part.unflatten(-1, (-1, self.head_size)) for part in qkv(_norm(layer.input_layernorm, states))
        )
        if hasattr(layer.self_attn, "q_norm"):
            q, k = _norm(layer.self_attn.q_norm, q), _norm(layer.self_attn.k_norm, k)
        q, k = (_rotate(part, *rope).to(self.dtype) for part in (q, k))
        states = states + out(attention(index, q, k, v).flatten(1))[0]
        gate, up = gate_up(_norm(layer.post_attention_layernorm, states))
        return states + down.of_swiglu(gate, up)


def _head_size(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def _linears(layer: Any) -> list[list[Any]]:
    attention, mlp = layer.self_attn, layer.mlp
    return [
        [attention.q_proj, attention.k_proj, attention.v_proj],
        [attention.o_proj],
        [mlp.gate_proj, mlp.up_proj],
        [mlp.down_proj],
    ]


def _norm(norm: Any, states: Tensor) -> Tensor:
    return rms_norm(states.to(norm.weight.dtype), norm.weight.shape, norm.weight, norm.variance_epsilon)


def _rotate(heads: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    """RoPE (Su et al., 2021)."""
    return torch.addcmul(heads * cos, heads.roll(heads.shape[-1] // 2, -1), signed_sin)
