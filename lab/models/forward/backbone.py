"""The lab's own forward pass, which reads a transformers model's weights. Attention is the caller's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lab.models.forward.linear import Projecting, Projection, Projector, compute_dtype, is_plain
from lab.progress import pulse

Attention = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""From a layer's index and its queries, keys and values, each [tokens, heads, head size], to its output."""


def head_size(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def key_heads(config: Any) -> int:
    return getattr(config, "num_key_value_heads", None) or config.num_attention_heads


class Backbone(ABC):
    """The model as it is now."""

    def __init__(self, model: Any, projecting: Projecting = Projection) -> None:
        self.device, self.dtype = model.device, compute_dtype(model)
        self.head_size = head_size(model.config)
        self._model = model
        self._layers = [
            (layer, [projecting(group, self.dtype) for group in self.linears(layer)])
            for layer in self.layers(model)
        ]

    @classmethod
    def supports(cls, model: Any) -> bool:
        """Whether the model has this architecture, with plain weights on a CPU or an NVIDIA GPU."""
        return (
            model.device.type in ("cpu", "cuda")
            and cls.fits(model)
            and all(
                is_plain(one) for layer in cls.layers(model) for group in cls.linears(layer) for one in group
            )
        )

    def __call__(self, tokens_N: Tensor, positions_N: Tensor, attention: Attention) -> Tensor:
        """The last hidden states, as [tokens, hidden]."""
        with torch.autocast(tokens_N.device.type, enabled=False):
            states, rope = self._embed(tokens_N, positions_N)
            for index, (layer, projections) in enumerate(self._layers):
                pulse()
                run = partial(self._layer, layer, projections, rope, partial(attention, index))
                recompute = layer.gradient_checkpointing and torch.is_grad_enabled()
                states = layer._gradient_checkpointing_func(run, states) if recompute else run(states)
            return self._final_norm(states)

    @staticmethod
    @abstractmethod
    def fits(model: Any) -> bool: ...

    @staticmethod
    @abstractmethod
    def layers(model: Any) -> Sequence[Any]: ...

    @staticmethod
    @abstractmethod
    def linears(layer: Any) -> list[list[Any]]:
        """In groups that take the same input."""

    @abstractmethod
    def _embed(self, tokens_N: Tensor, positions_N: Tensor) -> tuple[Tensor, Any]:
        """The first hidden states, and what each layer needs to know of the positions."""

    @abstractmethod
    def _layer(
        self,
        layer: Any,
        projections: list[Projector],
        rope: Any,
        attend: Callable[..., Tensor],
        states: Tensor,
    ) -> Tensor: ...

    @abstractmethod
    def _final_norm(self, states: Tensor) -> Tensor: ...
