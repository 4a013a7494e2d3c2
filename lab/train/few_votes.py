"""DPO's recipe for a few hundred noisy votes, which keeps the update close to a sum of their gradients.

- A chat model starts from a steering vector, and DPO then refines it at a lower rate.
- LoRA is on the MLPs of the upper two thirds of the layers, and leaves alone what reads the prompt.
- Its A matrices stay frozen, as in LoRA-FA (Zhang et al. 2023, arXiv:2308.03303). Trained, they amplify
  whatever the first batches held, noise included.
- With no momentum and a constant rate, every vote weighs the same in one epoch. This is RMSprop, as in
  the DPO paper.
- An `anchor` keeps the answers to general prompts as they were.
"""

import re
from dataclasses import replace
from typing import Any

from peft import LoraConfig

from lab.errors import LabError
from lab.models.layers import text_linears

LEARNING_RATE = 3.5e-3
RATE_AFTER_STEERING = 5e-4
TARGET_STEPS = 24
ANCHOR = 0.5
ARGUMENTS: dict[str, Any] = {"lr_scheduler_type": "constant", "adam_beta1": 0.0}
_MOST_PROMPTS = 500


def suits(model: Any, prompts: int) -> bool:
    """A mixture of experts has no linear layer in its MLPs to adapt."""
    experts = any("experts" in name for name, _ in model.named_modules())
    return prompts <= _MOST_PROMPTS and bool(upper_mlps(model)) and not experts


def narrowed(lora: LoraConfig | None, model: Any) -> LoraConfig:
    if lora is None or not upper_mlps(model):
        raise LabError("recipe=few-votes needs lora=true, and a model with MLPs. Use recipe=standard.")
    return replace(lora, target_modules=list(upper_mlps(model)))


def freeze_a(model: Any) -> None:
    for name, weight in model.named_parameters():
        if ".lora_A." in name:
            weight.requires_grad_(False)


def upper_mlps(model: Any) -> dict[str, int]:
    """The names of their linear layers, each with its depth."""
    layers = {
        name: int(found[1])
        for name in text_linears(model)
        if (found := re.search(r"\.(\d+)\.(mlp\.|feed_forward\.|fc\d$)", name))
    }
    first = (max(layers.values(), default=0) + 1) // 3
    return {name: layer for name, layer in layers.items() if layer >= first}
