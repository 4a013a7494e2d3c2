"""What each hand-written part of the forward pass gains, against torch's own way of doing the same.

The work is one DPO step on a CPU. The sides take turns. Memory is what the largest pass keeps for its
backward pass, with the head's logits.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from statistics import median
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu

from harness import experiment
from lab.models.forward import head, llama
from lab.models.forward.tree import Tree
from lab.runs.devices import SMALL_MODEL
from lab.train import fast_forward, session
from speed import pandalm_pairs


def whole_logits(layer: Any, states: Tensor, targets: Tensor, temperature: float) -> head.TokenScores:
    logits = layer(states).float() / temperature
    log_probs = logits.log_softmax(-1)
    entropy = -(log_probs.detach().exp() * log_probs.detach()).sum(-1)
    chosen = log_probs.gather(1, targets[:, None])[:, 0]
    return head.TokenScores(chosen, entropy, logits.detach().mean(-1), logits.argmax(-1) == targets)


WITHOUT: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "nothing": nullcontext,
    "RMSNorm": partial(
        patch.object, llama._RMSNorm, "apply", lambda x, weight, eps: rms_norm(x, weight.shape, weight, eps)
    ),
    "SwiGLU": partial(patch.object, llama, "_down", lambda down, gate, up: down(silu(gate) * up)[0]),
    "tree attention": partial(patch.object, Tree, "attention", Tree.masked_attention),
    "tiled head": partial(patch.object, fast_forward, "score_tokens", whole_logits),
}


def step(trainer: Any, groups: list[int]) -> tuple[float, float]:
    """Its CPU seconds, and its megabytes."""
    weights = {weight.untyped_storage().data_ptr() for weight in trainer.model.parameters()}
    kept: dict[int, int] = {}
    most = 0

    def keep(tensor: Tensor) -> Tensor:
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor

    def release(tensor: Tensor) -> Tensor:
        nonlocal most
        most = max(most, sum(kept.values()))
        kept.clear()
        return tensor

    trainer.cache._cached.clear()
    started = time.process_time()
    with torch.autograd.graph.saved_tensors_hooks(keep, release):
        trainer.training_step(trainer.model, {"groups": groups})
    return time.process_time() - started, most / 1e6


def trainer_for(given: argparse.Namespace) -> Any:
    pandalm_pairs(given)
    settings = {"recipe": "standard", "validation_share": 0, **given.settings}
    with patch("lab.runs.control.launch", lambda folder, devices: folder.update(status="stopped")):
        run = given.ws.train("dpo", model=given.model, dataset="pairs", **settings)
    trainer = session.build(run._folder)
    trainer.current_gradient_accumulation_steps = 1
    trainer.create_optimizer()
    trainer.model = trainer.accelerator.prepare(trainer.model)
    return trainer


if __name__ == "__main__":
    with experiment(__doc__, "A folder with pandalm.json.", model=SMALL_MODEL, pairs=4, rounds=3) as given:
        trainer, got = trainer_for(given), {name: [] for name in WITHOUT}
        for _ in range(1 + given.rounds):
            for name, without in WITHOUT.items():
                with without():
                    got[name].append(step(trainer, list(range(given.pairs))))
        medians = {name: [median(own) for own in zip(*runs[1:], strict=True)] for name, runs in got.items()}
        seconds, megabytes = medians.pop("nothing")
        print(f"With all of them: {seconds:.2f} CPU seconds, {megabytes:.0f} MB")
        for name, (slower, larger) in medians.items():
            time_saved, memory_saved = 1 - seconds / slower, 1 - megabytes / larger
            print(f"{name} saves {time_saved:.0%} of the time and {memory_saved:.0%} of the memory")
