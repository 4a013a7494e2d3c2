"""The frozen reference model, and a cache of its log-probabilities that runs share."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import xxhash
from peft.tuners.lora import LoraLayer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lab.models.render import Tokens
from lab.types import digest

_CACHE_FORMAT = 2  # Format 1 could hold values computed in training mode.


@contextmanager
def frozen_model(trainer: Any) -> Iterator[Any]:
    """With LoRA it is the policy with its adapter off, which costs no second copy of the weights.

    It is in eval mode, or dropout and NEFTune's noise would reach the reference.
    """
    model = trainer.model if trainer.ref_model is None else trainer.ref_model
    was_training = model.training
    # PEFT's `disable_adapter` takes as long as a GPU's pass, and afterwards unfreezes the whole adapter.
    adapted = [layer for layer in model.modules() if isinstance(layer, LoraLayer)]
    try:
        for layer in adapted:
            layer._disable_adapters = True
        model.eval()  # DeepSpeed's returns nothing.
        with torch.no_grad():
            yield model
    finally:
        model.train(was_training)
        for layer in adapted:
            layer._disable_adapters = False


def fingerprint(model: Any, *conditions: object) -> str:
    """A hash of all that a log-probability depends on apart from the tokens."""
    weights = xxhash.xxh3_128()
    for name, tensor in (model.state_dict() | dict(model.named_buffers())).items():
        weights.update(f"{name}{tensor.dtype}".encode())
        weights.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy())
    config = {key: value for key, value in model.config.to_dict().items() if key != "_name_or_path"}
    libraries = version("transformers"), version("torch")
    return digest(_CACHE_FORMAT, weights.hexdigest(), str(config), *libraries, *conditions)


class ReferenceCache:
    """Per-token log-probabilities by prompt and answer. Each process adds files and changes none."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._cached: dict[str, Tensor] = {}
        self._new: dict[str, Tensor] = {}
        for file in folder.glob("*.safetensors"):
            with suppress(safetensors.SafetensorError, OSError):
                self._cached |= safetensors.torch.load(file.read_bytes())

    def get(self, rows: Sequence[Tokens], compute: Callable[[Sequence[Tokens]], Tensor]) -> Tensor:
        """As [rows, longest answer], calling `compute` for the rows not seen before."""
        keys = [digest(row.prompt, row.answer) for row in rows]
        missing = {key: row for key, row in zip(keys, rows, strict=True) if key not in self._cached}
        if missing:
            computed = compute(list(missing.values())).cpu()
            for (key, row), values in zip(missing.items(), computed, strict=True):
                self._cached[key] = self._new[key] = values[: len(row.answer)].clone()
        return pad_sequence([self._cached[key] for key in keys], batch_first=True)

    def save(self) -> None:
        if not self._new:
            return
        draft = self._folder / f"{time.time_ns()}-{os.getpid()}.draft"
        self._folder.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(safetensors.torch.save(self._new))
        draft.rename(draft.with_suffix(".safetensors"))
        self._new = {}
