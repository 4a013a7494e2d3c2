"""The critic: a value for each token of an answer.

Either kind is attached to the policy as `critic`, so that one optimizer, one gradient clip and one
DDP wrapper cover both, and is called with the policy's hidden states and the rows they came from.
"""

from collections.abc import Sequence
from typing import Any

import torch
from peft import inject_adapter_in_model
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification
from trl.trainer.utils import disable_dropout_in_model

from lab.config.stages import PPOConfig
from lab.errors import LabError
from lab.models import loading, packing, reward
from lab.models.packing import Read
from lab.runs import sources
from lab.train.job import Job


class ValueHead(nn.Module):
    """A line on the policy's own trunk."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.head = nn.Linear(width, 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, states: Tensor, reads: Sequence[Read]) -> Tensor:
        # Hidden states differ a hundredfold in size between models; normalised, one learning rate suits all.
        normal = nn.functional.rms_norm(states.float(), states.shape[-1:])
        return self.head(normal.to(self.head.weight.dtype))[:, 0].float()


class SeparateCritic(nn.Module):
    """A causal classifier, read at every token. From a reward run, it starts as that reward."""

    def __init__(self, classifier: Any, *, fast: bool) -> None:
        super().__init__()
        self.classifier = classifier
        self._states = packing.packed_states if fast else packing.padded_states
        self._offset = getattr(classifier.config, reward.SETTINGS_KEY, {}).get("offset", 0.0)

    def forward(self, states: Tensor, reads: Sequence[Read]) -> Tensor:
        own = self._states(self.classifier.base_model, reads)
        return self.classifier.score(own.to(self.classifier.score.weight.dtype))[:, 0].float() - self._offset


def build(job: Job[PPOConfig], policy: Any) -> nn.Module:
    if job.config.critic is None:
        return ValueHead(policy.get_output_embeddings().weight.shape[1])
    source = sources.resolve_model(job.folder.root, job.config.critic)
    dtype = policy.dtype if job.config.lora else torch.float32
    classifier = loading.load_weights(AutoModelForSequenceClassification, source, dtype, num_labels=1)
    if (
        not reward.is_causal(classifier)
        or loading.load_tokenizer(source).get_vocab() != job.tokenizer.get_vocab()
    ):
        raise LabError(
            f'The critic "{job.config.critic}" must be a causal model with the policy\'s tokenizer. '
            "Leave critic unset to use a value head."
        )
    if not loading.is_classifier(classifier.config):
        nn.init.zeros_(classifier.score.weight)
    if lora := job.lora_config(classifier, None):
        inject_adapter_in_model(lora, classifier.base_model)
    for weight in classifier.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()
    disable_dropout_in_model(classifier)
    # Only a reward run's model has had the fast pass tried on it.
    tried = getattr(classifier.config, reward.SETTINGS_KEY, {}).get("fast", False)
    usable = (
        job.config.fast
        and not job.ranks.sharded
        and not packing.obstacle(classifier.config, job.config.max_length)
    )
    return SeparateCritic(classifier, fast=tried and usable)
