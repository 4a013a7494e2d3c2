"""The dtype that models compute in. Every model that the lab loads gets its dtype here."""

from dataclasses import dataclass
from typing import Any, Self

import torch

_LARGEST_SMALL_SCORER = 1024
"""In hidden size."""


@dataclass(frozen=True)
class Precision:
    """Matrix products and frozen weights are in `dtype`. Weights that train are always float32."""

    dtype: torch.dtype

    @classmethod
    def on(cls, device: torch.device, bf16: bool | None = None) -> Self:
        """Unless `bf16` says otherwise, bf16 on a GPU that has it and float32 elsewhere."""
        if bf16 is None:
            bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return cls(torch.bfloat16 if bf16 else torch.float32)

    @classmethod
    def of_scorer(cls, config: Any, device: torch.device) -> Self:
        """A small classifier keeps float32. A large one has to fit beside the model that it scores."""
        large = getattr(config.get_text_config(), "hidden_size", 0) > _LARGEST_SMALL_SCORER
        return cls.on(device, None if large else False)

    @property
    def name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def bf16(self) -> bool:
        return self.dtype == torch.bfloat16

    def of_weights(self, *, frozen: bool) -> torch.dtype:
        return self.dtype if frozen else torch.float32


FLOAT32 = Precision(torch.float32)
