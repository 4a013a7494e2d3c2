"""Puts the fast forward pass (packed, with shared prefixes) behind TRL's call for log-probabilities.

TRL 1.20's trainers call `model(input_ids, attention_mask, labels, fused_lm_head=True)`, which
`trl.trainer.utils.add_fused_lm_head` patches in. Serving that call speeds up every stage, with TRL's losses.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from peft import PeftModel
from torch import Tensor
from torch.distributed.fsdp import FSDPModule
from torch.nn.utils.rnn import pad_sequence
from trl.trainer.utils import add_fused_lm_head

from lab.models.forward import packing
from lab.models.forward.head import score_tokens
from lab.models.forward.tree import Read
from lab.models.likelihood import answer_log_probs
from lab.models.render import Tokens
from lab.models.threads import share_cores
from lab.train.job import Job

IGNORE_INDEX = -100
_PROBE_TEXTS = (
    "The tide came in and the boats ",
    "rose with it, one after another.",
    "were gone by noon, all but one.",
)


class TokenOutputs(NamedTuple):
    """TRL's `FusedCausalLMOutput`, plus values. Each is [batch, position], and 0 where there is no label."""

    log_probs: Tensor
    entropy: Tensor | None
    mean_logits: Tensor | None
    is_top1: Tensor | None
    log_sum_sq_probs: Tensor | None = None
    values: Tensor | None = None
    label_mask: Tensor | None = None
    aux_loss: Tensor | None = None

    def select(self, pick: Callable[[Tensor], Tensor]) -> "TokenOutputs":
        """With `pick` applied to each per-token tensor."""
        per_token = {name: part for name, part in self._asdict().items() if name != "aux_loss"}
        return self._replace(**{name: pick(part) for name, part in per_token.items() if part is not None})


def unwrap_peft(model: Any) -> Any:
    """The transformers model inside a `PeftModel`."""
    return model.get_base_model() if isinstance(model, PeftModel) else model


class FastForward:
    """Replaces a causal model's `forward`, after TRL has patched in its fused LM head."""

    def __init__(self, model: Any, temperature: float = 1.0) -> None:
        self.fast = False
        self._model = unwrap_peft(model)
        self._temperature = temperature
        self._original = self._model.forward
        add_fused_lm_head(self._model, outputs=("log_probs", "entropy"))
        self._plain_at = {1.0: self._model.forward, temperature: self._original}
        self._model.forward = self

    def __call__(self, *args: Any, with_values: bool = False, untempered_rows: int = 0, **inputs: Any) -> Any:
        """The last `untempered_rows` rows are scored at temperature 1."""
        if not inputs.get("fused_lm_head"):
            return self._original(*args, **inputs)
        if not untempered_rows or self._temperature == 1:
            return self._score(inputs, self._temperature, with_values)
        parts = (
            self._score({k: v[rows] if torch.is_tensor(v) else v for k, v in inputs.items()}, at, with_values)
            for rows, at in ((slice(-untempered_rows), self._temperature), (slice(-untempered_rows, None), 1))
        )
        return TokenOutputs._make(
            None if first is None or not first.ndim else torch.cat([first, second])
            for first, second in zip(*parts, strict=True)
        )

    def _score(self, inputs: dict[str, Any], temperature: float, with_values: bool) -> TokenOutputs:
        labelled = inputs["labels"][:, 1:] != IGNORE_INDEX
        needs_reads = self.fast or with_values
        reads = _reads(inputs["input_ids"], inputs["attention_mask"], labelled) if needs_reads else []
        if self.fast and reads:
            outputs, states = self._packed(reads, labelled, temperature)
        else:
            outputs, states = self._plain(inputs, labelled, temperature)
        if not with_values:
            return outputs
        values = self._model.critic(states, reads)
        return outputs._replace(values=_scatter(values, labelled))

    def _packed(self, reads: list[Read], labelled: Tensor, temperature: float) -> tuple[TokenOutputs, Tensor]:
        inputs = [Read(read.ids[: read.positions[-1] + 1], read.positions) for read in reads]
        states = packing.packed_states(self._model.base_model, inputs)
        next_ids = [read.ids[position + 1] for read in reads for position in read.positions]
        targets = torch.tensor(next_ids, device=states.device)
        scores = score_tokens(self._model.get_output_embeddings(), states, targets, temperature)
        padded = TokenOutputs(*scores).select(lambda part: _scatter(part, labelled))
        return padded._replace(label_mask=labelled), states

    def _plain(
        self, inputs: dict[str, Any], labelled: Tensor, temperature: float
    ) -> tuple[TokenOutputs, Tensor]:
        share_cores()
        mask = inputs["attention_mask"]
        if not mask[:, 0].all():
            # TRL 1.20's GRPOTrainer left-pads with no position_ids, which shifts learned positions.
            inputs = {**inputs, "position_ids": (mask.cumsum(1) - 1).clamp(min=0)}
        captured: list[Any] = []
        with self._model.base_model.register_forward_hook(lambda _, __, output: captured.append(output)):
            output = self._plain_at[temperature](**inputs)
        head = self._model.get_output_embeddings()
        if isinstance(head, FSDPModule) and not torch.is_grad_enabled():
            # accelerate shards the head with the final norm, and TRL never calls the head. Until it is
            # called, torch 2.11's `_register_group_forward_hooks` does not gather that norm again.
            cast(torch.nn.Module, head)(captured[0].last_hidden_state[:1, :1])
        outputs = TokenOutputs._make(getattr(output, name, None) for name in TokenOutputs._fields)
        states = captured[0].last_hidden_state[:, :-1][labelled]
        return outputs._replace(label_mask=labelled, values=None), states


