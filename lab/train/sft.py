"""Supervised fine-tuning, on TRL's SFTTrainer, with the loss on assistant turns only."""

import math
from collections.abc import Sequence
from typing import Any

import trl
from datasets import Dataset

from lab.config.stages import SFTConfig
from lab.errors import PromptTooLong
from lab.models.render import Renderer, Tokens
from lab.models.templates import add_tools, give_template
from lab.train import fast_forward, tokenize
from lab.train.base import LabTrainer
from lab.train.fast_forward import IGNORE_INDEX
from lab.train.job import Job
from lab.types import Answer, Example


class SFTTrainer(LabTrainer, trl.SFTTrainer):
    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        for prefix in ("", "eval_"):
            if f"{prefix}loss" in logs:
                logs[f"{prefix}perplexity"] = math.exp(min(logs[f"{prefix}loss"], 50))
        super().log(logs, start_time)


def build(job: Job[SFTConfig]) -> SFTTrainer:
    model = job.load_language_model()
    if reason := _needs_plain_template(job, model):
        give_template(job.tokenizer)
        job.note(f"{reason} It gets a plain one, which is saved with it.")
    if (job.config.add_tools or (reason and job.data.has_tools)) and not job.renderer(model).takes_tools:
        add_tools(job.tokenizer)
        job.note("Its chat template had no place for tools. It gets one, which is saved with it.")
    renderer, max_length = job.renderer(model), job.max_length(model)
    train, validation = (
        [row for example, whole in split for row in labelled_rows(example, whole, renderer, max_length)]
        for split in tokenize.token_examples(job, renderer, max_length)
    )
    trainer = trainer_for(job, model, train, validation, steps=job.steps_for(len(train)))
    fast_forward.install(trainer, job)
    trainer.attach_engine_and_anchor()
    return trainer


def _needs_plain_template(job: Job[SFTConfig], model: Any) -> str | None:
    if not job.tokenizer.chat_template:
        return "The model had no chat template."
    # Qwen's base models come with a chat template, and never saw its end-of-turn token in pretraining.
    own, end = model.generation_config.eos_token_id, job.renderer(model).end_id
    if job.config.lora and end not in (
        job.tokenizer.eos_token_id,
        *(own if isinstance(own, list) else [own]),
    ):
        return (
            f"The model does not stop at {job.tokenizer.decode([end])}, which ends a turn in its chat "
            "template, and only lora=false could teach it a new token."
        )
    return None


def trainer_for(
    job: Job[Any], model: Any, train: Sequence[dict], validation: Sequence[dict], *, steps: int, **stage: Any
) -> SFTTrainer:
    """For rows that already hold `input_ids` and `labels`."""
    defaults = {"dataset_kwargs": {"skip_prepare_dataset": True}, "eval_on_start": True, "warmup_steps": 0.05}
    return SFTTrainer(
        job,
        model=model,
        args=job.arguments(trl.SFTConfig, steps, validate=bool(validation), **defaults, **stage),
        train_dataset=Dataset.from_list(list(train)),
        eval_dataset=Dataset.from_list(list(validation)) if validation else None,
        peft_config=job.lora_config(model),
    )


def labelled_rows(
    example: Example, whole: Tokens, renderer: Renderer, max_length: int
) -> list[dict[str, Any]]:
    """One row that trains every assistant turn but those with weight 0.

    A turn gets a row of its own where the whole conversation does not begin with it as generation
    would have seen it, as with a template that rewrites history. Turns lost to truncation are left out.
    """
    rows = [_labelled(whole)]
    for index, turn in enumerate(example.prompt):
        if turn["role"] == "assistant" and index and turn.get("weight") != 0:
            try:
                (earlier,) = renderer.render(example.prompt[:index], [Answer.of(turn)], max_length)
            except PromptTooLong:
                continue
            if whole.ids[: len(earlier.ids)] == earlier.ids:
                rows[0]["labels"][len(earlier.prompt) : len(earlier.ids)] = earlier.answer
            elif not whole.shortened:
                rows.append(_labelled(earlier))
    return rows


def _labelled(tokens: Tokens) -> dict[str, Any]:
    return {"input_ids": tokens.ids, "labels": [IGNORE_INDEX] * len(tokens.prompt) + list(tokens.answer)}
