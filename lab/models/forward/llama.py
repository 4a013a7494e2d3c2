"""The Llama architecture, which Mistral, Qwen2 and Qwen3 share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu

from lab.models.adapter import linear_plus
from lab.models.forward.backbone import Backbone
from lab.models.forward.linear import Linear, Projection, Projector


def fits(config: Any) -> bool:
    return (
        config.model_type in ("llama", "mistral", "qwen2", "qwen3")
        and config.hidden_act == "silu"
        and not config.attention_dropout
        and not getattr(config, "sliding_window", None)
        # The other kinds change their frequencies with the length of the sequence.
        and config.rope_parameters["rope_type"] in ("default", "linear", "llama3", "yarn")
    )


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
        projections: list[Projector],
        rope: Any,
        attend: Callable[..., Tensor],
        states: Tensor,
    ) -> Tensor:
        qkv, out, gate_up, down = projections
        normed = _norm(layer.input_layernorm, states).to(self.dtype)
        q, k, v = (part.view(len(part), -1, self.head_size) for part in qkv(normed))
        if hasattr(layer.self_attn, "q_norm"):
            q, k = _norm(layer.self_attn.q_norm, q), _norm(layer.self_attn.k_norm, k)
        q, k = (_rotate(part, *rope).to(self.dtype) for part in (q, k))
        states = states + out(attend(q, k, v).flatten(1))[0]
        gate, up = gate_up(_norm(layer.post_attention_layernorm, states).to(self.dtype))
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
        low_rank = hidden @ a.T
        context.save_for_backward(gate, up, layer.weight, a, b, low_rank)
        return linear_plus(low_rank @ b.T, hidden, layer.weight, layer.bias)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        gate, up, weight, a, b, low_rank = context.saved_tensors
        of_low_rank, of_b = grad @ b, grad.T @ low_rank
        of_hidden, activation = (grad @ weight).addmm_(of_low_rank, a), silu(gate)
        of_up = of_hidden * activation
        of_gate = torch.ops.aten.silu_backward(of_hidden.mul_(up), gate)
        of_a = of_low_rank.T @ activation.mul_(up) if context.needs_input_grad[3] else None
        return None, of_gate, of_up, of_a, of_b


def _down(down: Projector, gate: Tensor, up: Tensor) -> Tensor:
    if isinstance(down, Projection) and (layer := down.parts[0]).lora and layer.trains_lora_alone:
        return _SwiGLU.apply(layer, gate, up, *layer.lora)
    return down(silu(gate) * up if torch.is_grad_enabled() else silu(gate, inplace=True).mul_(up))[0]


class _RMSNorm(torch.autograd.Function):
    """With a frozen weight, for a CPU, where torch's keeps two float32 copies of the states."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        context.save_for_backward(states, weight)
        context.epsilon = epsilon
        return rms_norm(states, weight.shape, weight, epsilon)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        states, weight = context.saved_tensors
        exact, grad = states.float(), (grad * weight).float()
        square = exact.square().mean(-1, keepdim=True).add_(context.epsilon)
        along = (grad * exact).mean(-1, keepdim=True).div_(square)
        return grad.addcmul_(exact, along, value=-1).mul_(square.rsqrt_()).to(states.dtype), None, None


def _norm(norm: Any, states: Tensor) -> Tensor:
    weight = norm.weight
    states = states.to(weight.dtype)
    if states.is_cpu and states.requires_grad and not weight.requires_grad:
        return _RMSNorm.apply(states, weight, norm.variance_epsilon)
    return rms_norm(states, weight.shape, weight, norm.variance_epsilon)


def _rotate(heads: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    """RoPE (Su et al., 2021)."""
    return torch.addcmul(heads * cos, heads.roll(heads.shape[-1] // 2, -1), signed_sin)
