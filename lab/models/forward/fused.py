"""Linear layers for decoding: those that take the same input become one product, with no gradient."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from lab.models.adapter import linear_plus
from lab.models.forward.linear import Linear

_Product = Callable[[Tensor, Tensor | None], Tensor]
"""From the inputs and any adapter's change to the outputs, summed as in `linear_plus`."""
_TYPICAL_ROWS = 32
_INT8_LEVELS = 127
_CHECKED_ROWS, _LOST = 256, torch.finfo(torch.float32).eps
"""In float16, the very smallest of bfloat16's values round. That may lose no more than float32 itself."""
_COPIES: WeakKeyDictionary[Any, tuple[object, _Product]] = WeakKeyDictionary()


class Fused:
    """An adapter is never merged in: in 16 bits that would round away much of it."""

    def __init__(self, layers: Sequence[Any], dtype: torch.dtype, *, int8: bool = False) -> None:
        parts = [Linear.of(layer, dtype) for layer in layers]
        self._sizes = [len(part.weight) for part in parts]
        self._product = _kept_copy(layers, parts, int8)
        self._lora = None
        if adapters := [part.lora for part in parts if part.lora]:
            blocks = [part.lora[1] if part.lora else part.weight[:, :0] for part in parts]
            self._lora = torch.cat([a for a, _ in adapters]).T, torch.block_diag(*blocks).T

    def __call__(self, inputs: Tensor) -> Sequence[Tensor]:
        outputs = self._product(inputs, inputs @ self._lora[0] @ self._lora[1] if self._lora else None)
        return outputs.split_with_sizes(self._sizes, -1) if len(self._sizes) > 1 else (outputs,)


def bytes_needed(model: Any, dtype: torch.dtype) -> int:
    """For a language model's copy, unless it has one. The last weight is the likeliest to need 32 bits."""
    if model.get_output_embeddings() in _COPIES:
        return 0
    weights = model.base_model.named_parameters()
    *_, last = (weight for name, weight in weights if weight.ndim == 2 and "lora_" not in name)
    halved = last.is_cpu and _fits_in_half(last.detach()[:_CHECKED_ROWS].to(dtype))
    return model.num_parameters() * (2 if halved else dtype.itemsize)


def _kept_copy(layers: Sequence[Any], parts: Sequence[Linear], int8: bool) -> _Product:
    """A CPU takes as long over a copy as over 30 tokens, so it keeps those of frozen weights."""
    weights = [layer.weight for layer in layers]
    if not weights[0].is_cpu or any(weight.requires_grad for weight in weights):
        return _copy(parts, int8)
    state = int8, parts[0].weight.dtype, [(weight.data_ptr(), weight._version) for weight in weights]
    if _COPIES.get(layers[0], [None])[0] != state:
        _COPIES[layers[0]] = state, _copy(parts, int8)
    return _COPIES[layers[0]][1]


def _copy(parts: Sequence[Linear], int8: bool) -> _Product:
    weights = [part.weight.detach() for part in parts]
    weight = torch.cat(weights) if len(parts) > 1 else weights[0].contiguous()
    bias = None if parts[0].bias is None else torch.cat([p.bias for p in parts if p.bias is not None])
    if int8:
        return _in_int8(weight.float(), bias)
    if weight.is_cpu and _fits_in_half(weight):
        # Few rows wait for memory, and this reads half as much. The arithmetic is still float32's.
        return partial(_half_product, torch.ops.quantized.linear_prepack_fp16(weight, bias))
    if weight.is_cpu and _can_pack(weight.dtype):
        # On few rows, a CPU otherwise spends half of each product putting the weights in oneDNN's order.
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
        return partial(_packed_product, packed, bias)
    return partial(_product, weight, bias)


def _product(weight: Tensor, bias: Tensor | None, inputs: Tensor, change: Tensor | None) -> Tensor:
    return linear_plus(change, inputs, weight, bias)


def _packed_product(packed: Tensor, bias: Tensor | None, inputs: Tensor, change: Tensor | None) -> Tensor:
    if change is None:
        return torch.ops.mkldnn._linear_pointwise.default(inputs, packed, bias, "none", [], "")
    return torch.ops.mkldnn._linear_pointwise.binary(inputs, change, packed, bias, "add")


def _half_product(packed: Any, inputs: Tensor, change: Tensor | None) -> Tensor:
    outputs = torch.ops.quantized.linear_dynamic_fp16.default.op(inputs, packed)
    return outputs if change is None else outputs.add_(change)


def _fits_in_half(weight: Tensor) -> bool:
    """Whether FBGEMM can hold float32 weights in float16 at no loss, as it can those from a 16-bit file."""
    if weight.dtype != torch.float32 or torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return False
    return all(torch.dist(rows, rows.half()) <= _LOST * rows.norm() for rows in weight.split(_CHECKED_ROWS))


def _can_pack(dtype: torch.dtype) -> bool:
    x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    if not (x86 and torch.backends.mkldnn.is_available()):
        return False
    return dtype == torch.float32 or (
        dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def _in_int8(weight: Tensor, bias: Tensor | None) -> _Product:
    """With a scale for each output. A CPU without bf16 then reads a quarter of the bytes per token."""
    scales = weight.abs().amax(1).clamp_(min=1e-12) / _INT8_LEVELS
    levels, ones = (weight / scales[:, None]).round_().to(torch.int8), torch.ones_like(scales).bfloat16()

    def product(inputs: Tensor, change: Tensor | None) -> Tensor:
        outputs = torch._weight_int8pack_mm(inputs.bfloat16().contiguous(), levels, ones) * scales
        if change is not None:
            outputs += change
        return (outputs if bias is None else outputs.add_(bias)).to(inputs.dtype)

    return product
