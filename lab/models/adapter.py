"""A folder that holds a LoRA adapter, and how it is put on a model without being merged into it.

Much of what a short run learns is smaller than the gaps between 16-bit weights, so merging would lose it.
"""

import json
from pathlib import Path
from types import MethodType
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from lab.models.sources import BASE_ID, AdapterFolder
from lab.runs.identity import ADAPTER_CONFIG, safetensors_id, split_share

ADAPTER_WEIGHTS = "adapter_model.safetensors"
_PREFIX = "base_model.model."
_PLAIN_SETTINGS = {
    *("peft_type", "peft_version", "task_type", "auto_mapping", "inference_mode"),
    *("base_model_name_or_path", "revision", "r", "lora_alpha", "lora_dropout", "fan_in_fan_out"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "modules_to_save"),
    *("bias", "init_lora_weights", "megatron_core", "qalora_group_size"),
}


class Adapter(AdapterFolder):
    @property
    def is_plain(self) -> bool:
        """Ordinary LoRA on inner linear layers, with or without a scoring head. Only PEFT applies others."""
        settings = self.settings
        ordinary = (
            {key for key, value in settings.items() if value} <= _PLAIN_SETTINGS
            and settings["peft_type"] == "LORA"
            and settings.get("init_lora_weights", True) in (True, False, "gaussian")
            and (self.folder / ADAPTER_WEIGHTS).is_file()
        )
        if not ordinary or settings.get("task_type") == "SEQ_CLS":
            return ordinary
        # The output layer is the one with no dot in its name, and the lab reads its weights directly.
        return not self.heads() and all("." in layer for layer in self._layers())

    def heads(self) -> dict[str, Tensor]:
        """Weights that were trained whole."""
        weights = self._weights().items()
        return {name: one for name, one in weights if not name.endswith((".lora_A.weight", ".lora_B.weight"))}

    def attach(self, model: Any) -> None:
        """Add its ranks to those that the layers have, as float32 buffers. A new adapter can train on top."""
        weights, scale = self._weights(), self.share * self.settings["lora_alpha"] / self.settings["r"]
        for name in self._layers():
            layer = model.get_submodule(name)
            device = "cpu" if layer.weight.is_meta else layer.weight.device
            a = weights[f"{name}.lora_A.weight"].to(device, torch.float32, copy=True)
            b = weights[f"{name}.lora_B.weight"].to(device, torch.float32) * scale
            if earlier := frozen_ranks(layer):
                a, b = torch.cat([earlier[0], a]), torch.cat([earlier[1], b], 1)
            layer.forward = MethodType(_forward, layer)
            layer.register_buffer("frozen_a", a, persistent=False)
            layer.register_buffer("frozen_b", b, persistent=False)
        model.load_state_dict(self.heads(), strict=False)

    def rescale(self, model: Any, share: float) -> None:
        """In a model to which it was the last to be attached."""
        weights, scale = self._weights(), share * self.settings["lora_alpha"] / self.settings["r"]
        for name in self._layers():
            b = weights[f"{name}.lora_B.weight"]
            model.get_submodule(name).frozen_b[:, -b.shape[1] :] = b.float() * scale

    def _weights(self) -> dict[str, Tensor]:
        weights = load_file(self.folder / ADAPTER_WEIGHTS)
        return {name.removeprefix(_PREFIX): weight for name, weight in weights.items()}

    def _layers(self) -> list[str]:
        suffix = ".lora_A.weight"
        return [name.removesuffix(suffix) for name in self._weights() if name.endswith(suffix)]


def frozen_ranks(layer: Any) -> tuple[Tensor, Tensor] | None:
    """A and B of the adapters that are attached to a linear layer, with their scales in B."""
    return (layer.frozen_a, layer.frozen_b) if "frozen_a" in layer._buffers else None


def linear_plus(change: Tensor | None, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A linear layer's outputs plus any adapter's `change` to them, which is overwritten.

    The sum is rounded once. Added to outputs that were already in 16 bits, a small change would round away.
    """
    if change is None:
        return nn.functional.linear(inputs, weight, bias)
    outputs = change.addmm_(inputs, weight.T)
    return outputs if bias is None else outputs.add_(bias)


def _forward(layer: Any, inputs: Tensor) -> Tensor:
    change = inputs.to(layer.frozen_a.dtype) @ layer.frozen_a.T @ layer.frozen_b.T
    if type(layer) not in (nn.Linear, Conv1D):  # Such as a quantised one.
        outputs = type(layer).forward(layer, inputs)
        return outputs + change.to(outputs.dtype)
    weight = layer.weight.T if type(layer) is Conv1D else layer.weight
    change, rows = (part.flatten(end_dim=-2).to(weight.dtype) for part in (change, inputs))
    return linear_plus(change, rows, weight, layer.bias).unflatten(0, inputs.shape[:-1])


def set_base(folder: Path, base: str, revision: str | None, workspace: Path) -> None:
    """A base in the workspace is named from the adapter's folder, so that the workspace can move."""
    if split_share(base)[0].is_dir():
        (folder / BASE_ID).write_text(safetensors_id(base), encoding="utf-8")
    if Path(base).is_relative_to(workspace):
        up = "../" * len(folder.relative_to(workspace).parts)
        base = up + Path(base).relative_to(workspace).as_posix()
    settings = json.loads((folder / ADAPTER_CONFIG).read_text(encoding="utf-8"))
    settings |= {"base_model_name_or_path": base, "revision": revision}
    (folder / ADAPTER_CONFIG).write_text(json.dumps(settings, indent=2), encoding="utf-8")


def scale(folder: Path, factor: float) -> None:
    weights = load_file(folder / ADAPTER_WEIGHTS)
    scaled = {name: weight * (factor if ".lora_B." in name else 1) for name, weight in weights.items()}
    save_file(scaled, folder / ADAPTER_WEIGHTS, {"format": "pt"})
