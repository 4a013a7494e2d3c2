"""The architectures for which the lab has a forward pass of its own."""

from typing import Any

from lab.models.forward.backbone import Backbone
from lab.models.forward.gpt2 import GPT2
from lab.models.forward.llama import Llama


def architecture_of(model: Any) -> type[Backbone] | None:
    """For a transformers model without its head."""
    architectures: list[type[Backbone]] = [Llama, GPT2]
    return next((architecture for architecture in architectures if architecture.supports(model)), None)
