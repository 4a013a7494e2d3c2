"""float32 arithmetic on weights that stay in the 16 bits of their files, for a CPU that is short of memory.

Each product widens its weight as it goes. Widening is exact, so the model is the same in half the memory.
"""

from typing import Any, Self

import psutil
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from lab.models.layers import count_parameters

_MOST_MEMORY = 0.5
"""The share of the machine's that float32 weights may take."""
_TILE = 2**20
"""So many weights are widened at a time, and are still in the processor's cache when they are used."""
_aten = torch.ops.aten
_VIEWS = {_aten.detach.default, _aten.alias.default, _aten.t.default, _aten.permute.default}


def is_needed(config: Any, dtype: torch.dtype | str, device: torch.device) -> bool:
    return (
        (device.type, dtype) == ("cpu", torch.float32)
        and config.dtype in (torch.bfloat16, torch.float16)
        and 4 * count_parameters(config) > _MOST_MEMORY * psutil.virtual_memory().total
    )


def widen(model: Any) -> None:
    """Make a 16-bit model compute in float32. Its inner linear layers are frozen, and are not copied."""
    head = model.get_output_embeddings()
    for layer in model.modules():
        if type(layer) is nn.Linear and layer is not head:
            layer.weight = nn.Parameter(Widened(layer.weight.detach()), requires_grad=False)
    model.float()
    model.config.dtype = torch.float32


class Widened(Tensor):
    """A float32 matrix to all that read it. Autograd keeps it as it is, and so keeps no wide copy."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    stored: Tensor

    def __new__(cls, stored: Tensor) -> Self:
        own = Tensor._make_wrapper_subclass(cls, stored.shape, stored.stride(), dtype=torch.float32)
        own.stored = stored
        return own

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if func in _VIEWS:
            return cls(func(args[0].stored, *args[1:]))
        if func._schema.is_mutable and isinstance(args[0], cls):
            raise RuntimeError("A widened weight cannot be changed.")
        if func is _aten.mm.default and isinstance(args[0], cls) and args[0].stored.is_contiguous():
            tiles = args[0].stored.split(max(_TILE // args[0].shape[1], 1))
            return torch.cat([tile.float() @ args[1] for tile in tiles])
        if func in (_aten.mm.default, _aten.addmm_.default) and isinstance(args[-1], cls) and not kwargs:
            *_, inputs, weight = args
            outputs = args[0] if len(args) == 3 else inputs.new_zeros(len(inputs), weight.shape[1])
            return _add_product(outputs, inputs, weight.stored)
        args, kwargs = tree_map_only(cls, lambda own: own.stored.float(), (args, kwargs or {}))
        return func(*args, **kwargs)


def _add_product(outputs: Tensor, inputs: Tensor, stored: Tensor) -> Tensor:
    """In tiles that lie together in memory: rows, or for a transposed weight, columns."""
    if stored.is_contiguous():
        size = max(_TILE // stored.shape[1], 1)
        for own, tile in zip(inputs.split(size, 1), stored.split(size), strict=True):
            outputs.addmm_(own, tile.float())
    else:
        size = max(_TILE // len(stored), 1)
        for own, tile in zip(outputs.split(size, 1), stored.split(size, 1), strict=True):
            own.addmm_(inputs, tile.float())
    return outputs
