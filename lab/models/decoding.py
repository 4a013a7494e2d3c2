"""Sampling tokens. A prompt is encoded once for all of its samples, and finished rows leave the batch.

The model's own generation config is ignored, so rollouts come from exactly the distribution that is
scored. Each row draws from a random stream of its own, so a response does not depend on its batch.
"""

import inspect
import os
import random
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from lab.config.sampling import Sampling
from lab.inference.engine import TokenRequest
from lab.models.render import Ids


def sample(
    model: Any, requests: Sequence[TokenRequest], sampling: Sampling, stop_ids: Collection[int]
) -> Iterator[dict[int, list[int]]]:
    """Each request's tokens by its place, a batch at a time, with prompts of like length together."""
    most_rows, most_tokens = (256, 131_072) if model.device.type == "cuda" else (128, 16_384)
    waiting = sorted(range(len(requests)), key=lambda i: (len(requests[i].prompt), requests[i].prompt))
    while waiting:
        longest = len(requests[waiting[-1]].prompt)
        rows = min(most_rows, max(1, most_tokens // (longest + sampling.max_new_tokens)))
        # Far shorter prompts would be mostly padding in this batch.
        batch = [
            i for i in waiting[-rows:] if len(requests[i].prompt) + sampling.max_new_tokens >= longest / 2
        ]
        del waiting[-len(batch) :]
        *_, outputs = decode(model, [requests[i] for i in batch], sampling, stop_ids)
        yield dict(zip(batch, outputs, strict=True))


@torch.no_grad()
def decode(
    model: Any,
    requests: Sequence[TokenRequest],
    sampling: Sampling,
    stop_ids: Collection[int],
    *,
    lockstep: bool = False,
) -> Iterator[list[list[int]]]:
    """The tokens of one batch so far, after each step.

    With `lockstep` the model is called the same number of times whatever is sampled, as a model that
    is sharded over processes requires.
    """
    streams = [random.Random(request.seed) for request in requests]
    outputs: list[list[int]] = [[] for _ in requests]
    prompts = list(dict.fromkeys(request.prompt for request in requests))
    state = _Context(model)
    logits = state.start(prompts, share=not lockstep)
    rows = list(range(len(requests)))
    places = [prompts.index(request.prompt) for request in requests]
    state.keep(places)
    logits = logits[places]
    for step in range(1, sampling.max_new_tokens + 1):
        tokens = pick(logits, [streams[row] for row in rows], sampling.temperature, sampling.top_p)
        for row, token in zip(rows, tokens.tolist(), strict=True):
            if not outputs[row] or outputs[row][-1] not in stop_ids:
                outputs[row].append(token)
        yield outputs
        going = [place for place, row in enumerate(rows) if lockstep or outputs[row][-1] not in stop_ids]
        if not going or step == sampling.max_new_tokens:
            return
        if len(going) < len(rows):
            rows, tokens = [rows[place] for place in going], tokens[going]
            state.keep(going)
        logits = state.feed(tokens[:, None], torch.ones_like(tokens[:, None]))


def pick(logits_BV: Tensor, streams: Sequence[random.Random], temperature: float, top_p: float) -> Tensor:
    """One token a row.

    Nucleus sampling is done by rejection, which is exact and saves sorting the vocabulary: a token is
    in the nucleus if the likelier ones hold less than `top_p`.
    """
    if temperature == 0:
        return logits_BV.argmax(-1)
    probabilities = (logits_BV.float() / temperature).softmax(-1)
    tokens = torch.empty(len(streams), dtype=torch.long, device=logits_BV.device)
    rows = torch.arange(len(streams), device=logits_BV.device)
    while len(rows):
        cumulative = probabilities.cumsum(-1)
        draws = cumulative.new_tensor([1 - streams[row].random() for row in rows.tolist()])
        drawn = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:])
        drawn.clamp_(max=cumulative.shape[-1] - 1)
        tokens[rows] = drawn[:, 0]
        if top_p == 1:
            break
        likelier = probabilities * (probabilities > probabilities.gather(-1, drawn))
        outside = likelier.sum(-1) >= top_p
        rows, probabilities = rows[outside], likelier[outside]
    return tokens


class _Context:
    """What the model has read so far, for a batch of rows."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._accepts = inspect.signature(
            type(getattr(model, "get_base_model", lambda: model)()).forward
        ).parameters
        self._cache: Any = None
        self._ids = self._mask = torch.zeros(1, 0, dtype=torch.long, device=model.device)

    def start(self, prompts: Sequence[Ids], *, share: bool) -> Tensor:
        """Read the prompts, and what they all begin with, such as a system prompt, only once."""
        shared = len(os.path.commonprefix([prompt[:-1] for prompt in prompts]))  # noqa: RUF071
        if share and shared > 4 and len(prompts) > 1:
            self._feed_padded([prompts[0][:shared]])
            # Padding will follow the shared part, which only full attention can skip over.
            if self._cache is not None and all(type(layer) is DynamicLayer for layer in self._cache.layers):
                self.keep([0] * len(prompts))
                return self._feed_padded([prompt[shared:] for prompt in prompts])
        self._cache = None
        self._ids = self._mask = self._ids.new_zeros(len(prompts), 0)
        return self._feed_padded(prompts)

    def feed(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Read more tokens, and give the logits for the next."""
        ids, mask = ids.to(self._ids.device), mask.to(self._ids.device)
        self._ids, self._mask = torch.cat([self._ids, ids], 1), torch.cat([self._mask, mask], 1)
        new = ids.shape[1] if self._cache is not None else self._ids.shape[1]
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

    def keep(self, rows: list[int]) -> None:
        """Drop or repeat rows."""
        index = torch.tensor(rows, device=self._ids.device)
        self._ids, self._mask = self._ids[index], self._mask[index]
        if self._cache is not None:
            self._cache.reorder_cache(index)

    def _feed_padded(self, rows: Sequence[Ids]) -> Tensor:
        width = max(map(len, rows))
        ids = self._ids.new_tensor([[0] * (width - len(row)) + list(row) for row in rows])
        mask = self._ids.new_tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows])
        return self.feed(ids, mask)
