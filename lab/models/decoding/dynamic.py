"""Decoding through the model's own forward pass and KV cache, which works for any architecture."""

import inspect
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from lab.models.render import Ids


class DynamicDecoder:
    _ids: Tensor
    _mask: Tensor

    def __init__(self, model: Any, *, share_prefix: bool = True) -> None:
        self._model = model
        self._share_prefix = share_prefix
        self._accepts = inspect.signature(
            type(getattr(model, "get_base_model", lambda: model)()).forward
        ).parameters
        self._reset(0)

    def prefill(self, prompts: Sequence[Ids]) -> Tensor:
        """Start a batch with a row for each prompt, and give its logits."""
        distinct = list(dict.fromkeys(prompts))
        logits = self._prefill_distinct(distinct)
        rows = [distinct.index(prompt) for prompt in prompts]
        self.keep(rows)
        return logits[rows]

    def step(self, tokens: Sequence[int]) -> Tensor:
        """Add a token to each row, and give the logits for the next."""
        return self._feed([(token,) for token in tokens])

    def keep(self, rows: Sequence[int]) -> None:
        """Drop or repeat rows."""
        index = self._ids.new_tensor(rows)
        self._ids, self._mask = self._ids[index], self._mask[index]
        if self._cache is not None:
            self._cache.reorder_cache(index)

    def _prefill_distinct(self, prompts: Sequence[Ids]) -> Tensor:
        """What all the prompts begin with, such as a system prompt, is computed once."""
        shared = len(os.path.commonprefix([prompt[:-1] for prompt in prompts]))  # noqa: RUF071
        if self._share_prefix and shared > 4 and len(prompts) > 1:
            self._reset(1)
            self._feed([prompts[0][:shared]])
            # Padding will follow the shared part, which only full attention can skip over.
            if self._cache is not None and all(type(layer) is DynamicLayer for layer in self._cache.layers):
                self.keep([0] * len(prompts))
                return self._feed([prompt[shared:] for prompt in prompts])
        self._reset(len(prompts))
        return self._feed(prompts)

    def _reset(self, rows: int) -> None:
        self._cache: Any = None
        self._ids = self._mask = torch.zeros(rows, 0, dtype=torch.long, device=self._model.device)

    def _feed(self, rows: Sequence[Ids]) -> Tensor:
        width = max(map(len, rows))
        ids = self._ids.new_tensor([[0] * (width - len(row)) + list(row) for row in rows])
        mask = self._ids.new_tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows])
        self._ids, self._mask = torch.cat([self._ids, ids], 1), torch.cat([self._mask, mask], 1)
        new = width if self._cache is not None else self._ids.shape[1]
        optional = {
            "position_ids": (self._mask.cumsum(1) - 1).clamp(min=0)[:, -new:],
            "cache": self._cache,
            "use_cache": True,
            "logits_to_keep": 1,
        }
        output = self._model(
            input_ids=self._ids[:, -new:],
            attention_mask=self._mask,
            **{name: value for name, value in optional.items() if name in self._accepts},
        )
        self._cache = output.get("cache")
        return output.logits[:, -1]
