"""A linear layer's weights, LoRA included, read out of a transformers model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from lab.models.adapter import frozen_ranks, linear_plus
from lab.models.widening import Widened

Projector = Callable[[Tensor], Sequence[Tensor]]
"""From an input to the outputs of the linear layers that take it."""
Projecting = Callable[[Sequence[Any], torch.dtype], Projector]
"""What makes a `Projector` of such layers."""
_FEW_ROWS = 128
"""Up to so many, a CPU's float32 product is faster with the weight as its first factor."""


def is_plain(layer: Any) -> bool:
    """An unquantised, unsharded linear layer, with at most one ordinary LoRA adapter."""
    if hasattr(layer, "lora_A"):
        dropouts = [type(dropout) for dropout in layer.lora_dropout.values()]
        if dropouts != [nn.Identity] or layer.lora_variant or any(layer.lora_bias.values()):
            return False
        layer = layer.base_layer
    return (
        type(layer) in (nn.Linear, Conv1D)
        and type(layer.weight) in (nn.Parameter, Widened)
        and layer.weight.numel() > 0
    )


def compute_dtype(model: Any) -> torch.dtype:
    kind = model.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else model.dtype


@dataclass(frozen=True)
class Linear:
    weight: Tensor
    bias: Tensor | None
    lora: tuple[Tensor, Tensor] | None = None
    """A and B, with the adapter's scale in B. The ranks of earlier runs' adapters come first."""

    @classmethod
    def of(cls, layer: Any, dtype: torch.dtype) -> Self:
        base = getattr(layer, "base_layer", layer)
        lora = frozen_ranks(base)
        if hasattr(layer, "lora_A") and not layer.disable_adapters and not layer.merged:
            ((name, scale),) = layer.scaling.items()
            a, b = layer.lora_A[name].weight, layer.lora_B[name].weight * scale
            lora = (torch.cat([lora[0], a]), torch.cat([lora[1], b], 1)) if lora else (a, b)
        lora = lora and (lora[0].to(dtype), lora[1].to(dtype))
        weight = layer.weight.T if type(base) is Conv1D else layer.weight
        return cls(weight.to(dtype), None if layer.bias is None else layer.bias.to(dtype), lora)

    @property
    def trains_lora_alone(self) -> bool:
        frozen = not any(own is not None and own.requires_grad for own in (self.weight, self.bias))
        return bool(self.lora) and frozen and torch.is_grad_enabled()

    def __call__(self, inputs: Tensor) -> Tensor:
        change = inputs @ self.lora[0].T @ self.lora[1].T if self.lora else None
        few = len(inputs) <= _FEW_ROWS and not torch.is_grad_enabled()
        if few and inputs.is_cpu and inputs.dtype == torch.float32:
            outputs = torch.mm(self.weight, inputs.T).T
            outputs = outputs.contiguous() if change is None else change.add_(outputs)
            return outputs if self.bias is None else outputs.add_(self.bias)
        return linear_plus(change, inputs, self.weight, self.bias)


class Projection:
    """Linear layers that take the same input, on the model's own weights."""

    def __init__(self, layers: Sequence[Any], dtype: torch.dtype) -> None:
        self.parts = [Linear.of(layer, dtype) for layer in layers]

    def __call__(self, inputs: Tensor) -> Sequence[Tensor]:
        return [part(inputs) for part in self.parts]
