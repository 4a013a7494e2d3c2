"""Sampling tokens. A prompt is prefilled once for all of its samples, and finished rows leave the batch.

The model's own generation config is ignored, so rollouts come from exactly the distribution that is
scored. Each row draws from a random stream of its own, so its batch affects an answer only by rounding.
"""

import random
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from lab.config.sampling import Sampling
from lab.errors import LabError
from lab.inference.engine import TokenRequest
from lab.models.decoding import paged, static
from lab.models.decoding.dynamic import DynamicDecoder
from lab.models.decoding.forecast import TokenForecast
from lab.models.decoding.picking import pick
from lab.models.decoding.static import StaticDecoder
from lab.models.forward import flash
from lab.models.forward.backbone import head_size, key_heads
from lab.models.forward.fused import Fused, bytes_needed
from lab.models.forward.linear import Projection, compute_dtype
from lab.models.forward.tree import common_prefix
from lab.models.loading import free_bytes
from lab.models.render import Ids
from lab.models.threads import share_cores
from lab.types import Progress, no_progress

# The most rows in a batch, and the most tokens in its KV cache.
_BATCH_LIMITS = {"cuda": (256, 131_072), "cpu": (128, 65_536)}
_FEWEST_CPU_ROWS = 16
"""Down to this, a CPU gains more from a copy of the weights than from the rows that it displaces."""
_BYTES_PER_LOGIT = 16
_FEWEST_TOKENS_SAVED = 1024
_TRIED: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


class _Batch(NamedTuple):
    rows: int
    decoder: Callable[[], StaticDecoder | DynamicDecoder]
    """It allocates the KV cache."""


def sample(
    model: Any,
    requests: Sequence[TokenRequest],
    sampling: Sampling,
    stop_ids: Collection[int],
    progress: Progress = no_progress,
) -> Iterator[dict[int, list[int]]]:
    """Each request's tokens by its index, as soon as its answer is finished. Progress is in tokens.

    If memory runs out, the unfinished answers start again in a batch of half the size.
    """
    waiting = sorted(range(len(requests)), key=lambda i: (-len(requests[i].prompt), requests[i].prompt))
    forecast = TokenForecast(len(requests), sampling.max_new_tokens)
    progress("Generating tokens", *forecast.counts([]))
    most_rows = len(requests)
    while waiting:
        longest = len(requests[waiting[0]].prompt)
        # Far shorter prompts would leave most of their rows in this KV cache unused.
        group = [i for i in waiting if len(requests[i].prompt) + sampling.max_new_tokens >= longest / 2]
        own, done = [requests[i] for i in group], set[int]()
        batch = _batch(model, own, sampling, most_rows)
        try:
            for outputs, finished, running in _steps(batch, own, sampling, stop_ids):
                if finished:
                    done.update(group[index] for index in finished)
                    yield {group[index]: outputs[index] for index in finished}
                for index in finished:
                    forecast.finish(len(outputs[index]))
                progress("Generating tokens", *forecast.counts([len(outputs[index]) for index in running]))
        except torch.OutOfMemoryError:
            if batch.rows == 1:
                raise LabError(
                    f"The GPU has too little free memory for a prompt of {longest:,} tokens and its answer. "
                    "Close what else is using it, ask for fewer tokens, or choose a smaller model."
                ) from None
            most_rows = batch.rows // 2
        waiting = [i for i in waiting if i not in done]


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
    if lockstep:
        batch = _Batch(len(requests), partial(DynamicDecoder, model, share_prefix=False))
    else:
        batch = _batch(model, requests, sampling, len(requests))
    for outputs, *_ in _steps(batch, requests, sampling, stop_ids, lockstep):
        yield outputs


