"""The critic: a value estimate per answer token.

Either kind is attached to the policy as `critic`, so that one optimizer, one gradient clip and one
DDP wrapper cover both, and is called with the policy's hidden states and the rows they came from.
"""

from collections.abc import Sequence
from typing import Any

from peft import inject_adapter_in_model
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification

from lab.config.stages import PPOConfig
from lab.errors import LabError
from lab.inference import references
from lab.models import loading, reward
from lab.models.forward import packing
from lab.models.forward.tree import Read
from lab.models.layers import disable_dropout
from lab.train import sharding
from lab.train.job import Job


class ValueHead(nn.Module):
    """A linear value head on the policy's last hidden states."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.head = nn.Linear(hidden_size, 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, states: Tensor, reads: Sequence[Read]) -> Tensor:
        # Hidden states differ a hundredfold in size between models; normalised, one learning rate suits all.
        normed = nn.functional.rms_norm(states.float(), states.shape[-1:])
        return self.head(normed.to(self.head.weight.dtype))[:, 0].float()


class SeparateCritic(nn.Module):
    """A separate value model: a causal classifier read at every token, such as the reward model."""

    def __init__(self, classifier: Any, *, fast: bool) -> None:
        super().__init__()
        self.classifier = classifier
        self._states = packing.packed_states if fast else packing.padded_states
        self._offset = getattr(classifier.config, reward.SETTINGS_KEY, {}).get("offset", 0.0)

    def forward(self, states: Tensor, reads: Sequence[Read]) -> Tensor:
        hidden = self._states(self.classifier.base_model, reads)
        head = self.classifier.score
        return head(hidden.to(head.weight.dtype))[:, 0].float() - self._offset


def build(job: Job[PPOConfig], policy: Any) -> nn.Module:
    # ZeRO-3 offloads trained weights in one dtype, which is the policy's, and keeps float32 copies itself.
    trained_dtype = job.precision.of_weights(frozen=job.config.strategy == "zero3")
    if job.config.critic is None:
        return ValueHead(policy.get_output_embeddings().in_features).to(trained_dtype)
    source = job.trainable(references.local(job.folder.root, job.config.critic))
    dtype = job.precision.of_weights(frozen=bool(job.config.lora))
    classifier = sharding.load(
        AutoModelForSequenceClassification, source, dtype, job.config, job.ranks, num_labels=1
    )
    same_vocab = loading.load_tokenizer(source).get_vocab() == job.tokenizer.get_vocab()
    if not (reward.is_causal(classifier) and same_vocab):
        raise LabError(
            f'The critic "{job.config.critic}" must be a causal model with the policy\'s tokenizer. '
            "Leave critic unset to use a value head."
        )
    if not loading.is_classifier(classifier.config):
        sharding.zero_(classifier.score.weight)
    if lora := job.lora_config(classifier, None):
        inject_adapter_in_model(lora, classifier.base_model)
    for weight in classifier.parameters():
        if weight.requires_grad:
            weight.data = weight.data.to(trained_dtype)
    disable_dropout(classifier)
    packing.set_budget(classifier.base_model, job.plan.budget)
    # Only a reward run's model has been probed for the fast pass.
    probed = getattr(classifier.config, reward.SETTINGS_KEY, {}).get("fast", False)
    obstacle = job.ranks.sharded or packing.obstacle(classifier.config, job.max_length(policy))
    return SeparateCritic(classifier, fast=probed and job.config.fast and not obstacle)
