"""Float32 matrix products, on the CPUs where torch's default leaves much of the speed unused.

torch multiplies with Intel's MKL. On AMD's processors it uses no AVX-512, which torch's oneDNN does, and it
multiplies a single row on one core. The results agree to rounding.
"""

import math
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

_SMALLEST_WEIGHT = 2**15
_SMALLEST_PRODUCT = 2**21
_TYPICAL_ROWS = 32


@cache
def is_amd() -> bool:
    info = Path("/proc/cpuinfo")
    return info.exists() and "AuthenticAMD" in info.read_text()


@cache
def onednn_is_faster() -> bool:
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_amd() and wide and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`."""
    if weight.is_mkldnn:
        return _product(inputs, weight, bias)
    plain = inputs.is_cpu and inputs.dtype == weight.dtype == torch.float32
    large = weight.numel() >= _SMALLEST_WEIGHT and inputs.numel()
    if plain and large and not torch.is_autocast_enabled("cpu"):
        if onednn_is_faster():
            return (_Linear.apply if torch.is_grad_enabled() else _product)(inputs, weight, bias)
        if is_amd() and inputs.shape[:-1] == (1,) and not torch.is_grad_enabled():
            return _row_on_each_core(inputs, weight, bias)
    return nn.functional.linear(inputs, weight, bias)


def product(inputs: Tensor, weight: Tensor) -> Tensor:
    """`linear` for the inside of an autograd function. It also suits LoRA's thin matrices."""
    plain = inputs.is_cpu and inputs.dtype == torch.float32
    if plain and inputs.numel() + weight.numel() >= _SMALLEST_WEIGHT and onednn_is_faster():
        return _product(inputs, weight)
    return inputs @ weight.T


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


def _row_on_each_core(row: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As a batch of products with slices of the weight, since the cores do share a batch."""
    slices = math.gcd(torch.get_num_threads(), len(weight))
    outputs = torch.bmm(row.expand(slices, 1, -1), weight.unflatten(0, (slices, -1)).mT).view(1, -1)
    return outputs if bias is None else outputs.add_(bias)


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