@torch.no_grad()
def _steps(
    batch: _Batch,
    requests: Sequence[TokenRequest],
    sampling: Sampling,
    stop_ids: Collection[int],
    lockstep: bool = False,
) -> Iterator[tuple[list[list[int]], list[int], list[int]]]:
    """After each step, each request's tokens so far, and the indices of those finished and those going on."""
    decoder, rows = batch.decoder(), batch.rows
    # Waiting prompts join a few at a time, since a prefill reads all the weights once more.
    refill = max(1, rows // 8) if isinstance(decoder, StaticDecoder) else rows
    streams = [random.Random(request.seed) for request in requests]
    outputs: list[list[int]] = [[] for _ in requests]
    waiting, running, steps = list(range(len(requests))), list[int](), 0

    def is_over(index: int) -> bool:
        ids, enough = outputs[index], requests[index].enough
        return ids[-1] in stop_ids or len(ids) == sampling.max_new_tokens or bool(enough and enough(ids))

    while waiting or running:
        share_cores()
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
        over = [steps == sampling.max_new_tokens] * rows if lockstep else list(map(is_over, running))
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


def _batch(model: Any, requests: Sequence[TokenRequest], sampling: Sampling, most_rows: int) -> _Batch:
    """The fastest decoder that the model can take, with as many rows as half of the free memory holds."""
    inner, dtype = getattr(model, "get_base_model", lambda: model)(), compute_dtype(model)
    own = static.supports(inner) and _passes_trial(model, inner)
    if sampling.int8 and not (own and model.device.type == "cpu"):
        raise LabError(
            "int8 is for Llama, Mistral, Qwen and GPT-2 models on a CPU. Leave it out for this one."
        )
    prefix = _shared_prefix(requests) if own else ()
    length = max(len(request.prompt) for request in requests) - len(prefix) + sampling.max_new_tokens
    room, bytes_per_row = free_bytes(model.device) // 2, _row_bytes(model, length)
    device_rows, most_tokens = _BATCH_LIMITS.get(model.device.type, _BATCH_LIMITS["cpu"])
    rows = max(1, min(len(requests), most_rows, device_rows, most_tokens // length, room // bytes_per_row))
    if not own:
        return _Batch(rows, partial(DynamicDecoder, model))
    beside_copy = (room - bytes_needed(inner, dtype)) // bytes_per_row
    worth = beside_copy >= (min(rows, _FEWEST_CPU_ROWS) if model.device.type == "cpu" else rows)
    rows, fuse = min(rows, beside_copy) if worth else rows, worth or sampling.int8
    projecting = partial(Fused, int8=sampling.int8) if fuse else Projection
    return _Batch(rows, partial(StaticDecoder, inner, rows, length, projecting, prefix))


def _shared_prefix(requests: Sequence[TokenRequest]) -> Ids:
    """What all the prompts begin with, such as a system prompt, if that is worth keeping apart."""
    prefix = common_prefix(request.prompt[:-1] for request in requests)
    return prefix if len(prefix) * (len(requests) - 1) >= _FEWEST_TOKENS_SAVED else ()


def _row_bytes(model: Any, length: int) -> int:
    """The most that one row takes: its KV cache, and the few copies of its logits that a draw makes."""
    text, dtype = model.config.get_text_config(), compute_dtype(model)
    if not hasattr(text, "num_attention_heads"):
        return _BYTES_PER_LOGIT * text.vocab_size
    key_dtype = dtype if flash.supports(model.device, dtype, head_size(text)) else paged.KEY_DTYPE
    per_token = text.num_hidden_layers * key_heads(text) * head_size(text)
    return length * per_token * (key_dtype.itemsize + dtype.itemsize) + _BYTES_PER_LOGIT * text.vocab_size


@torch.no_grad()
def _passes_trial(model: Any, inner: Any) -> bool:
    """Whether the static decoder gives the model's own probabilities. Each model is tried once."""
    if inner not in _TRIED:
        # The first ids are control tokens, on which bf16 alone can be far off.
        middle = inner.config.vocab_size // 2
        prompts: list[Ids] = [tuple(range(middle, middle + 4))]
        own = DynamicDecoder(model).prefill(prompts).float().log_softmax(-1)
        ours = StaticDecoder(inner, 1, 4, Projection).prefill(prompts).float().log_softmax(-1)
        tolerance = 1e-3 if compute_dtype(inner) == torch.float32 else 0.5
        _TRIED[inner] = (own.exp() * (own - ours).abs()).sum().item() <= tolerance
    return _TRIED[inner]
