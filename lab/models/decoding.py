"""Sampling tokens. A prompt is prefilled once for all of its samples, and finished rows leave the batch.

The model's own generation config is ignored, so rollouts come from exactly the distribution that is
scored. Each row draws from a random stream of its own, so a response does not depend on its batch.
"""

import random
from collections.abc import Collection, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from lab.config.sampling import Sampling
from lab.inference.engine import TokenRequest
from lab.models import llama, static_decoder
from lab.models.dynamic_decoder import DynamicDecoder
from lab.models.render import Ids
from lab.models.static_decoder import StaticDecoder

# The most rows in a batch, and the most tokens in its KV cache.
_BATCH_LIMITS = {"cuda": (256, 131_072), "cpu": (128, 16_384)}
_TRIED: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


def sample(
    model: Any, requests: Sequence[TokenRequest], sampling: Sampling, stop_ids: Collection[int]
) -> Iterator[dict[int, list[int]]]:
    """Each request's tokens by its index, as soon as its answer is finished."""
    waiting = sorted(range(len(requests)), key=lambda i: (-len(requests[i].prompt), requests[i].prompt))
    while waiting:
        longest = len(requests[waiting[0]].prompt)
        # Far shorter prompts would leave most of their rows in this KV cache unused.
        group = [i for i in waiting if len(requests[i].prompt) + sampling.max_new_tokens >= longest / 2]
        del waiting[: len(group)]
        for outputs, finished in _steps(model, [requests[i] for i in group], sampling, stop_ids):
            if finished:
                yield {group[index]: outputs[index] for index in finished}


def decode(
    model: Any,
    requests: Sequence[TokenRequest],
    sampling: Sampling,
    stop_ids: Collection[int],
    *,
    lockstep: bool = False,
) -> Iterator[list[list[int]]]:
    """Each request's tokens so far, after each step.

    With `lockstep` the model is called the same number of times whatever is sampled, as a model that
    is sharded over processes requires.
    """
    for outputs, _ in _steps(model, requests, sampling, stop_ids, lockstep):
        yield outputs


def pick(logits_BV: Tensor, streams: Sequence[random.Random], temperature: float, top_p: float) -> list[int]:
    """One token per row.

    Nucleus sampling (Holtzman et al., 2020) is done by rejection, which is exact and saves sorting the
    vocabulary: a token is in the nucleus if the likelier ones hold less than `top_p`.
    """
    if temperature == 0:
        return logits_BV.argmax(-1).tolist()
    scaled = logits_BV if temperature == 1 else logits_BV.float() / temperature
    probabilities = scaled.softmax(-1, dtype=torch.float32)
    tokens, rows = [0] * len(streams), list(range(len(streams)))
    while True:
        cumulative = probabilities.cumsum(-1)
        draws = cumulative.new_tensor([[1 - streams[row].random()] for row in rows])
        drawn = torch.searchsorted(cumulative, draws * cumulative[:, -1:]).clamp_(max=cumulative.shape[1] - 1)
        if top_p == 1:
            return drawn[:, 0].tolist()
        # Written into floats, the comparison is ten times as fast on a CPU as by way of booleans.
        likelier = torch.gt(probabilities, probabilities.gather(1, drawn), out=cumulative)
        accepted = drawn[:, 0].masked_fill(likelier.mul_(probabilities).sum(1) >= top_p, -1).tolist()
        for row, token in zip(rows, accepted, strict=True):
            tokens[row] = token
        again = [index for index, token in enumerate(accepted) if token < 0]
        if not again:
            return tokens
        rows, probabilities = [rows[index] for index in again], likelier[again]


@torch.no_grad()
def _steps(
    model: Any,
    requests: Sequence[TokenRequest],
    sampling: Sampling,
    stop_ids: Collection[int],
    lockstep: bool = False,
) -> Iterator[tuple[list[list[int]], list[int]]]:
    """After each step, every request's tokens so far, and the indices of those that it finished."""
    if lockstep:
        decoder: StaticDecoder | DynamicDecoder = DynamicDecoder(model, share_prefix=False)
        rows = len(requests)
    else:
        decoder, rows = _decoder(model, requests, sampling.max_new_tokens)
    # Waiting prompts join a few at a time, since a prefill reads all the weights once more.
    refill = max(1, rows // 8) if isinstance(decoder, StaticDecoder) else rows
    streams = [random.Random(request.seed) for request in requests]
    outputs: list[list[int]] = [[] for _ in requests]
    waiting, running, steps = list(range(len(requests))), list[int](), 0
    while waiting or running:
        logits = [decoder.step([outputs[i][-1] for i in running])] if running else []
        if waiting and (free := rows - len(running)) >= refill:
            logits.append(decoder.prefill([requests[i].prompt for i in waiting[:free]]))
            running, waiting = running + waiting[:free], waiting[free:]
        joined = torch.cat(logits) if len(logits) > 1 else logits[0]
        tokens = pick(joined, [streams[i] for i in running], sampling.temperature, sampling.top_p)
        steps += 1
        for index, token in zip(running, tokens, strict=True):
            if not outputs[index] or outputs[index][-1] not in stop_ids:
                outputs[index].append(token)
        if lockstep:
            over = [steps == sampling.max_new_tokens] * rows
        else:
            over = [outputs[i][-1] in stop_ids or len(outputs[i]) == sampling.max_new_tokens for i in running]
        yield outputs, [index for index, is_over in zip(running, over, strict=True) if is_over]
        if any(over):
            kept = _fill_gaps(over)
            decoder.keep(kept)
            running = [running[row] for row in kept]


def _fill_gaps(over: Sequence[bool]) -> list[int]:
    """The rows that go on, with the last ones moved into the gaps, so that few are copied."""
    count = over.count(False)
    last = (row for row in range(count, len(over)) if not over[row])
    return [next(last) if over[row] else row for row in range(count)]


def _decoder(
    model: Any, requests: Sequence[TokenRequest], new_tokens: int
) -> tuple[StaticDecoder | DynamicDecoder, int]:
    """The fastest decoder that the model can take, and how many rows it holds."""
    length = max(len(request.prompt) for request in requests) + new_tokens
    most_rows, most_tokens = _BATCH_LIMITS.get(model.device.type, _BATCH_LIMITS["cpu"])
    rows = max(1, min(len(requests), most_rows, most_tokens // length))
    inner = getattr(model, "get_base_model", lambda: model)()
    if not (static_decoder.supports(inner) and _passes_trial(model, inner)):
        return DynamicDecoder(model), rows
    room = static_decoder.free_bytes() // 2
    row_bytes = length * static_decoder.token_bytes(inner)
    rows = max(1, min(rows, room // row_bytes))
    copy_bytes = inner.num_parameters() * llama.compute_dtype(inner).itemsize
    # One row waits for memory alone, so a fused copy would only delay its first token.
    fuse = rows * row_bytes + copy_bytes < room and rows > 1
    return StaticDecoder(inner, rows, length, fuse=fuse), rows


def _passes_trial(model: Any, inner: Any) -> bool:
    """Whether the static decoder gives the model's own probabilities. Each model is tried once."""
    if inner not in _TRIED:
        prompts: list[Ids] = [(1, 2, 3, 4)]
        own = DynamicDecoder(model).prefill(prompts).float().log_softmax(-1)
        ours = StaticDecoder(inner, 1, 4, fuse=False).prefill(prompts).float().log_softmax(-1)
        tolerance = 1e-3 if llama.compute_dtype(inner) == torch.float32 else 0.25
        _TRIED[inner] = (own.exp() * (own - ours).abs()).sum().item() <= tolerance
    return _TRIED[inner]
