"""A rough estimate of a run's memory, made before any weights are loaded."""

from typing import Any

import psutil
import torch
from transformers import AutoModel

from lab.config.stages import RunConfig
from lab.errors import LabError
from lab.models import packing
from lab.runs.failures import LESS_MEMORY
from lab.train.strategy import Ranks


def count_parameters(model_config: Any) -> int:
    with torch.device("meta"):
        return AutoModel.from_config(model_config).num_parameters()


def estimate(
    model_config: Any, parameters: int, config: RunConfig, ranks: Ranks, *, lora: bool, bf16: bool
) -> tuple[float, float]:
    """Gigabytes on each device: for weights and optimizer state, which is certain, and for activations."""
    dtype_bytes = 2 if bf16 else 4
    weights = 0.6 if config.qlora else dtype_bytes if lora else 4  # Bytes per parameter, as are the next two.
    reference: float = 4 if not lora and "beta" in type(config).model_fields else 0
    optimizer = 0 if lora else 12  # fp32 gradients and AdamW's two moments
    shards = ranks.world_size if ranks.sharded else 1
    if config.strategy in ("fsdp", "zero3"):
        weights, reference = (0, 0) if config.offload == "all" else (weights / shards, reference / shards)
    optimizer_shard = optimizer / shards if config.offload == "none" else 0
    text = model_config.get_text_config()
    tokens = (config.per_device_train_batch_size or 4) * config.max_length
    if config.fast and not ranks.sharded:
        tokens = min(tokens, 4 * packing.pass_tokens(ranks.device))
    layers = getattr(text, "num_hidden_layers", 1)
    # A layer keeps about 24 vectors per token for the backward pass; activation checkpointing keeps one.
    vectors = layers + 24 if config.activation_checkpointing else 24 * layers
    activations = tokens * vectors * getattr(text, "hidden_size", 0) * dtype_bytes
    return parameters * (weights + reference + optimizer_shard) / 1e9, activations / 1e9


def check(fixed_gb: float, activations_gb: float, device: torch.device) -> str | None:
    """Refuse a run that cannot fit, and give a warning for one that may not."""
    cuda = device.type == "cuda"
    free = (torch.cuda.mem_get_info(device)[0] if cuda else psutil.virtual_memory().available) / 1e9
    figures = f"about {fixed_gb + activations_gb:.1f} GB, and {device.type} has {free:.1f} GB free"
    print(f"Memory: this run needs {figures}.")
    if fixed_gb > free:
        raise LabError(f"There is not enough memory: this run needs {figures}. {LESS_MEMORY}")
    if fixed_gb + activations_gb > free:
        return f"Memory may run out: this run could need {figures}."
    return None
