"""A batch of rollouts, with all that PPO needs to learn from them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad


@dataclass(frozen=True)
class Experience:
    """Every tensor has one row per rollout, and is right-padded with zeros.

    Column t of `log_probs` through `returns` is about token t of the completion.
    """

    prompt_ids: Tensor
    prompt_mask: Tensor
    completion_ids: Tensor
    completion_mask: Tensor
    log_probs: Tensor
    ref_log_probs: Tensor
    values: Tensor
    rewards: Tensor
    """The KL penalty at each token, plus at the last, the centred score less any `missing_eos_penalty`."""
    advantages: Tensor
    returns: Tensor
    scores: Tensor
    """What the scorers gave, one number per rollout. With NaN, for no score, its advantages are zero."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: int | slice) -> Self:
        """Always a batch, of one rollout if `rows` is a number."""
        index = [range(len(self))[rows]] if isinstance(rows, int) else rows
        return type(self)(*(tensor[index] for tensor in self._tensors()))

    def to(self, device: torch.device | str) -> Self:
        return type(self)(*(tensor.to(device) for tensor in self._tensors()))

    @classmethod
    def _join(cls, batches: Sequence[Self]) -> Self:
        return cls(*map(_stack, zip(*(batch._tensors() for batch in batches), strict=True)))

    def _tensors(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)]


def _stack(tensors: Sequence[Tensor]) -> Tensor:
    if tensors[0].ndim == 1:
        return torch.cat(list(tensors))
    width = max(tensor.shape[1] for tensor in tensors)
    return torch.cat([pad(tensor, (0, width - tensor.shape[1])) for tensor in tensors])
