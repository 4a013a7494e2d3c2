"""Direct preference optimisation, on TRL's DPOTrainer and with any of its losses."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import trl
from torch import Tensor
from torch.nn.functional import pad

from lab.config.stages import DPOConfig
from lab.models.render import Tokens
from lab.train import fast_forward, reference, tokenize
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
        policy = fast_forward.read_answers(model, answers, self.args.device, **router)
        frozen = self.cache.get(answers, self._reference) if self.cache else self._reference(answers)
        return policy, frozen.to(self.args.device)

    def pair_loss(self, view: Any, results: tuple[TokenOutputs, Tensor], order: Tensor) -> Tensor:
        reading, frozen = results
        policy = reading.select(lambda part: part[order])
        assert policy.label_mask is not None
        view.ref_model = lambda **_: policy._replace(log_probs=frozen[order])
        # TRL drops the first column, which in a whole row is never predicted.
        mask = pad(policy.label_mask.long(), (1, 0))
        inputs = {"input_ids": mask, "attention_mask": mask, "completion_mask": mask}
        return trl.DPOTrainer._compute_loss(view, lambda **_: policy, inputs, False)

    def save_more(self, checkpoint: Path) -> None:
        if self.cache:
            self.cache.save()

    def _reference(self, answers: Sequence[Tokens]) -> Tensor:
        with reference.frozen_model(self) as model, self.accelerator.autocast():
            return fast_forward.read_answers(model, answers, self.args.device).log_probs


def build(job: Job[DPOConfig]) -> DPOTrainer:
    model = job.load_language_model()
    train, validation = tokenize.token_groups(job, job.renderer(model), job.max_length(model))
    args = job.arguments(trl.DPOConfig, job.steps_for(len(train)), validate=bool(validation))
    cache = None
    # A sharded reference must be called by all ranks alike, and a synchronised one keeps changing.
    if job.config.fast and not job.ranks.sharded and not args.sync_ref_model:
        key = reference.fingerprint(model, job.ranks.device.type, args.mixed_precision)
        cache = ReferenceCache(job.folder.root / "cache" / "reference" / key)
    trainer = DPOTrainer(job, train, validation, model=model, args=args, peft_config=job.lora_config(model))
    trainer.cache = cache
    trainer.splits_batches = not (_BATCH_LOSSES & set(job.config.loss_type) or trainer.aux_loss_enabled)
    fast_forward.speed_up(
        trainer, job, obstacle="use_weighting needs more of the logits" if args.use_weighting else None
    )
    trainer.answers_prompts()
    return trainer
