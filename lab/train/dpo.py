"""DPO (Rafailov et al. 2023, arXiv:2305.18290), on TRL's DPOTrainer and with any of its losses."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import trl
from torch import Tensor

from lab.config.stages import DPOConfig
from lab.errors import LabError
from lab.models.render import Tokens
from lab.train import anchor, fast_forward, few_votes, reference, stand_ins, steering, tokenize
from lab.train.fast_forward import TokenOutputs
from lab.train.job import Job
from lab.train.pairs import PairsTrainer
from lab.train.reference import ReferenceCache

# These sort or pool over the batch, so they are not a mean over pairs.
_BATCH_LOSSES = {"aot", "aot_unpaired", "sft"}


class DPOTrainer(PairsTrainer, trl.DPOTrainer):
    cache: ReferenceCache | None = None

    def run_model(self, model: Any, answers: Sequence[Tokens]) -> tuple[TokenOutputs, Tensor]:
        # The policy goes first: FSDP notes which weights train at its first call, and the reference has none.
        router = {"output_router_logits": True} if self.aux_loss_enabled else {}
        policy = fast_forward.forward_answers(model, answers, self.args.device, **router)
        ref = self.cache.get(answers, self._reference) if self.cache else self._reference(answers)
        return policy, ref.to(self.args.device)

    def training_step(
        self, model: Any, inputs: dict[str, list[int]], num_items_in_batch: Any = None
    ) -> Tensor:
        if self.job.config.anchor and self._anchors:
            self._pull_to_anchors(model)
        if self.cache:  # For the whole batch, since switching the adapter off takes as long as many tokens.
            answers = [answer for index in inputs["groups"] for answer in self.groups[index].answers]
            self.cache.get(answers, self._reference)
        return super().training_step(model, inputs, num_items_in_batch)

    def steer(self, sites: dict[int, str]) -> None:
        self.job.set_phase("Finding what the winners share")
        anchors = self._anchors
        with reference.frozen_model(self) as model:
            steering.warm_start(fast_forward.unwrap_peft(model), sites, self.groups, anchors)
        if self.job.ranks.is_main:
            folder, pairs = self.job.folder, sum(len(group.pairs) for group in self.groups)
            folder.update(summary={**folder.recorded_state().summary, "rows_steered": pairs})
        self.job.note("It starts from a steering vector, so its curves may be flat. Judge it by a verdict.")

    @cached_property
    def _anchors(self) -> list[Tokens]:
        with reference.frozen_model(self), self.generating() as engine:
            return anchor.rows(engine, self.job.max_length(self.model))

    def _pull_to_anchors(self, model: Any) -> None:
        """The penalty is half the squared log-ratio: k2 in Schulman 2020, "Approximating KL Divergence"."""
        rows = anchor.of_step(self._anchors, self.state.global_step)
        with self.accelerator.no_sync(model):
            with self.accelerator.autocast():
                policy, ref_log_probs = self.run_model(model, rows)
            kl = (policy.log_probs - ref_log_probs).square().sum(1).mean() / 2
            self.accelerator.backward(self.job.config.anchor * kl / self.current_gradient_accumulation_steps)
        self.metric_means.add({"anchor_kl": kl.item()}, 1)

    def pair_loss(self, outputs: tuple[TokenOutputs, Tensor], order: Tensor) -> stand_ins.LossAndMetrics:
        policy, ref_log_probs = outputs
        return stand_ins.dpo_loss(self, policy.select(lambda part: part[order]), ref_log_probs[order])

    def save_more(self, checkpoint: Path) -> None:
        if self.cache:
            self.cache.save()

    def _reference(self, answers: Sequence[Tokens]) -> Tensor:
        with reference.frozen_model(self) as model, self.accelerator.autocast():
            return fast_forward.forward_answers(model, answers, self.args.device).log_probs


def build(job: Job[DPOConfig]) -> DPOTrainer:
    model = job.load_language_model()
    renderer = job.renderer(model)
    train, validation = tokenize.token_groups(job, renderer, job.max_length(model))
    lora = job.lora_config(model)
    job.choose(recipe="few-votes" if lora and few_votes.suits(model, len(train)) else "standard")
    few, can_anchor = job.config.recipe == "few-votes", bool(lora) and not job.ranks.sharded
    anchored = few and renderer.chat and can_anchor
    steered = steering.sites(model, few_votes.upper_mlps(model)) if anchored else {}
    if few:
        lora = few_votes.narrowed(lora, model)
        rate = few_votes.RATE_AFTER_STEERING if steered else few_votes.LEARNING_RATE
        job.choose(learning_rate=job.scaled_rate(rate, 0))
    job.choose(anchor=few_votes.ANCHOR if anchored else 0)
    if job.config.anchor and not can_anchor:
        raise LabError("anchor needs lora=true, and strategy=single or ddp. Set anchor=0.")
    steps = job.steps_for(len(train), few_votes.TARGET_STEPS) if few else job.steps_for(len(train))
    args = job.arguments(
        trl.DPOConfig, steps, validate=bool(validation), **few_votes.ARGUMENTS if few else {}
    )
    cache = None
    # A sharded reference must be called by all ranks in lockstep, and sync_ref_model keeps changing it.
    if job.config.fast and not job.ranks.sharded and not args.sync_ref_model:
        key = reference.fingerprint(model, job.ranks.device.type, args.mixed_precision)
        cache = ReferenceCache(job.folder.root / "cache" / "reference" / key)
    trainer = DPOTrainer(job, train, validation, model=model, args=args, peft_config=lora)
    if few:
        few_votes.freeze_a(trainer.model)
    trainer.cache = cache
    trainer.splits_batches = not (_BATCH_LOSSES & set(args.loss_type) or trainer.aux_loss_enabled)
    obstacle = "use_weighting needs more of the logits" if args.use_weighting else None
    fast_forward.install(trainer, job, obstacle=obstacle)
    trainer.attach_engine()
    if steered and not job.resuming:
        trainer.steer(steered)
    return trainer
