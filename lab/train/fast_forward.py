"""Puts the fast forward pass behind the call that TRL's trainers make for log-probabilities.

TRL calls `model(input_ids, attention_mask, labels, fused_lm_head=True)` and computes its losses from
the result. Answering that call makes every stage fast while the losses stay TRL's.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lab.models import packing
from lab.models.head import score_tokens
from lab.models.packing import Read
from lab.models.render import Tokens
from lab.train.job import Job

IGNORED = -100
_TRIAL = (
    "The tide came in and the boats ",
    "rose with it, one after another.",
    "were gone by noon, all but one.",
)


class TokenOutputs(NamedTuple):
    """For each row and position, about the token that comes next. Zero where there is no label."""

    log_probs: Tensor
    entropy: Tensor | None
    mean_logits: Tensor | None
    is_top1: Tensor | None
    log_sum_sq_probs: Tensor | None = None
    values: Tensor | None = None
    label_mask: Tensor | None = None
    aux_loss: Tensor | None = None

    def select(self, pick: Callable[[Tensor], Tensor]) -> "TokenOutputs":
        """With `pick` applied to each part that has a row and a position."""
        parts = {
            name: pick(part)
            for name, part in self._asdict().items()
            if name != "aux_loss" and part is not None
        }
        return TokenOutputs(**{**self._asdict(), **parts})


def inner(model: Any) -> Any:
    """The transformers model under an adapter."""
    return (
        model.get_base_model()
        if hasattr(model, "peft_config") and hasattr(model, "get_base_model")
        else model
    )


class FastForward:
    """Takes the place of a causal model's `forward`, after TRL has put its own there."""

    def __init__(self, model: Any, temperature: float = 1.0) -> None:
        self.fast = False
        self._model = inner(model)
        self._temperature = temperature
        self._stock = self._model.forward
        self._model.forward = self

    def __call__(self, *args: Any, with_values: bool = False, **inputs: Any) -> Any:
        if not inputs.get("fused_lm_head"):
            return self._stock(*args, **inputs)
        labelled = inputs["labels"][:, 1:] != IGNORED
        reads = (
            _reads(inputs["input_ids"], inputs["attention_mask"], labelled)
            if self.fast or with_values
            else []
        )
        if self.fast and reads:
            reading, states = self._packed(reads, labelled)
        else:
            reading, states = self._plain(inputs, labelled)
        if not with_values:
            return reading
        values = self._model.critic(states, reads)
        return reading._replace(values=values.new_zeros(labelled.shape).masked_scatter(labelled, values))

    def _packed(self, reads: list[Read], labelled: Tensor) -> tuple[TokenOutputs, Tensor]:
        inputs = [Read(read.ids[: read.positions[-1] + 1], read.positions) for read in reads]
        states = packing.packed_states(self._model.base_model, inputs)
        targets = torch.tensor(
            [read.ids[p + 1] for read in reads for p in read.positions], device=states.device
        )
        scores = score_tokens(self._model.get_output_embeddings(), states, targets, self._temperature)
        spread = TokenOutputs(*scores).select(
            lambda part: part.new_zeros(labelled.shape).masked_scatter(labelled, part)
        )
        return spread._replace(label_mask=labelled), states

    def _plain(self, inputs: dict[str, Any], labelled: Tensor) -> tuple[TokenOutputs, Tensor]:
        mask = inputs["attention_mask"]
        if not mask[:, 0].all():
            # TRL pads prompts at the left and passes no positions, which is wrong for GPT-2.
            inputs = {**inputs, "position_ids": (mask.cumsum(1) - 1).clamp(min=0)}
        seen: list[Any] = []
        with self._model.base_model.register_forward_hook(lambda _, __, output: seen.append(output)):
            output = self._stock(**inputs)
        reading = TokenOutputs._make(getattr(output, name, None) for name in TokenOutputs._fields)
        states = seen[0].last_hidden_state[:, :-1][labelled]
        return reading._replace(label_mask=labelled, values=None), states


def speed_up(trainer: Any, job: Job[Any], temperature: float = 1.0, obstacle: str | None = None) -> None:
    """Give the trainer's model and reference the fast pass, if they can take it."""
    model = trainer.model
    frozen = getattr(trainer, "ref_model", None)
    adapters = [
        FastForward(trainer.accelerator.unwrap_model(m), temperature)
        for m in (model, frozen)
        if m is not None
    ]

    def trial(rows: list[Tokens], fast: bool) -> Tensor:
        adapters[0].fast = fast
        return read_answers(model, rows, job.ranks.device).log_probs

    fast = takes_fast_pass(trainer, job, trial, obstacle)
    for adapter in adapters:
        adapter.fast = fast


def takes_fast_pass(
    trainer: Any, job: Job[Any], trial: Callable[[list[Tokens], bool], Tensor], obstacle: str | None = None
) -> bool:
    """Try both paths on one short group, and say why if the fast one cannot be used."""
    if not job.config.fast:
        return False
    if job.ranks.sharded:
        obstacle = f"strategy={job.config.strategy} needs one call of the model a batch"
    obstacle = obstacle or packing.obstacle(trainer.model.config, job.max_length(trainer.model))
    if not obstacle:
        start, *endings = (tuple(job.tokenizer.encode(text, add_special_tokens=False))[:8] for text in _TRIAL)
        rows = [*(Tokens(start, ending) for ending in endings), Tokens(endings[0], start)]
        trainer.model.eval()
        with torch.no_grad(), trainer.accelerator.autocast():
            plain = trial(rows, False)
            try:
                gap = (trial(rows, True) - plain).abs().mean().item()
            except (RuntimeError, ValueError, TypeError, IndexError, AttributeError) as error:
                obstacle = f"it raised {type(error).__name__} on a packed row"
            else:
                narrow = trainer.args.bf16 or trainer.args.fp16
                obstacle = None if gap <= (0.1 if narrow else 1e-3) else f"its results differ by {gap:.2g}"
    if obstacle:
        job.note(f"The fast forward pass is off for this model: {obstacle}.")
    return not obstacle


def read_answers(model: Any, rows: Sequence[Tokens], device: torch.device, **options: bool) -> TokenOutputs:
    """A reading of the answers alone: column t is about each answer's token t."""
    ids, mask = packing.padded([row.ids for row in rows], device)
    starts = torch.tensor([len(row.prompt) for row in rows], device=device)[:, None]
    columns = torch.arange(ids.shape[1], device=device)
    labels = ids.masked_fill((columns < starts) | (mask == 0), IGNORED)
    reading = model(
        input_ids=ids, attention_mask=mask, labels=labels, fused_lm_head=True, use_cache=False, **options
    )
    wanted = starts - 1 + columns[: max(len(row.answer) for row in rows)]
    inside = wanted < mask.sum(1, keepdim=True) - 1
    index = wanted.clamp(max=ids.shape[1] - 2)
    return reading.select(lambda part: part.gather(1, index) * inside)


def _reads(ids: Tensor, mask: Tensor, labelled: Tensor) -> list[Read]:
    """The rows that have labels, without their padding."""
    reads = []
    for row, kept, wanted in zip(ids.tolist(), mask.tolist(), labelled.tolist(), strict=True):
        if any(wanted):
            start = kept.index(1)
            positions = tuple(place - start for place, is_wanted in enumerate(wanted) if is_wanted)
            reads.append(Read(tuple(row[start : start + sum(kept)]), positions))
    return reads
