"""A linear layer with 8-bit weights, scaled per output. A CPU reads a quarter of the bytes per token."""

import torch
from torch import Tensor

_LEVELS = 127


def has_vnni() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_vnni"))


class Int8Linear:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._scales = weight.abs().amax(1).clamp_(min=1e-12) / _LEVELS
        self._weight = (weight / self._scales[:, None]).round_().to(torch.int8).contiguous()
        self._bias = bias
        self._product = self._in_integers if has_vnni() else self._in_bf16

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = self._product(inputs).mul_(self._scales)
        return outputs if self._bias is None else outputs.add_(self._bias)

    def _in_integers(self, inputs: Tensor) -> Tensor:
        """Each input is two int8 digits. With one, its outliers cost ten times the KL that the weights do."""
        step = inputs.abs().amax(1, keepdim=True).clamp_(min=1e-12).div_(_LEVELS)
        scaled = inputs / step
        high = scaled.round()
        digits = torch.cat([high, scaled.sub_(high).mul_(2 * _LEVELS).round_()]).to(torch.int8)
        high, low = torch._int_mm(digits, self._weight.T).float().chunk(2)
        return high.add_(low, alpha=1 / (2 * _LEVELS)).mul_(step)

    def _in_bf16(self, inputs: Tensor) -> Tensor:
        ones = torch.ones(len(self._weight), dtype=torch.bfloat16)
        return torch._weight_int8pack_mm(inputs.bfloat16().contiguous(), self._weight, ones).float()
