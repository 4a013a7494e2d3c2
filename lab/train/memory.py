"""A rough estimate of a run's memory, made before any weights are loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil
import torch
from transformers import AutoModel

from lab.config.stages import OnlineConfig, PairsConfig, PPOConfig, RunConfig
from lab.errors import LabError
from lab.inference import references
from lab.load import locate
from lab.models import loading
from lab.models.forward import llama, packing
from lab.models.precision import Precision
from lab.runs.failures import LESS_MEMORY
from lab.scoring.specs import JudgeSpec, RewardSpec, ScorerSpec
from lab.train.strategy import Ranks


@dataclass(frozen=True)
class Estimate:
    """Gigabytes on each device."""

    fixed_gb: float
    """Weights and optimizer state, which are certain."""
    activations_gb: float = 0.0

    def __add__(self, other: Self) -> "Estimate":
        return Estimate(self.fixed_gb + other.fixed_gb, self.activations_gb + other.activations_gb)


def count_parameters(model_config: Any) -> int:
    with torch.device("meta"):
        return AutoModel.from_config(model_config).num_parameters()


def estimate(
    root: Path,
    model_config: Any,
    config: RunConfig,
    ranks: Ranks,
    precision: Precision,
    rewards: Sequence[ScorerSpec] = (),
) -> Estimate:
    """For the model in training, its reference, a separate critic, and the scorers that are local models."""
    has_reference = not config.lora and "beta" in type(config).model_fields
    total = _trained(model_config, config, ranks, precision, quantised=config.qlora, reference=has_reference)
    if isinstance(config, PPOConfig) and config.critic:
        critic = locate(references.local(root, config.critic))
        total += _trained(loading.load_config(critic), config, ranks, precision)
    for scorer in rewards:
        total += Estimate(_scorer_bytes(root, scorer, ranks.device) / 1e9)
    return total


def check(needed: Estimate, device: torch.device) -> str | None:
    """Refuse a run that cannot fit, and give a warning for one that may not."""
    cuda, total = device.type == "cuda", needed.fixed_gb + needed.activations_gb
    free = (torch.cuda.mem_get_info(device)[0] if cuda else psutil.virtual_memory().available) / 1e9
    figures = f"about {total:.1f} GB, and {device.type} has {free:.1f} GB free"
    if needed.fixed_gb > free:
        raise LabError(f"There is not enough memory: this run needs {figures}. {LESS_MEMORY}")
    return f"Memory may run out: this run could need {figures}." if total > free else None


def _trained(
    model_config: Any,
    config: RunConfig,
    ranks: Ranks,
    precision: Precision,
    *,
    quantised: bool = False,
    reference: bool = False,
) -> Estimate:
    dtype = precision.dtype
    # These two are in bytes per parameter.
    weights = (0.6 if quantised else dtype.itemsize if config.lora else 4) + 4 * reference
    optimizer = 0 if config.lora or config.offload != "none" else 12  # fp32 gradients and AdamW's two moments
    shards = ranks.world_size if ranks.sharded else 1
    if config.strategy in ("fsdp", "zero3"):
        weights = 0 if config.offload == "all" else weights / shards
    parameters = count_parameters(model_config)
    # Mixed precision keeps a bf16 copy of fp32 weights until the backward pass.
    copies = 2 * parameters if precision.bf16 and not config.lora and not ranks.sharded else 0
    activations = _activation_bytes(model_config.get_text_config(), config, ranks, dtype)
    return Estimate(parameters * (weights + optimizer / shards) / 1e9, (activations + copies) / 1e9)


def _activation_bytes(text: Any, config: RunConfig, ranks: Ranks, dtype: torch.dtype) -> int:
    """If every row is of `max_length`."""
    packed = config.fast and not ranks.sharded
    lean = packed and llama.fits(text)
    layers, hidden = getattr(text, "num_hidden_layers", 1), getattr(text, "hidden_size", 0)
    inner = getattr(text, "intermediate_size", None) or 4 * hidden
    per_layer = (12 * hidden + 4 * inner) * dtype.itemsize
    if config.activation_checkpointing:  # It keeps each layer's input, and one layer's work at a time.
        per_token = layers * hidden * 4 + 2 * per_layer
    else:
        per_token = llama.activation_bytes(text, dtype) if lean and config.lora else layers * per_layer

    rows = config.batch_size if isinstance(config, OnlineConfig) else config.per_device_train_batch_size or 4
    answers = 2 if isinstance(config, PairsConfig) else 1
    group = answers * (config.max_length or 0)
    tokens = rows * group
    if packed:
        # Pairs go through in micro-batches. Other stages keep the graphs of several passes.
        budget = packing.default_budget(ranks.device)
        most = budget.pass_tokens if isinstance(config, PairsConfig) else budget.kept_tokens
        tokens = min(tokens, max(most, group))
    return tokens * per_token


def _scorer_bytes(root: Path, spec: ScorerSpec, device: torch.device) -> int:
    """Each rank holds a whole copy. A function or an endpoint takes nothing that can be foreseen."""
    if not (isinstance(spec, RewardSpec) or (isinstance(spec, JudgeSpec) and not spec.endpoint)):
        return 0
    config = loading.load_config(references.local(root, spec.model).weights())
    precision = Precision.on(device) if isinstance(spec, JudgeSpec) else Precision.of_scorer(config, device)
    return count_parameters(config) * precision.dtype.itemsize
