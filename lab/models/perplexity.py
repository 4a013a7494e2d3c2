"""Perplexity, and bits per byte (Gao et al. 2020, arXiv:2101.00027), which compares across tokenizers."""

import math
from collections.abc import Sequence
from typing import Any

from lab.models import loading
from lab.models.likelihood import log_probs
from lab.models.render import Tokens
from lab.types import Fluency


def fluency(model: Any, tokenizer: Any, texts: Sequence[str]) -> Fluency:
    """Each text is scored alone, with no chat template. One longer than the context is scored in chunks."""
    # With BOS in front, the first token is predicted too, so the loss covers every byte.
    bos = next(id_ for id_ in (tokenizer.bos_token_id, tokenizer.eos_token_id, 0) if id_ is not None)
    chunk_size = loading.context_length(model.config) - 1
    rows = []
    for text in texts:
        ids = tuple(tokenizer.encode(text, add_special_tokens=False, verbose=False))
        rows += [
            Tokens((bos,), ids[offset : offset + chunk_size]) for offset in range(0, len(ids), chunk_size)
        ]
    nats, tokens = -sum(log_probs(model, rows)), sum(len(row.answer) for row in rows)
    return Fluency(math.exp(nats / tokens), nats / math.log(2) / sum(len(text.encode()) for text in texts))