def install(trainer: Any, job: Job[Any], temperature: float = 1.0, obstacle: str | None = None) -> bool:
    """Give the policy and the reference model the fast pass, if they support it, and say whether they do."""
    models = [model for model in (trainer.model, getattr(trainer, "ref_model", None)) if model is not None]
    forwards = [FastForward(trainer.accelerator.unwrap_model(model), temperature) for model in models]

    def probe(rows: list[Tokens], fast: bool) -> Tensor:
        """The plain side reads the model's logits: on a GPU, TRL's fused head needs a C compiler."""
        if fast:
            forwards[0].fast = True
            return forward_answers(trainer.model, rows, job.ranks.device).log_probs
        plain = [answer_log_probs(trainer.model, row, temperature) for row in rows]
        return pad_sequence(plain, batch_first=True)

    fast = supports_fast_pass(trainer, job, probe, obstacle)
    for forward in forwards:
        forward.fast = fast
    return fast


def supports_fast_pass(
    trainer: Any, job: Job[Any], probe: Callable[[list[Tokens], bool], Tensor], obstacle: str | None = None
) -> bool:
    """Compare the fast and plain passes on one short group, and note why if the fast one is unusable."""
    if not job.config.fast:
        return False
    if job.ranks.sharded:
        obstacle = f"strategy={job.config.strategy} needs one forward pass per batch"
    if trainer.args.neftune_noise_alpha:
        obstacle = "NEFTune scales its noise by the length of a padded row"
    obstacle = obstacle or packing.obstacle(trainer.model.config, job.max_length(trainer.model))
    if not obstacle:
        start, *ends = (tuple(job.tokenizer.encode(t, add_special_tokens=False))[:8] for t in _PROBE_TEXTS)
        rows = [*(Tokens(start, end) for end in ends), Tokens(ends[0], start)]
        trainer.model.eval()
        with torch.no_grad(), trainer.accelerator.autocast():
            plain = probe(rows, False)
            try:
                gap = (probe(rows, True) - plain).abs().mean().item()
            except (RuntimeError, ValueError, TypeError, IndexError, AttributeError) as error:
                obstacle = f"it raised {type(error).__name__} on a packed row"
            else:
                tolerance = 0.1 if trainer.args.bf16 or trainer.args.fp16 else 1e-3
                obstacle = None if gap <= tolerance else f"its results differ by {gap:.2g}"
    if obstacle:
        job.note(f"The fast forward pass is off for this model: {obstacle}.")
    return not obstacle


def forward_answers(model: Any, rows: Sequence[Tokens], device: torch.device, **options: int) -> TokenOutputs:
    """The outputs for the answer tokens alone: column t is about each answer's token t."""
    ids, mask = packing.padded([row.ids for row in rows], device)
    starts = torch.tensor([len(row.prompt) for row in rows], device=device)[:, None]
    columns = torch.arange(ids.shape[1], device=device)
    labels = ids.masked_fill((columns < starts) | (mask == 0), IGNORE_INDEX)
    inputs = {"input_ids": ids, "attention_mask": mask, "labels": labels}
    outputs = model(**inputs, fused_lm_head=True, use_cache=False, **options)
    wanted = starts - 1 + columns[: max(len(row.answer) for row in rows)]
    inside = wanted < mask.sum(1, keepdim=True) - 1
    index = wanted.clamp(max=ids.shape[1] - 2)
    return outputs.select(lambda part: part.gather(1, index) * inside)


def _scatter(values: Tensor, mask: Tensor) -> Tensor:
    return values.new_zeros(mask.shape).masked_scatter(mask, values)


def _reads(ids: Tensor, mask: Tensor, labelled: Tensor) -> list[Read]:
    """The rows that have labels, without their padding."""
    reads = []
    for row, kept, wanted in zip(ids.tolist(), mask.tolist(), labelled.tolist(), strict=True):
        if any(wanted):
            start = kept.index(1)
            positions = tuple(index - start for index, is_wanted in enumerate(wanted) if is_wanted)
            reads.append(Read(tuple(row[start : start + sum(kept)]), positions))
    return reads
