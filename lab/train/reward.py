"""A reward model, on TRL's RewardTrainer, with a causal or an encoder backbone."""

from collections.abc import Callable, Sequence
from statistics import fmean
from types import SimpleNamespace
from typing import Any

import torch
import trl
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from lab.config.stages import RewardConfig
from lab.errors import LabError
from lab.load import load_function
from lab.models import loading, reward
from lab.models.render import Tokens
from lab.train import fast_forward, tokenize
from lab.train.job import Job
from lab.train.pairs import PairsTrainer

_ANSWERS_A_BATCH = 16
_CENTRING_TOKENS = 16_000


class _Scores:
    """Takes the place of a classifier's `forward`, so that a batch is one call under any strategy."""

    def __init__(self, classifier: Any) -> None:
        self.fast = False
        self._classifier = classifier
        self._stock = classifier.forward
        classifier.forward = self

    def __call__(self, answers: Sequence[Tokens], **unused: Any) -> Tensor:
        if reward.is_causal(self._classifier):
            return reward.causal_logits(self._classifier, answers, fast=self.fast)
        return reward.encoder_logits(self._classifier, self._stock, answers, fast=self.fast)


class RewardTrainer(PairsTrainer, trl.RewardTrainer):
    own_loss: Callable[[Tensor, Tensor], Tensor] | None = None
    settings: dict[str, Any]

    def run_model(self, model: Any, answers: Sequence[Tokens]) -> Tensor:
        return model(answers=_Opaque(answers))

    def pair_loss(self, view: Any, results: Tensor, order: Tensor) -> Tensor:
        inputs: dict[str, Any] = {"attention_mask": order}
        if self.job.config.loss == "margin":
            inputs["margin"] = self.job.config.margin
        loss = trl.RewardTrainer.compute_loss(
            view, lambda **_: SimpleNamespace(logits=results[order]), inputs
        )
        if self.own_loss is None:
            return loss
        chosen, rejected = results[order, 0].chunk(2)
        losses = self.own_loss(chosen, rejected)
        if not isinstance(losses, Tensor) or losses.requires_grad != chosen.requires_grad:
            raise LabError(
                "The reward loss must return a tensor computed from the chosen and rejected scores."
            )
        return losses.mean() + self.args.center_rewards_coefficient * (chosen + rejected).square().mean()

    @torch.no_grad()
    def before_publishing(self) -> dict[str, Any]:
        """Pairs fix only the differences between scores, so shift the training answers' mean to zero."""
        self.model.eval()
        stride = max(1, sum(group.size for group in self.groups) // _CENTRING_TOKENS)
        for part in self.shared_out(self.groups[::stride]):
            with self.accelerator.autocast():
                scores = self.run_model(
                    self.model, [answer for group in part.groups for answer in group.answers]
                )
            self.tally.add({"offset": scores.mean().item()}, len(scores) * part.share)
        return {reward.SETTINGS_KEY: {**self.settings, **self.tally.take()}, "pad_token_id": self._safe_pad()}

    def _safe_pad(self) -> int | None:
        """Plain transformers scores the last token that is not the pad, so the pad must not end answers."""
        tokenizer = self.job.tokenizer
        renderer = reward.renderer_for(fast_forward.inner(self.model), tokenizer)
        return None if tokenizer.pad_token_id == getattr(renderer, "end_id", None) else tokenizer.pad_token_id


class _Opaque(Sequence[Tokens]):
    """DDP and FSDP search lists and records for tensors to move. This keeps them out of the tokens."""

    def __init__(self, answers: Sequence[Tokens]) -> None:
        self._answers = answers

    def __len__(self) -> int:
        return len(self._answers)

    def __getitem__(self, index: Any) -> Any:
        return self._answers[index]


def build(job: Job[RewardConfig]) -> RewardTrainer:
    with torch.device("meta"):
        causal = reward.is_causal(
            AutoModelForSequenceClassification.from_config(loading.load_config(job.source))
        )
    job.choose(lora=causal or job.config.qlora)
    model = job.load_model(AutoModelForSequenceClassification, num_labels=1, ignore_mismatched_sizes=True)
    if causal and not loading.is_classifier(model.config):
        torch.nn.init.zeros_(model.score.weight)  # A random head on large hidden states starts far from 0.
    max_length = min(job.config.max_length, reward.length_limit(model, job.tokenizer))
    train, validation = tokenize.token_groups(job, reward.renderer_for(model, job.tokenizer), max_length)
    job.choose(
        per_device_train_batch_size=max(1, round(_ANSWERS_A_BATCH / fmean(len(g.answers) for g in train)))
    )
    steps = job.steps_for(len(train))
    args = job.arguments(
        trl.RewardConfig, steps, validate=bool(validation), eval_on_start=True, warmup_steps=0.1
    )
    lora = job.lora_config(model, "SEQ_CLS")
    if lora and hasattr(model, "pooler"):
        lora.modules_to_save = ["pooler"]  # DeBERTa's is new and random, so it must be saved with the head.
    trainer = RewardTrainer(job, train, validation, model=model, args=args, peft_config=lora)
    scores = _Scores(fast_forward.inner(trainer.model))
    if causal:

        def trial(answers: list[Tokens], fast: bool) -> Tensor:
            states = reward.last_states(fast_forward.inner(trainer.model), answers, fast=fast).float()
            return states / states.square().mean().sqrt()

        scores.fast = fast_forward.takes_fast_pass(trainer, job, trial)
    else:
        scores.fast = job.config.fast and not job.ranks.sharded
    trainer.settings = {"max_length": max_length, "fast": scores.fast}
    if job.config.loss not in ("logsigmoid", "margin"):
        trainer.own_loss = job.callables.get(job.config.loss) or load_function(job.config.loss)
    return trainer
