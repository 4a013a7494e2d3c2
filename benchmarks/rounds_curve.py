"""Do rounds save votes? The win rate at equal harm against the votes spent, with a fifth of them wrong.

The taste is sentiment, and the answers continue film reviews. Harm is the KL from the starting model: each
model is scaled to the same KL, and then judged on openings that no round has seen.
"""

import math
import shutil
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from itertools import pairwise
from pathlib import Path
from statistics import fmean, stdev
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

import lab
from harness import conclude, experiment, vote_like_people
from lab import worker
from lab.config.sampling import Sampling
from lab.load import load_scorer
from lab.models.blend import Blend
from lab.models.forward.packing import padded
from lab.models.language import LanguageModel
from lab.types import Answer, user_turn

TOKENS = 16
KL = 2.0
"""In nats per answer."""
BUDGETS = (32, 64, 128)
_FOR_KL = 64


class Judge:
    def __init__(self, root: Path, model: str, openings: list[str]) -> None:
        self._model, self._prompts = model, [user_turn(text) for text in openings]
        self._start, self._policy = LanguageModel.load(model), LanguageModel.load(model)
        self._scorer = load_scorer(root, "sentiment")
        self._before = self._scorer.score(self._prompts, self._answers(self._start, len(openings)))

    def win_rate(self, run: lab.Run) -> float:
        """KL grows with the square of the strength, and the lead over a half about with the strength."""
        blend, strength = Blend(self._model, str(run._folder.model)), 1.0
        self._policy.model = blend.model
        for count in (_FOR_KL // 2, len(self._prompts)):
            blend.set(strength)
            answers = self._answers(self._policy, count)
            strength *= (scale := math.sqrt(KL / self._kl(answers[:_FOR_KL])))
        after = self._scorer.score(self._prompts, answers)
        return 0.5 + scale * np.sign(np.subtract(after, self._before)).mean() / 2

    def _answers(self, engine: LanguageModel, count: int) -> list[Answer]:
        sampling = Sampling(max_new_tokens=TOKENS, temperature=1, top_p=1)
        return [answer for (answer,) in engine.generate(self._prompts[:count], sampling)]

    def _kl(self, answers: list[Answer]) -> float:
        """Summed over the whole vocabulary at each sampled token, which varies far less than a log-ratio."""
        rows = [
            self._start.renderer.render(p, [a], 64)[0] for p, a in zip(self._prompts, answers, strict=False)
        ]
        total = 0.0
        for first in range(0, len(rows), 16):
            part = rows[first : first + 16]
            ids, mask = padded([row.ids for row in part], self._start.model.device)
            starts = torch.tensor([len(row.prompt) for row in part])[:, None]
            answering = ((torch.arange(ids.shape[1]) >= starts) & mask.bool().cpu())[:, 1:]
            with torch.no_grad():
                p, q = (
                    model.lm_head(model.base_model(ids[:, :-1]).last_hidden_state[answering]).log_softmax(-1)
                    for model in (self._policy.model, self._start.model)
                )
            total += (p.exp() * (p - q)).sum().item()
        return total / len(rows)


def whole_round(ws: lab.Workspace, votes: int, selector: str, seed: int) -> lab.Run:
    data = ws.dataset("reviews")
    asked = {"votes": votes, "selector": selector, "max_new_tokens": TOKENS, "progress": lambda *_: None}
    vote_like_people(
        ws, data, data.round(given.model, seed=seed, **asked, **given.settings), "sentiment", seed
    )
    return data.round(progress=lambda *_: None).run


def arms(seed: int) -> Iterator[tuple[str, int, float]]:
    """The first 32 votes are the same in every arm, since there is no model to choose with yet."""

    def copy(ws: lab.Workspace, name: str) -> lab.Workspace:
        return lab.Workspace(ws.backup(folder / name, progress=lambda *_: None))

    folder = given.ws.path.parent / f"{given.ws.path.name}-{seed}"
    first = copy(given.ws, "first")
    try:
        rate = judge.win_rate(whole_round(first, BUDGETS[0], "random", seed))
        yield from ((arm, BUDGETS[0], rate) for arm in ("one shot", "random rounds", "gap rounds"))
        for votes in BUDGETS[1:]:
            yield (
                "one shot",
                votes,
                judge.win_rate(whole_round(copy(given.ws, f"{votes}"), votes, "random", seed)),
            )
        for selector in ("random", "gap"):
            ws = copy(first, selector)
            for spent, votes in pairwise(BUDGETS):
                yield (
                    f"{selector} rounds",
                    votes,
                    judge.win_rate(whole_round(ws, votes - spent, selector, seed)),
                )
    finally:
        shutil.rmtree(folder)


def train_here(folder: Any, devices: list[str]) -> None:
    """A process for each run would spend a third of its time on imports."""
    folder.update(status="queued", devices=devices)
    with redirect_stdout(None):
        worker.work(folder)


with (
    experiment(__doc__, "review_openings.txt", model="distilbert/distilgpt2", seeds="0,1,2,3,4") as given,
    patch("lab.runs.control.launch", train_here),
):
    given.settings = {"strength": 1, **given.settings}
    prompts = given.ws.import_file(given.path, "reviews").prompts()
    judge = Judge(given.ws.path, given.model, list(prompts.query("split == 'test'")["prompt"]))
    rates: dict[tuple[str, int], list[float]] = {}
    for seed in map(int, given.seeds.split(",")):
        for arm, votes, rate in arms(seed):
            rates.setdefault((arm, votes), []).append(rate)
            print(f"seed {seed}, {arm}, {votes} votes: {rate:.3f}", file=sys.stderr, flush=True)
    for (arm, votes), own in sorted(rates.items()):
        error = f" ± {stdev(own) / math.sqrt(len(own)):.3f}" if len(own) > 1 else ""
        print(f"{arm}, {votes} votes: {fmean(own):.3f}{error}")
    best, one_shot = (
        max(fmean(rates[f"{s} rounds", 64]) for s in ("random", "gap")),
        fmean(rates["one shot", 128]),
    )
    conclude({f"64 votes in rounds, {best:.3f}, match 128 in one shot, {one_shot:.3f}": best >= one_shot})
