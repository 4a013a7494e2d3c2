"""Decoding with a preallocated KV cache, for the architectures that the lab has a forward pass for."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lab.models.decoding.contiguous import ContiguousCache
from lab.models.decoding.graph import CapturedStep
from lab.models.decoding.paged import PagedCache
from lab.models.forward import flash, packing
from lab.models.forward.architectures import architecture_of
from lab.models.forward.linear import Projecting, is_plain
from lab.models.forward.prefix import keys_and_values
from lab.models.forward.tree import Read, Tree, grow_trees
from lab.models.render import Ids
from lab.progress import counting


def supports(model: Any) -> bool:
    return bool(architecture_of(model.base_model)) and is_plain(model.get_output_embeddings())


class StaticDecoder:
    """Up to `rows` sequences. Each begins with `prefix`, and has up to `length` tokens after it."""

    def __init__(self, model: Any, rows: int, length: int, projecting: Projecting, prefix: Ids = ()) -> None:
        architecture = architecture_of(model.base_model)
        assert architecture
        self._backbone = architecture(model.base_model, projecting)
        self._head = projecting([model.get_output_embeddings()], self._backbone.dtype)
        self._device, self._rows, self._shared = model.device, rows, len(prefix)
        self._budget = packing.budget_of(model.base_model)
        self._by_flash = flash.supports(model.device, self._backbone.dtype, self._backbone.head_size)
        cache = ContiguousCache if self._by_flash else PagedCache
        self._cache = cache(model.config, self._backbone, rows, length, len(prefix))
        self._captured: CapturedStep | None = None
        if prefix:
            self._prefill_shared(prefix)

    @torch.inference_mode()
    def prefill(self, prompts: Sequence[Ids]) -> Tensor:
        """Add a row for each prompt, and give its logits. What the prompts share is computed once."""
        own = [prompt[self._shared :] for prompt in prompts]
        reads = [Read(ids, tuple(range(len(ids)))) for ids in own]
        longest = max(map(len, own)) + self._budget.longest_pass
        first, states = len(self._cache.lengths), dict[int, Tensor]()
        self._cache.lengths += map(len, own)
        trees = list(grow_trees(reads, self._budget.pass_tokens, longest))
        for tree in counting("Reading the prompts, in batches", trees):
            states.update(zip(tree.picks, self._prefill_tree(tree, first), strict=True))
        return self._logits(torch.stack([states[index] for index in range(len(prompts))]))

    @torch.inference_mode()
    def step(self, tokens: Sequence[int]) -> Tensor:
        """Add a token to each row, and give the logits for the next."""
        inputs = torch.tensor([list(tokens), self._cache.lengths])
        self._cache.lengths = [own + 1 for own in self._cache.lengths]
        if not self._by_flash:
            return self._step(inputs.to(self._device))
        # A graph always has every row. An unused one writes to its first position, and reads that alone.
        inputs = torch.nn.functional.pad(inputs, (0, self._rows - len(tokens)))
        self._captured = self._captured or CapturedStep(self._step, inputs.to(self._device))
        return self._captured(inputs)[: len(tokens)]

    @torch.inference_mode()
    def keep(self, rows: Sequence[int]) -> None:
        self._cache.keep(rows)

    @torch.inference_mode()
    def _prefill_shared(self, prefix: Ids) -> None:
        keys, values = self._cache.shared
        for layer, (k, v) in enumerate(keys_and_values(self._backbone, prefix)):
            keys[layer], values[layer] = k, v

    def _prefill_tree(self, tree: Tree, first_row: int) -> Tensor:
        """The last hidden state of each prompt in the tree."""
        store = self._cache.fill({first_row + index: path for index, path in tree.picks.items()})
        states = tree.states(self._backbone, list(zip(*self._cache.shared, strict=True)), store)
        return states[[path[-1] for path in tree.picks.values()]]

    def _step(self, inputs: Tensor) -> Tensor:
        tokens, positions = inputs
        attention = self._cache.attention(positions)
        return self._logits(self._backbone(tokens, positions + self._shared, attention))

    def _logits(self, states: Tensor) -> Tensor:
        return self._head(states.to(self._backbone.dtype))[0]
