"""A linear layer's weights, LoRA included, read out of a transformers model and applied in few operations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from lab.models.forward import kernels
from lab.models.forward.int8 import Int8Linear

Weights = Literal["own", "fused", "int8"]
"""The model's own, or a copy that is faster on few tokens and takes no gradient."""


def is_plain(layer: Any) -> bool:
    """An unquantised, unsharded linear layer, with at most one ordinary LoRA adapter."""
    if hasattr(layer, "lora_A"):
        dropouts = [type(dropout) for dropout in layer.lora_dropout.values()]
        if dropouts != [nn.Identity] or layer.lora_variant or any(layer.lora_bias.values()):
            return False
        layer = layer.base_layer
    return (
        type(layer) in (nn.Linear, Conv1D) and type(layer.weight) is nn.Parameter and layer.weight.numel() > 0
    )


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
        transposed = type(getattr(layer, "base_layer", layer)) is Conv1D
        weight = layer.weight.T if transposed else layer.weight
        return cls(weight.to(dtype), None if layer.bias is None else layer.bias.to(dtype), lora)

    @classmethod
    def fused(cls, parts: Sequence[Self]) -> Self:
        """As one layer, with any adapter merged in where that loses nothing."""
        weight = torch.cat([part.weight for part in parts]) if len(parts) > 1 else parts[0].weight
        bias = None if parts[0].bias is None else torch.cat([p.bias for p in parts if p.bias is not None])
        if adapters := [part.lora for part in parts if part.lora]:
            blocks = [part.lora[1] if part.lora else part.weight[:, :0] for part in parts]
            a, b = torch.cat([a for a, _ in adapters]), torch.block_diag(*blocks)
            if weight.dtype != torch.float32:
                # A merge in 16 bits would round away much of a young adapter, and so sample another policy.
                return cls(weight, bias, (a, b))
            weight = weight.addmm(b, a)
        return cls(weight, bias)

    @property
    def trains_lora_alone(self) -> bool:
        frozen = not any(own is not None and own.requires_grad for own in (self.weight, self.bias))
        return bool(self.lora) and frozen and torch.is_grad_enabled()

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = kernels.linear(inputs, self.weight, self.bias)
        if not self.lora:
            return outputs
        low_rank = (
            inputs @ self.lora[0].T if torch.is_grad_enabled() else kernels.product(inputs, self.lora[0])
        )
        return outputs.addmm_(low_rank, self.lora[1].T)


class _Adapted(torch.autograd.Function):
    """Frozen layers with LoRA, on one input. With their A matrices stacked, it is read once for all."""

    @staticmethod
    def forward(
        context: Any, layers: Sequence[Linear], inputs: Tensor, a: Tensor, *bs: Tensor
    ) -> tuple[Tensor, ...]:
        low_rank = kernels.product(inputs, a)
        context.save_for_backward(inputs, a, low_rank, *bs)
        context.weights = [layer.weight for layer in layers]
        parts = zip(layers, low_rank.split([b.shape[1] for b in bs], 1), bs, strict=True)
        return tuple(kernels.linear(inputs, one.weight, one.bias).addmm_(own, b.T) for one, own, b in parts)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        inputs, a, low_rank, *bs = context.saved_tensors
        grads = tuple(grad.contiguous() for grad in grads)
        of_low_rank = torch.cat([kernels.product(grad, b.T) for grad, b in zip(grads, bs, strict=True)], 1)
        parts = zip(low_rank.split([b.shape[1] for b in bs], 1), grads, strict=True)
        of_bs = [kernels.product(own.T, grad.T).T for own, grad in parts]
        of_a = kernels.product(of_low_rank.T, inputs.T) if context.needs_input_grad[2] else None
        of_inputs = None
        if context.needs_input_grad[1]:
            through = (kernels.product(g, weight.T) for g, weight in zip(grads, context.weights, strict=True))
            of_inputs = reduce(Tensor.add_, through).addmm_(of_low_rank, a)
        return None, of_inputs, of_a, *of_bs


def for_decoding(parts: Sequence[Linear], weights: Weights) -> Callable[[Tensor], Tensor]:
    """One product for layers that take the same input, on a copy of their weights."""
    one = Linear.fused(parts)
    return (
        Int8Linear(one.weight.float(), one.bias)
        if weights == "int8"
        else replace(one, weight=kernels.prepack(one.weight.contiguous()))
    )


class Projection:
    """Linear layers that take the same input."""

    def __init__(self, layers: Sequence[Any], dtype: torch.dtype, weights: Weights) -> None:
        self.parts = [Linear.of(layer, dtype) for layer in layers]
        self._sizes = [len(part.weight) for part in self.parts]
        self._fused = None if weights == "own" else for_decoding(self.parts, weights)
        self._dtype = dtype

    def __call__(self, inputs: Tensor) -> Sequence[Tensor]:
        inputs = inputs.to(self._dtype)
        if self._fused:
            return self._fused(inputs).split_with_sizes(self._sizes, -1)
        if all(part.trains_lora_alone for part in self.parts):
            as_, bs = zip(*(part.lora for part in self.parts if part.lora), strict=True)
            return _Adapted.apply(self.parts, inputs, torch.cat(as_), *bs)
        return [part(inputs) for part in self.parts]
