"""How well a model predicts plain text."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from lab.models import loading
from lab.types import Fluency


@torch.no_grad()
def fluency(model: Any, tokenizer: Any, texts: Sequence[str]) -> Fluency:
    """Each text is read alone, with no chat template. One too long for the model is read in pieces."""
    # With a start token in front, the first token is predicted too, so every byte is paid for.
    start = next(id_ for id_ in (tokenizer.bos_token_id, tokenizer.eos_token_id, 0) if id_ is not None)
    room = loading.context_length(model.config) - 1
    nats, tokens = torch.zeros((), dtype=torch.float64), 0
    for text in texts:
        ids = tokenizer.encode(text, add_special_tokens=False, verbose=False)
        for offset in range(0, len(ids), room):
            piece = torch.tensor([start, *ids[offset : offset + room]], device=model.device)
            logits = model(input_ids=piece[None]).logits[0, :-1].float()
            nats += torch.nn.functional.cross_entropy(logits, piece[1:], reduction="sum").item()
        tokens += len(ids)
    size = sum(len(text.encode()) for text in texts)
    return Fluency((nats / tokens).exp().item(), nats.item() / math.log(2) / size)
