"""Float32 matrix products by oneDNN, on the CPUs where torch's default leaves half of the speed unused.

torch multiplies with Intel's MKL, which does not use AVX-512 on AMD's processors. oneDNN, which is also
part of torch, does. The results agree to rounding.
"""

from functools import cache
from pathlib import Path
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_SMALLEST_WEIGHT = 2**15
_SMALLEST_PRODUCT = 2**21
_TYPICAL_ROWS = 32


@cache
def onednn_is_faster() -> bool:
    info = Path("/proc/cpuinfo")
    amd = info.exists() and "AuthenticAMD" in info.read_text()
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return amd and wide and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`."""
    if weight.is_mkldnn:
        return _product(inputs, weight, bias)
    plain = inputs.is_cpu and inputs.dtype == weight.dtype == torch.float32
    large = weight.numel() >= _SMALLEST_WEIGHT and inputs.numel()
    if not (plain and large and onednn_is_faster()) or torch.is_autocast_enabled("cpu"):
        return nn.functional.linear(inputs, weight, bias)
    return (_Linear.apply if torch.is_grad_enabled() else _product)(inputs, weight, bias)


def product(inputs: Tensor, weight: Tensor) -> Tensor:
    """`linear` for the inside of an autograd function. It also suits LoRA's thin matrices."""
    by_onednn = inputs.dtype == torch.float32 and inputs.numel() + weight.numel() >= _SMALLEST_WEIGHT
    return _product(inputs, weight) if by_onednn and onednn_is_faster() else inputs @ weight.T


def batched_linear(inputs: Tensor, weights: Tensor) -> Tensor:
    """`product` for each of a few pairs of float32 matrices."""
    if onednn_is_faster() and inputs[0].numel() * weights.shape[1] >= _SMALLEST_PRODUCT:
        return torch.stack([_product(*pair) for pair in zip(inputs, weights, strict=True)])
    return inputs @ weights.mT


def prepack(weight: Tensor) -> Tensor:
    """For `linear` with no gradient. On few rows, a CPU otherwise spends much of each product packing it."""
    x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    if weight.is_cpu and weight.dtype == torch.float32 and x86 and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _TYPICAL_ROWS)
    return weight


def use_fastest(model: nn.Module) -> None:
    if not onednn_is_faster() or torch.cuda.is_available():
        return
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.forward = MethodType(lambda own, x: linear(x, own.weight, own.bias), layer)  # type: ignore[method-assign]
        elif type(layer) is Conv1D:
            layer.forward = MethodType(lambda own, x: linear(x, own.weight.T, own.bias), layer)


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs if weight.requires_grad else None, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        of_inputs, of_weight, of_bias = context.needs_input_grad
        rows = grad.flatten(0, -2)
        return (
            _product(grad, weight.T) if of_inputs else None,
            _product(rows.T, inputs.flatten(0, -2).T) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )
