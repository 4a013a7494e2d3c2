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


class KTOTrainer(LabTrainer, trl.KTOTrainer):
    pass


def build(job: Job[KTOConfig]) -> KTOTrainer:
    model = job.load_language_model()
    renderer, max_length = job.renderer(model), job.max_length(model)
    *splits, too_long = tokenize.rows_that_fit(
        job, lambda example: (renderer.render(example.prompt, [example.answer], max_length)[0], example.good)
    )
    train, validation = (_shuffled(split, job.config.seed) for split in splits)
    tokenize.report_rows(
        job,
        "examples",
        used=len(train),
        shortened=sum(tokens.shortened for tokens, _ in train),
        too_long=len(too_long),
        unusable=len(job.data.train) - len(train),
    )
    good = sum(label for _, label in train)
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
        train_dataset=_dataset(train),
        eval_dataset=_dataset(validation) if validation else None,
        peft_config=job.lora_config(model),
    )
    fast_forward.install(trainer, job)
    trainer.attach_engine_and_anchor()
    return trainer


def _shuffled(examples: list[tuple[Tokens, bool]], seed: int) -> list[tuple[Tokens, bool]]:
    """Those with an answer. TRL 1.20's KTOConfig defaults to sequential sampling."""
    shuffled = random.Random(seed).sample(examples, len(examples))
    return [(tokens, good) for tokens, good in shuffled if tokens.answer]


def _dataset(examples: list[tuple[Tokens, bool]]) -> Any:
    """KTO estimates its KL term on mismatched pairs: here, each prompt with the previous row's answer."""
    return Dataset.from_list(
        [
            {
                "prompt_ids": tokens.prompt,
                "completion_ids": tokens.answer,
                "KL_completion_ids": examples[index - 1][0].answer,
                "label": good,
            }
            for index, (tokens, good) in enumerate(examples)
        ]
    )
