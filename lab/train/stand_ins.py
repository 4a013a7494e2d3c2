"""The stand-ins that run TRL's pairwise losses on model outputs that are already computed.

TRL 1.20's `DPOTrainer._compute_loss` and `RewardTrainer.compute_loss` do their own forward pass, on two rows
per pair. Here they get a model that only returns the given outputs (the chosen rows, then the rejected), and
a throwaway copy of the trainer. Each function returns the mean loss and the metrics that TRL logged.
"""

from collections import defaultdict
from copy import copy
from types import SimpleNamespace
from typing import Any

import torch
import trl
from torch import Tensor

from lab.train.fast_forward import TokenOutputs

LossAndMetrics = tuple[Tensor, dict[str, float]]
_NOT_MEANS = {"num_tokens", "min_reward", "max_reward"}


def dpo_loss(trainer: Any, policy: TokenOutputs, ref_log_probs: Tensor) -> LossAndMetrics:
    assert policy.label_mask is not None
    local = _local_copy(trainer)
    local.ref_model = lambda **_: policy._replace(log_probs=ref_log_probs)
    mask = torch.nn.functional.pad(policy.label_mask.long(), (1, 0))  # TRL shifts the first column away.
    inputs = {"input_ids": mask, "attention_mask": mask, "completion_mask": mask}
    return trl.DPOTrainer._compute_loss(local, lambda **_: policy, inputs, False), _metrics(local)


def reward_loss(trainer: Any, scores: Tensor, margin: float) -> LossAndMetrics:
    local, outputs = _local_copy(trainer), SimpleNamespace(logits=scores)
    inputs = {"attention_mask": torch.zeros(1), "margin": margin}  # TRL uses the mask only to count tokens.
    return trl.RewardTrainer.compute_loss(local, lambda **_: outputs, inputs), _metrics(local)


def _local_copy(trainer: Any) -> Any:
    """It gathers nothing: ranks hold different numbers of pairs, so TRL's collectives would hang."""
    local, device = copy(trainer), trainer.args.device
    local.accelerator = SimpleNamespace(device=device, gather=lambda x: x, gather_for_metrics=lambda x: x)
    local._metrics = defaultdict(lambda: defaultdict(list))
    return local


def _metrics(local: Any) -> dict[str, float]:
    (logged,) = local._metrics.values()
    return {name: values[0] for name, values in logged.items() if name not in _NOT_MEANS}
