"""Sampling tokens. A prompt is prefilled once for all of its samples, and finished rows leave the batch.

The model's own generation config is ignored, so rollouts come from exactly the distribution that is
scored. Each row draws from a random stream of its own, so a response does not depend on its batch.
"""

import random
from collections.abc import Collection, Iterator, Sequence
from itertools import compress
from typing import Any
from weakref import WeakKeyDictionary

import torch

from lab.config.sampling import Sampling
from lab.errors import LabError
from lab.inference.engine import GENERATING_TOKENS, TokenRequest
from lab.models.decoding import static
from lab.models.decoding.dynamic import DynamicDecoder
from lab.models.decoding.forecast import TokenForecast
from lab.models.decoding.picking import pick
from lab.models.decoding.static import StaticDecoder
from lab.models.forward.linear import compute_dtype
from lab.models.render import Ids
from lab.types import Progress, no_progress

# The most rows in a batch, and the most tokens in its KV cache.
_BATCH_LIMITS = {"cuda": (256, 131_072), "cpu": (128, 65_536)}
_TRIED: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


def sample(
    model: Any,
    requests: Sequence[TokenRequest],
    sampling: Sampling,
    stop_ids: Collection[int],
    progress: Progress = no_progress,
) -> Iterator[dict[int, list[int]]]:
    """Each request's tokens by its index, as soon as its answer is finished. Progress is in tokens."""
    waiting = sorted(range(len(requests)), key=lambda i: (-len(requests[i].prompt), requests[i].prompt))
    forecast = TokenForecast(len(requests), sampling.max_new_tokens)
    progress(GENERATING_TOKENS, *forecast.counts([]))
    while waiting:
        longest = len(requests[waiting[0]].prompt)
        # Far shorter prompts would leave most of their rows in this KV cache unused.
        group = [i for i in waiting if len(requests[i].prompt) + sampling.max_new_tokens >= longest / 2]
        del waiting[: len(group)]
        for outputs, finished, running in _steps(model, [requests[i] for i in group], sampling, stop_ids):
            if finished:
                yield {group[index]: outputs[index] for index in finished}
            for index in finished:
                forecast.finish(len(outputs[index]))
            progress(GENERATING_TOKENS, *forecast.counts([len(outputs[index]) for index in running]))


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
    for outputs, *_ in _steps(model, requests, sampling, stop_ids, lockstep):
        yield outputs


@torch.no_grad()
def _steps(
    model: Any,
    requests: Sequence[TokenRequest],
    sampling: Sampling,
    stop_ids: Collection[int],
    lockstep: bool = False,
) -> Iterator[tuple[list[list[int]], list[int], list[int]]]:
    """After each step, each request's tokens so far, and the indices of those finished and those going on."""
    if lockstep:
        decoder: StaticDecoder | DynamicDecoder = DynamicDecoder(model, share_prefix=False)
        rows = len(requests)
    else:
        decoder, rows = _decoder(model, requests, sampling.max_new_tokens, sampling.int8)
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
        finished, kept = list(compress(running, over)), _fill_gaps(over)
        running = [running[row] for row in kept]
        yield outputs, finished, running
        if finished:
            decoder.keep(kept)


def _fill_gaps(over: Sequence[bool]) -> list[int]:
    """The rows that go on, with the last ones moved into the gaps, so that few are copied."""
    count = over.count(False)
    last = (row for row in range(count, len(over)) if not over[row])
    return [next(last) if over[row] else row for row in range(count)]


def _decoder(
    model: Any, requests: Sequence[TokenRequest], new_tokens: int, int8: bool = False
) -> tuple[StaticDecoder | DynamicDecoder, int]:
    """The fastest decoder that the model can take, and how many rows it holds."""
    length = max(len(request.prompt) for request in requests) + new_tokens
    most_rows, most_tokens = _BATCH_LIMITS.get(model.device.type, _BATCH_LIMITS["cpu"])
    rows = max(1, min(len(requests), most_rows, most_tokens // length))
    inner = getattr(model, "get_base_model", lambda: model)()
    if not (static.supports(inner) and _passes_trial(model, inner)):
        if int8:
            raise LabError(
                "int8 is for Llama, Mistral, Qwen and GPT-2 models on a CPU. Leave it out for this one."
            )
        return DynamicDecoder(model), rows
    room = static.free_bytes() // 2
    row_bytes = length * static.token_bytes(inner)
    rows = max(1, min(rows, room // row_bytes))
    copy_bytes = inner.num_parameters() * compute_dtype(inner).itemsize
    # One row waits for memory alone, so a fused copy would only delay its first token.
    fuse = rows * row_bytes + copy_bytes < room and rows > 1
    return StaticDecoder(inner, rows, length, "int8" if int8 else "fused" if fuse else "own"), rows


def _passes_trial(model: Any, inner: Any) -> bool:
    """Whether the static decoder gives the model's own probabilities. Each model is tried once."""
    if inner not in _TRIED:
        prompts: list[Ids] = [(1, 2, 3, 4)]
        own = DynamicDecoder(model).prefill(prompts).float().log_softmax(-1)
        ours = StaticDecoder(inner, 1, 4, "own").prefill(prompts).float().log_softmax(-1)
        tolerance = 1e-3 if compute_dtype(inner) == torch.float32 else 0.25
        _TRIED[inner] = (own.exp() * (own - ours).abs()).sum().item() <= tolerance
    return _TRIED[inner]
