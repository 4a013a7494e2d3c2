"""A Bradley-Terry reward model (Ouyang et al. 2022, arXiv:2203.02155), on TRL's RewardTrainer."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import torch
import trl
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from lab.config.stages import RewardConfig
from lab.errors import LabError
from lab.models import loading, reward
from lab.models.render import Tokens
from lab.scoring.specs import function_spec
from lab.train import fast_forward, sharding, stand_ins, tokenize
from lab.train.job import Job
from lab.train.pairs import PairsTrainer

_ANSWERS_PER_BATCH = 16
_CENTRING_TOKENS = 16_000


class _ScoresForward:
    """Replaces a causal or encoder classifier's `forward`, so that a batch is one call under DDP or FSDP."""

    def __init__(self, classifier: Any) -> None:
        self.fast = False
        self._classifier = classifier
        self._original = classifier.forward
        classifier.forward = self

    def __call__(self, answers: Sequence[Tokens], **unused: Any) -> Tensor:
        if reward.is_causal(self._classifier):
            return reward.causal_logits(self._classifier, answers, fast=self.fast)
        return reward.encoder_logits(self._classifier, self._original, answers, fast=self.fast)


class RewardTrainer(PairsTrainer, trl.RewardTrainer):
    custom_loss: Callable[[Tensor, Tensor], Tensor] | None = None
    settings: dict[str, Any]

    def run_model(self, model: Any, answers: Sequence[Tokens]) -> Tensor:
        return model(answers=_Opaque(answers))

    def pair_loss(self, outputs: Tensor, order: Tensor) -> stand_ins.LossAndMetrics:
        margin = self.job.config.margin if self.job.config.loss == "margin" else 0.0
        loss, metrics = stand_ins.reward_loss(self, outputs[order], margin)
        if self.custom_loss is None:
            return loss, metrics
        chosen, rejected = outputs[order, 0].chunk(2)
        losses = self.custom_loss(chosen, rejected)
        if not isinstance(losses, Tensor) or losses.requires_grad != chosen.requires_grad:
            raise LabError(
                "The reward loss must return a tensor computed from the chosen and rejected scores."
            )
        centring = (chosen + rejected).square().mean()  # Eisenstein et al. 2023, arXiv:2312.09244
        return losses.mean() + self.args.center_rewards_coefficient * centring, metrics

    @torch.no_grad()
    def before_publishing(self) -> dict[str, Any]:
        """Pairs fix only the differences between scores, so shift the training answers' mean to zero."""
        self.model.eval()
        stride = max(1, sum(group.size for group in self.groups) // _CENTRING_TOKENS)
        for part in self.shard_for_rank(self.groups[::stride]):
            with self.accelerator.autocast():
                scores = self.run_model(self.model, part.answers)
            self.metric_means.add({"offset": scores.mean().item()}, len(scores) * part.weight)
        settings = self.settings | self.metric_means.take()
        return {reward.SETTINGS_KEY: settings, "pad_token_id": self._pad_token_id()}

    def _pad_token_id(self) -> int | None:
        """None if the pad token is also EOS, which transformers would skip (see `reward.last_states`)."""
        tokenizer = self.job.tokenizer
        renderer = reward.renderer_for(fast_forward.unwrap_peft(self.model), tokenizer)
        return None if tokenizer.pad_token_id == getattr(renderer, "end_id", None) else tokenizer.pad_token_id


class _Opaque(Sequence[Tokens]):
    """Hides token ids from DDP and FSDP, which walk every list and dataclass for tensors to move."""

    def __init__(self, answers: Sequence[Tokens]) -> None:
        self._answers = answers

    def __len__(self) -> int:
        return len(self._answers)

    def __getitem__(self, index: Any) -> Any:
        return self._answers[index]


def build(job: Job[RewardConfig]) -> RewardTrainer:
    causal = reward.is_causal(reward.meta_classifier(job.source))
    job.choose(lora=causal or job.config.qlora)
    group_size = fmean(len(group.answers) for group in job.data.train)
    job.choose(per_device_train_batch_size=max(1, round(_ANSWERS_PER_BATCH / group_size)))
    model = job.load_model(AutoModelForSequenceClassification, num_labels=1, ignore_mismatched_sizes=True)
    if causal and not loading.is_classifier(model.config):
        sharding.zero_(model.score.weight)  # A random head on large hidden states starts far from 0.
    max_length = min(job.max_length(model), reward.length_limit(model, job.tokenizer))
    train, validation = tokenize.token_groups(job, reward.renderer_for(model, job.tokenizer), max_length)
    steps = job.steps_for(len(train))
    defaults = {"eval_on_start": True, "warmup_steps": 0.1}
    args = job.arguments(trl.RewardConfig, steps, validate=bool(validation), **defaults)
    lora = job.lora_config(model, "SEQ_CLS")
    if lora and hasattr(model, "pooler"):
        lora.modules_to_save = ["pooler"]  # DeBERTa's is newly initialised, so it is saved with the head.
    trainer = RewardTrainer(job, train, validation, model=model, args=args, peft_config=lora)
    scores = _ScoresForward(fast_forward.unwrap_peft(trainer.model))
    if causal:

        def probe(answers: list[Tokens], fast: bool) -> Tensor:
            states = reward.last_states(fast_forward.unwrap_peft(trainer.model), answers, fast=fast).float()
            return states / states.square().mean().sqrt()

        scores.fast = trainer.packs = fast_forward.supports_fast_pass(trainer, job, probe)
    else:
        scores.fast = job.config.fast and not job.ranks.sharded
    trainer.settings = {"max_length": max_length, "fast": scores.fast}
    if own := function_spec(job.callables.get(job.config.loss, job.config.loss)):
        trainer.custom_loss = own.load()
    return trainer
