"""Named bundles of settings. Each stage takes those that it has, and explicit settings win."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Preset:
    description: str
    settings: dict[str, Any]


PRESETS = {
    "balanced": Preset("The defaults, which learn from 50 to 200 votes.", {}),
    "quick": Preset(
        "A first look: one epoch, and one pair per prompt.",
        {"num_train_epochs": 1, "pairs": "best_worst", "rollouts": 256},
    ),
    "thorough": Preset(
        "A higher LoRA rank and more epochs, for a thousand votes or more.",
        {"num_train_epochs": 3, "lora_r": 32, "recipe": "standard", "rollouts": 4096},
    ),
    "gpu-8gb": Preset(
        "QLoRA and small batches, for a GPU with about 8 GB.",
        {
            "lora": True,
            "qlora": True,
            "per_device_train_batch_size": 2,
            "gradient_accumulation_steps": 2,
            "max_length": 768,
            "rollout_batch_size": 16,
            "offload_frozen": True,
        },
    ),
    "gpu-24gb": Preset(
        "A higher LoRA rank and longer sequences, for a GPU with about 24 GB.",
        {"lora_r": 16, "max_length": 2048},
    ),
    "gpu-80gb": Preset(
        "Larger batches and longer sequences, for a GPU with about 80 GB.",
        {
            "lora_r": 32,
            "per_device_train_batch_size": 16,
            "max_length": 4096,
            "rollout_batch_size": 128,
            "rollouts": 8192,
        },
    ),
}
