"""The log-probability that a model gives to whole answers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lab.models import loading
from lab.models.forward import packing
from lab.models.forward.architectures import architecture_of
from lab.models.forward.head import score_tokens
from lab.models.forward.tree import Read
from lab.models.render import Tokens
from lab.progress import counting


@torch.no_grad()
def log_probs(model: Any, rows: Sequence[Tokens]) -> list[float]:
    """Summed over each answer's tokens. Rows that share a prompt should come in one call."""
    if not any(row.answer for row in rows):
        return [0.0] * len(rows)
    if not architecture_of(model.base_model) or packing.obstacle(
        model.config, loading.context_length(model.config)
    ):
        return [answer_log_probs(model, row).sum().item() for row in counting("Reading the texts", rows)]
    reads = [Read(row.ids, tuple(range(len(row.prompt) - 1, len(row.ids) - 1))) for row in rows]
    states = packing.packed_states(model.base_model, reads)
    targets = torch.tensor([token for row in rows for token in row.answer], device=states.device)
    per_token = score_tokens(model.get_output_embeddings(), states, targets, 1.0).log_probs
    return [part.sum().item() for part in per_token.split([len(row.answer) for row in rows])]


def answer_log_probs(model: Any, row: Tokens, temperature: float = 1.0) -> Tensor:
    """For each token of the answer, by the model's own forward pass."""
    ids = torch.tensor(row.ids, device=model.device)
    logits = model(input_ids=ids[None], use_cache=False).logits[0, len(row.prompt) - 1 : -1].float()
    return -torch.nn.functional.cross_entropy(logits / temperature, ids[len(row.prompt) :], reduction="none")
