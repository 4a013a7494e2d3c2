"""A model's strength: linear interpolation from its starting weights, as in WARP (arXiv 2406.16768).

For a merged LoRA adapter this equals scaling the adapter, so one method serves it and full weights.
"""

import shutil
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from lab.models import loading

ADAPTER_WEIGHTS = "adapter_model.safetensors"


class Blend:
    """The line from the weights of the model at `start` to those of `trained`."""

    def __init__(self, start: str, trained: Any) -> None:
        # As stored, the weights are memory-mapped. An adapter needs fp32 to be merged.
        dtype = torch.float32 if loading.base_of(start) else "auto"
        self._start = loading.load_weights(AutoModelForCausalLM, start, dtype).state_dict()
        self._trained = trained.state_dict()

    @torch.no_grad()
    def write_into(self, model: Any, share: float) -> None:
        """`model` may be the trained one itself, once."""
        for name, weight in model.named_parameters():
            weight.copy_(torch.lerp(self._start[name].float(), self._trained[name], share))


def save_blend(start: str, trained: Path, share: float, target: Path) -> None:
    """Write a model folder, unless another process just has. A `share` above 1 extrapolates."""
    draft = target.with_name(f"{target.name}.partial")
    with FileLock(target.with_name(".lock")):
        if target.is_dir():
            return
        try:
            model = loading.load_weights(AutoModelForCausalLM, str(trained), torch.float32)
            Blend(start, model).write_into(model, share)
            model.save_pretrained(draft)
            loading.load_tokenizer(str(trained)).save_pretrained(draft)
            draft.rename(target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def scale_adapter(folder: Path, factor: float) -> None:
    weights = load_file(folder / ADAPTER_WEIGHTS)
    scaled = {name: weight * (factor if ".lora_B." in name else 1) for name, weight in weights.items()}
    save_file(scaled, folder / ADAPTER_WEIGHTS, {"format": "pt"})
