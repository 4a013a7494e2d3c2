"""What the KV caches have in common. The prefix that all rows begin with is kept once, apart from them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from torch import Tensor

from lab.models.forward.backbone import Attention
from lab.models.forward.tree import Store


class KVCache(ABC):
    def __init__(self, shared_keys: Tensor, shared_values: Tensor) -> None:
        self.shared = shared_keys, shared_values
        """Each is [layers, tokens, heads, head size]."""
        self.lengths: list[int] = []
        """Of the rows in use, without the shared prefix."""

    @abstractmethod
    def fill(self, paths: Mapping[int, list[int]]) -> Store:
        """Each of these new rows begins as a path through a prefix tree. The result stores its nodes."""

    @abstractmethod
    def keep(self, rows: Sequence[int]) -> None:
        """Drop the other rows. A row may only move into the place of one that is dropped."""

    @abstractmethod
    def attention(self, positions: Tensor) -> Attention:
        """For one new token in each row, which it stores at these positions. `lengths` counts it already."""
