"""DPO (Rafailov et al. 2023, arXiv:2305.18290), on TRL's DPOTrainer and with any of its losses."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import trl
from torch import Tensor

from lab.config.stages import DPOConfig
from lab.models.forward.prefix import KeptPrefix
from lab.models.render import Tokens
from lab.progress import report
from lab.train import anchor, fast_forward, recipes, reference, stand_ins, steering, tokenize
from lab.train.fast_forward import TokenOutputs
from lab.train.floors import Floors
from lab.train.job import Job
from lab.train.pairs import PairsTrainer
from lab.train.reference import ReferenceCache
from lab.train.tokenize import TokenGroup

# These sort or pool over the batch, so they are not a mean over pairs.
_BATCH_LOSSES = {"aot", "aot_unpaired", "sft"}


class _Outputs(NamedTuple):
    answers: Sequence[Tokens]
    policy: TokenOutputs
    ref_log_probs: Tensor


class DPOTrainer(PairsTrainer, trl.DPOTrainer):
    cache: ReferenceCache | None = None
    floors: Floors | None = None

    def run_model(self, model: Any, answers: Sequence[Tokens]) -> _Outputs:
        # The policy goes first: FSDP notes which weights train at its first call, and the reference has none.
        router = {"output_router_logits": True} if self.aux_loss_enabled else {}
        policy = fast_forward.forward_answers(model, answers, self.args.device, **router)
        ref = self.cache.get(answers, self._reference) if self.cache else self._reference(answers)
        return _Outputs(answers, policy, ref.to(self.args.device))

    def take_gradients(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any) -> Tensor:
        if self.cache:  # For the whole batch, since switching the adapter off takes as long as many tokens.
            answers = [answer for index in inputs["groups"] for answer in self.groups[index].answers]
            self.cache.get(answers, self._reference)
        return super().take_gradients(model, inputs, num_items_in_batch)

    def steer(self, sites: dict[int, str], groups: Sequence[TokenGroup], scale: float) -> None:
        tell = partial(report, "Finding what the winners share, in answers")
        anchors = self.anchor.rows if self.anchor else anchor.general_answers(self)
        with reference.frozen_model(self) as model:
            steering.warm_start(
                fast_forward.unwrap_peft(model), sites, groups, anchors, scale, tell, packs=self.packs
            )
        self.job.summarise(rows_steered=sum(len(group.pairs) for group in groups))
        self.job.note("It starts from steering vectors, so its curves may be flat. Judge it by a verdict.")

    def pair_loss(self, outputs: _Outputs, order: Tensor) -> stand_ins.LossAndMetrics:
        answers, policy, ref_log_probs = outputs
        loss, metrics = stand_ins.dpo_loss(
            self, policy.select(lambda part: part[order]), ref_log_probs[order]
        )
        if self.floors:
            below = self.floors.losses(answers, policy.log_probs, ref_log_probs)[order.chunk(2)[0]].mean()
            below = below + self.floors.echo_loss(answers, policy.log_probs, ref_log_probs)
            # It adds only its gradient, so that the run's loss is still DPO's.
            return loss + (below - below.detach()), metrics | {"floor_loss": below.item()}
        return loss, metrics

    def save_more(self, checkpoint: Path) -> None:
        if self.cache:
            self.cache.save()

    @cached_property
    def _reference_prefix(self) -> KeptPrefix:
        """A reference that has a cache never changes."""
        return KeptPrefix(self.opening if self.cache else (), trains=False)

    def _reference(self, answers: Sequence[Tokens]) -> Tensor:
        with (
            reference.frozen_model(self) as model,
            self._reference_prefix.serving(
                fast_forward.unwrap_peft(self.accelerator.unwrap_model(model)).base_model
            ),
            self.accelerator.autocast(),
        ):
            return fast_forward.forward_answers(model, answers, self.args.device).log_probs


def build(job: Job[DPOConfig]) -> DPOTrainer:
    model = job.load_language_model()
    groups, validation = tokenize.token_groups(job, job.renderer(model), job.max_length(model))
    recipe = recipes.choose(job, model, groups)
    train = recipe.rows(groups)
    steps = job.steps_for(len(train), recipe.target_steps)
    args = job.arguments(trl.DPOConfig, steps, validate=bool(validation), **recipe.arguments)
    cache = None
    # A sharded reference must be called by all ranks in lockstep, and sync_ref_model keeps changing it.
    if job.config.fast and not job.ranks.sharded and not args.sync_ref_model:
        key = reference.fingerprint(model, job.ranks.device.type, args.mixed_precision)
        cache = ReferenceCache(job.folder.root / "cache" / "reference" / key)
    trainer = DPOTrainer(job, train, validation, model=model, args=args, peft_config=recipe.lora)
    trainer.cache = cache
    trainer.splits_batches = not (_BATCH_LOSSES & set(args.loss_type) or trainer.aux_loss_enabled)
    obstacle = "use_weighting needs more of the logits" if args.use_weighting else None
    trainer.packs = fast_forward.install(trainer, job, obstacle=obstacle)
    trainer.attach_engine_and_anchor()
    recipe.start(trainer, groups)
    return trainer
