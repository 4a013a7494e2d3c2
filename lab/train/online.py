"""What PPO and GRPO share, on TRL's GRPOTrainer: the lab's tokens, sampler and scorers."""

import math
import random
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import trl
from datasets import Dataset
from torch import Tensor
from transformers import TrainerCallback

from lab.analysis import variety
from lab.config.sampling import Sampling
from lab.errors import LabError
from lab.inference.engine import TokenRequest
from lab.models.render import Ids
from lab.runs.records import Rollout
from lab.scoring.scorer import Scorer
from lab.train import strategy, tokenize
from lab.train.base import LabTrainer
from lab.train.job import Job
from lab.types import Conversation, digest


class OnlineTrainer(LabTrainer, trl.GRPOTrainer):
    def __init__(
        self, job: Job[Any], model: Any, args: Any, schedule: list[Conversation], episode_steps: int
    ) -> None:
        """`schedule` holds the prompts of the whole run, in order."""
        self.episode_steps = episode_steps
        self.scorers = job.scorers
        self.rollouts: list[Rollout] = []
        """This rank's part of the latest batch."""
        self._prompt_limit = job.max_length(model) - job.config.max_completion_length
        if self._prompt_limit < 1:
            raise LabError(
                f"This model reads {job.max_length(model)} tokens in all. Lower max_completion_length."
            )
        self._draws = (0, 0)
        # TRL takes a conversation as a sign that the model has a template, so rows hold only a place.
        places = Dataset.from_dict({"prompt": [str(place) for place in range(len(schedule))]})
        self._schedule = schedule
        super().__init__(
            job,
            model=model,
            args=args,
            reward_funcs=[self._reward_function(scorer) for scorer in self.scorers],
            train_dataset=places,
            eval_dataset=places.select([0]) if job.data.validation else None,
            peft_config=job.lora_config(model),
        )
        self.answers_prompts()
        lengths = [len(self._prompt_ids(prompt, None)) for prompt in job.data.train]
        tokenize.account(job, "prompts", len(lengths), sum(length > self._prompt_limit for length in lengths))

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self.add_callback(
            _WholeEpisodes(self.episode_steps)
        )  # Last, so that it sees what the others ask for.
        return super().train(*args, **kwargs)

    def roll_out(self, places: Sequence[int]) -> tuple[list[Ids], list[list[int]], Tensor]:
        """Sample and score an answer to each of these prompts: prompt ids, answer ids and scores."""
        prompts = [str(place) for place in places]
        prompt_ids, answer_ids, *_ = self._generate(prompts)
        parts = self._calculate_rewards(
            [{"prompt": prompt} for prompt in prompts], prompts, prompts, answer_ids
        )
        mode = "train" if self.model.training else "eval"
        scores = parts @ self.reward_weights.to(parts.device)
        self._metrics[mode]["reward"].append(scores.mean().item())
        self._metrics[mode]["reward_std"].append(scores.std(correction=0).item())
        for name, part in zip(self.reward_func_names, parts.T, strict=True):
            self._metrics[mode][f"rewards/{name}/mean"].append(part.mean().item())
        return prompt_ids, answer_ids, scores.chunk(self.job.ranks.count)[self.job.ranks.rank]

    @torch.no_grad()
    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        """The reward on one batch of validation prompts, with the same random draws every time."""
        self.model.eval()
        size, ranks = self.job.config.rollout_batch_size, self.job.ranks
        self.roll_out([-1 - place for place in range(ranks.rank * size, (ranks.rank + 1) * size)])
        return self.report_validation({})

    def _prompt_at(self, place: str) -> Conversation:
        """Negative places go round the validation prompts."""
        index, held_out = int(place), self.job.data.validation
        return self._schedule[index] if index >= 0 else held_out[(-1 - index) % len(held_out)]

    def _prompt_ids(self, prompt: Conversation, limit: int | None) -> Ids:
        assert self.writer
        return self.writer.renderer.prompt_ids(prompt, limit)

    def _tokenize_prompts(self, prompts: list[str]) -> tuple[list[list[int]], None, dict[str, Any]]:
        return (
            [list(self._prompt_ids(self._prompt_at(place), self._prompt_limit)) for place in prompts],
            None,
            {},
        )

    def _generate_single_turn(
        self, prompt_ids: list[list[int]], *unused: Any
    ) -> tuple[list[list[int]], None, None]:
        # The draws follow from the step and the rollout's place, so a resumed run samples the same.
        config, step = self.job.config, self.state.global_step
        first = self._draws[1] if self.model.training and self._draws[0] == step else 0
        if self.model.training:
            self._draws = (step, first + len(prompt_ids))
        when = step if self.model.training else "validation"
        requests = [
            TokenRequest(tuple(ids), digest(config.seed, when, self.job.ranks.rank, place))
            for place, ids in enumerate(prompt_ids, first)
        ]
        sampling = Sampling(
            max_new_tokens=config.max_completion_length, temperature=config.temperature, top_p=1
        )
        with self.generating() as writer:
            return writer.sample(requests, sampling), None, None

    def _calculate_rewards(
        self, inputs: Any, prompts: list[str], completions: Any, answer_ids: Any
    ) -> Tensor:
        assert self.writer
        parts = super()._calculate_rewards(inputs, prompts, completions, answer_ids)
        scores = (parts @ self.reward_weights.to(parts.device)).chunk(self.job.ranks.count)[
            self.job.ranks.rank
        ]
        answers = [self.writer.renderer.answer_of(ids) for ids in answer_ids]
        self.rollouts = [
            Rollout(self.state.global_step + 1, self._prompt_at(place), answer.text, answer.ended, score)
            for place, answer, score in zip(prompts, answers, scores.tolist(), strict=True)
        ]
        described = variety.describe([answer for own in strategy.gather(answers) for answer in own])
        self.tally.add({f"completions/{name}": value for name, value in described.items()}, 1)
        return parts

    def _reward_function(self, scorer: Scorer) -> Callable[..., list[float]]:
        """Scorers get text, never the policy's ids, so each can have a tokenizer of its own."""

        def reward(prompts: list[str], completion_ids: list[list[int]], **unused: Any) -> list[float]:
            assert self.writer
            answers = [self.writer.renderer.answer_of(ids) for ids in completion_ids]
            return scorer.score([self._prompt_at(place) for place in prompts], answers)

        reward.__name__ = scorer.name
        return reward


