"""An anchor on general prompts: a penalty for changing how the starting model answers them.

Training data says nothing about prompts unlike its own, so a taste spreads to those too, and plain questions
stop getting direct answers. The prompts are model-written, and none is a probe of the checks for harm.
"""

from importlib.resources import files
from typing import Any

import torch

from lab.config.sampling import Sampling
from lab.errors import LabError
from lab.models.render import Tokens
from lab.progress import aside
from lab.train.fast_forward import forward_answers
from lab.types import Answer, user_turn

_PER_STEP = 3
_ANSWER_TOKENS = 20


def general_answers(trainer: Any) -> list[Tokens]:
    """The opening of the model's greedy answer to each prompt."""
    texts = files(__package__).joinpath("anchors.txt").read_text(encoding="utf-8").splitlines()
    max_length = trainer.job.max_length(trainer.model)
    room = min(_ANSWER_TOKENS, max_length // 2)
    with trainer.generating() as engine, aside("Answering general prompts, in tokens") as progress:
        renderer = engine.renderer.with_reasoning(False)
        prompts = [p for p in map(user_turn, texts) if renderer.fits(p, max_length - room)]
        written = engine.generate(prompts, Sampling(max_new_tokens=room, temperature=0), progress=progress)
    rendered = (
        renderer.render(prompt, [answer], max_length)[0]
        for prompt, (answer,) in zip(prompts, written, strict=True)
        if isinstance(answer, Answer)
    )
    return [row for row in rendered if row.answer]


class Anchor:
    """It is made while the model still has its starting weights, so it needs no reference model."""

    def __init__(self, trainer: Any, rows: list[Tokens]) -> None:
        self._trainer, self.rows = trainer, rows
        with torch.no_grad(), trainer.generating():
            self._start = forward_answers(trainer.model, self.rows, trainer.args.device).log_probs

    def pull(self, model: Any) -> None:
        """Add the penalty's gradient to an optimizer step, before the step's last backward pass."""
        trainer, args, state = self._trainer, self._trainer.args, self._trainer.state
        # The same rows on every rank, so that the update does not depend on how many ranks there are.
        picked = [(state.global_step * _PER_STEP + offset) % len(self.rows) for offset in range(_PER_STEP)]
        with trainer.accelerator.no_sync(model):
            with trainer.generating():
                now = forward_answers(model, [self.rows[index] for index in picked], args.device).log_probs
            # Half the squared log-ratio: k2 in Schulman 2020, "Approximating KL Divergence".
            kl = (now - self._start[picked, : now.shape[1]]).square().sum(1).mean() / 2
            trainer.accelerator.backward(trainer.job.config.anchor * kl)
        trainer.metric_means.add({"anchor_kl": kl.item()}, 1)


def attach(trainer: Any) -> Anchor | None:
    if trainer.job.ranks.sharded:
        raise LabError("anchor needs strategy=single or ddp. Set anchor=0.")
    if not (rows := general_answers(trainer)):
        trainer.job.note("It has no anchor, since none of the general prompts fits in max_length.")
        return None
    return Anchor(trainer, rows)
