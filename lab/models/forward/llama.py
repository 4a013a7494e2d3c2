"""The Llama architecture, which Mistral, Qwen2 and Qwen3 share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu

from lab.models.forward import kernels
from lab.models.forward.backbone import Backbone, head_size
from lab.models.forward.linear import Linear, Projection


def fits(config: Any) -> bool:
    return (
        config.model_type in ("llama", "mistral", "qwen2", "qwen3")
        and config.hidden_act == "silu"
        and not config.attention_dropout
        and not getattr(config, "sliding_window", None)
        # The other kinds change their frequencies with the length of the sequence.
        and config.rope_parameters["rope_type"] in ("default", "linear", "llama3", "yarn")
    )


def activation_bytes(config: Any, dtype: torch.dtype) -> int:
    """What a pass keeps per token for LoRA's gradients."""
    attention = 3 * head_size(config) * (config.num_attention_heads + config.num_key_value_heads)
    values = 4 * config.hidden_size + attention + 2 * config.intermediate_size
    return config.num_hidden_layers * values * dtype.itemsize


class Llama(Backbone):
    @staticmethod
    def fits(model: Any) -> bool:
        return fits(model.config)

    @staticmethod
    def layers(model: Any) -> Sequence[Any]:
        return model.layers

    @staticmethod
    def linears(layer: Any) -> list[list[Any]]:
        attention, mlp = layer.self_attn, layer.mlp
        return [
            [attention.q_proj, attention.k_proj, attention.v_proj],
            [attention.o_proj],
            [mlp.gate_proj, mlp.up_proj],
            [mlp.down_proj],
        ]

    def _embed(self, tokens_N: Tensor, positions_N: Tensor) -> tuple[Tensor, Any]:
        states = self._model.embed_tokens(tokens_N)
        cos, sin = self._model.rotary_emb(states, positions_N[None])
        sin[..., : self.head_size // 2].neg_()
        return states, (cos[0, :, None], sin[0, :, None])

    def _layer(
        self,
        layer: Any,
        projections: list[Projection],
        rope: Any,
        attend: Callable[..., Tensor],
        states: Tensor,
    ) -> Tensor:
        qkv, out, gate_up, down = projections
        q, k, v = (
            part.unflatten(-1, (-1, self.head_size)) for part in qkv(_norm(layer.input_layernorm, states))
        )
        if hasattr(layer.self_attn, "q_norm"):
            q, k = _norm(layer.self_attn.q_norm, q), _norm(layer.self_attn.k_norm, k)
        q, k = (_rotate(part, *rope).to(self.dtype) for part in (q, k))
        states = states + out(attend(q, k, v).flatten(1))[0]
        gate, up = gate_up(_norm(layer.post_attention_layernorm, states))
        return states + _down(down, gate, up)

    def _final_norm(self, states: Tensor) -> Tensor:
        return _norm(self._model.norm, states)


class _SwiGLU(torch.autograd.Function):
    """SwiGLU (Shazeer, 2020), then a frozen layer with LoRA.

    Autograd would keep four tensors of the MLP's width. This keeps two, and computes the others again.
    """

    @staticmethod
    def forward(context: Any, layer: Linear, gate: Tensor, up: Tensor, a: Tensor, b: Tensor) -> Tensor:
        hidden = silu(gate).mul_(up)
        low_rank = kernels.product(hidden, a)
        context.save_for_backward(gate, up, layer.weight, a, b, low_rank)
        return kernels.linear(hidden, layer.weight, layer.bias).addmm_(low_rank, b.T)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        gate, up, weight, a, b, low_rank = context.saved_tensors
        of_low_rank, of_b = kernels.product(grad, b.T), kernels.product(low_rank.T, grad.T).T
        of_hidden, activation = kernels.product(grad, weight.T).addmm_(of_low_rank, a), silu(gate)
        of_up = of_hidden * activation
        of_gate = torch.ops.aten.silu_backward(of_hidden.mul_(up), gate)
        of_a = kernels.product(of_low_rank.T, activation.mul_(up).T) if context.needs_input_grad[3] else None
        return None, of_gate, of_up, of_a, of_b


def _down(down: Projection, gate: Tensor, up: Tensor) -> Tensor:
    (layer,) = down.parts
    if layer.lora and layer.trains_lora_alone:
        return _SwiGLU.apply(layer, gate, up, *layer.lora)
    return down(silu(gate) * up if torch.is_grad_enabled() else silu(gate, inplace=True).mul_(up))[0]


class _RMSNorm(torch.autograd.Function):
    """With a frozen weight. torch's takes twice as many passes over the states on a CPU."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        scale = states.square().mean(-1, keepdim=True).add_(epsilon).rsqrt_()
        context.save_for_backward(states, weight, scale)
        return (states * scale).mul_(weight)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        states, weight, scale = context.saved_tensors
        grad = grad * weight
        along = (grad * states).mean(-1, keepdim=True).mul_(scale.square())
        return grad.addcmul_(states, along, value=-1).mul_(scale), None, None


def _norm(norm: Any, states: Tensor) -> Tensor:
    if (
        states.is_cpu
        and states.requires_grad
        and not norm.weight.requires_grad
        and states.dtype == norm.weight.dtype == torch.float32
    ):
        return _RMSNorm.apply(states, norm.weight, norm.variance_epsilon)
    return rms_norm(states.to(norm.weight.dtype), norm.weight.shape, norm.weight, norm.variance_epsilon)


def _rotate(heads: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    """RoPE (Su et al., 2021)."""
    return torch.addcmul(heads * cos, heads.roll(heads.shape[-1] // 2, -1), signed_sin)
