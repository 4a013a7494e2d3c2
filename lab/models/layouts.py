"""The architectures for which the lab has a forward pass of its own."""

from typing import Any

from lab.models.backbone import Backbone
from lab.models.gpt2 import GPT2
from lab.models.llama import Llama


def layout_of(model: Any) -> type[Backbone] | None:
    """For a transformers model without its head."""
    layouts: list[type[Backbone]] = [Llama, GPT2]
    return next((layout for layout in layouts if layout.supports(model)), None)