class _WholeEpisodes(TrainerCallback):
    """Holds saving, validating and stopping until an episode ends. A checkpoint has no rollouts in it."""

    _WISHES = ("should_save", "should_evaluate", "should_training_stop")

    def __init__(self, episode_steps: int) -> None:
        self._episode_steps = episode_steps
        self._waiting: set[str] = set()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._waiting |= {wish for wish in self._WISHES if getattr(control, wish)}
        over = state.global_step % self._episode_steps == 0 or state.global_step >= state.max_steps
        for wish in self._WISHES:
            setattr(control, wish, over and wish in self._waiting)
        if over:
            self._waiting = set()


def budget(job: Job[Any], episode_rollouts: int, episode_steps: int) -> tuple[int, int]:
    """The run's episodes and steps."""
    steps = job.config.max_steps or math.ceil(job.config.rollouts / episode_rollouts) * episode_steps
    return math.ceil(steps / episode_steps), steps


def schedule(job: Job[Any], count: int) -> list[Conversation]:
    """`count` train prompts, shuffled anew each time that they run out. Even one prompt fills any batch."""
    rng, prompts = random.Random(job.config.seed), job.data.train
    rounds = math.ceil(count / len(prompts))
    return [prompt for _ in range(rounds) for prompt in rng.sample(prompts, len(prompts))][:count]


def arguments(job: Job[Any], steps: int, **stage: Any) -> Any:
    # Scorers load now: once TRL's config asks for ZeRO-3, transformers shards whatever it loads.
    job.scorers = [job.load_scorer(job.callables.get(spec, spec)) for spec in job.config.reward]
    shared = {
        "reward_weights": list(job.config.reward.values()),
        "shuffle_dataset": False,
        "disable_dropout": True,
        "eval_on_start": True,
        "num_generations_eval": 1,
    }
    return job.arguments(trl.GRPOConfig, steps, validate=bool(job.data.validation), **shared, **stage)


def clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
