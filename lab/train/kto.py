"""KTO (Ethayarajh et al. 2024, arXiv:2402.01306), on TRL's KTOTrainer: unpaired good and bad answers."""

import random
from typing import Any

import trl
from datasets import Dataset

from lab.config.stages import KTOConfig
from lab.models.render import Tokens
from lab.train import fast_forward, tokenize
from lab.train.base import LabTrainer
from lab.train.job import Job
from lab.types import Example


class KTOTrainer(LabTrainer, trl.KTOTrainer):
    pass


def build(job: Job[KTOConfig]) -> KTOTrainer:
    model = job.load_language_model()
    max_length = job.max_length(model)
    train, validation = tokenize.token_examples(job, job.renderer(model), max_length)
    good = sum(example.good for example, _ in train)
    bad = len(train) - good
    if not good or not bad:
        job.note(f"Every example is {'good' if good else 'bad'}. KTO learns best from some of each.")
    # The minority class is upweighted, as the paper advises, or the majority would dominate the loss.
    weights = {
        "desirable_weight": max(1, bad / (good or bad)),
        "undesirable_weight": max(1, good / (bad or good)),
    }
    steps = job.steps_for(len(train))
    trainer = KTOTrainer(
        job,
        model=model,
        args=job.arguments(trl.KTOConfig, steps, validate=bool(validation), max_length=max_length, **weights),
        train_dataset=_dataset(train, job.config.seed),
        eval_dataset=_dataset(validation, job.config.seed) if validation else None,
        peft_config=job.lora_config(model),
    )
    fast_forward.install(trainer, job)
    trainer.attach_engine_and_anchor()
    return trainer


def _dataset(examples: list[tuple[Example, Tokens]], seed: int) -> Any:
    """Shuffled here, because TRL 1.20's KTOConfig defaults to sequential sampling.

    KTO estimates its KL term on mismatched pairs: here, each prompt with the previous row's answer.
    """
    shuffled = random.Random(seed).sample(examples, len(examples))
    return Dataset.from_list(
        [
            {
                "prompt_ids": tokens.prompt,
                "completion_ids": tokens.answer,
                "KL_completion_ids": shuffled[index - 1][1].answer,
                "label": example.good,
            }
            for index, (example, tokens) in enumerate(shuffled)
        ]
    )
