"""The dtype that models compute in. Every model that the lab loads gets its dtype here."""

import os
from dataclasses import dataclass
from typing import Self

import torch

from lab.errors import LabError
from lab.models import loading


@dataclass(frozen=True)
class Precision:
    """Matrix products and frozen weights are in `dtype`. Weights that train are always float32."""

    dtype: torch.dtype

    @classmethod
    def on(cls, device: torch.device, bf16: bool | None = None) -> Self:
        """bf16 where the device has it, unless `bf16` or else LAB_PRECISION says otherwise."""
        if bf16 is None:
            asked = os.environ.get("LAB_PRECISION")
            if asked and asked not in ("float32", "bfloat16"):
                raise LabError(f'LAB_PRECISION is "{asked}". Set it to float32 or bfloat16, or unset it.')
            bf16 = asked == "bfloat16" if asked else _has_bf16(device)
        return cls(torch.bfloat16 if bf16 else torch.float32)

    @classmethod
    def of_model(cls, source: str, device: torch.device) -> Self:
        """To answer or score with. It is float32 where bf16 would round away some of the model's training."""
        return cls.on(device, False if loading.needs_float32(source) else None)

    @property
    def name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def bf16(self) -> bool:
        return self.dtype == torch.bfloat16

    def of_weights(self, *, frozen: bool) -> torch.dtype:
        return self.dtype if frozen else torch.float32


FLOAT32 = Precision(torch.float32)


def _has_bf16(device: torch.device) -> bool:
    """Natively. A CPU without these instructions is several times slower in bf16 than in float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    has = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(has.get("avx512_bf16") or has.get("amx_bf16"))
