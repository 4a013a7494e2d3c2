"""PPO (Schulman et al. 2017) for language models: make experience, buffer it, learn from it, clear.

GRPOTrainer supplies reward dispatch, the optimizer loop, checkpoints and distribution. Its buffer,
advantages and loss are replaced, and its own KL term is unused: here KL is part of the reward.
"""

import json
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import TrainerCallback

from lab.config.stages import PPOConfig
from lab.models import loading, packing
from lab.models.render import Ids, Tokens
from lab.runs import checkpoints
from lab.train import fast_forward, online, pretrain, reference, strategy
from lab.train.job import Job
from lab.train.online import OnlineTrainer
from lab.train.ppo import critic, maths
from lab.train.ppo.buffer import ExperienceBuffer
from lab.train.ppo.experience import Experience
from lab.train.ppo.hooks import PPOCallback

_PTX_BLOCK = 64
_DETAILED_ROLLOUTS = 2


class PPOTrainer(OnlineTrainer):
    loss_is_scaled_for_ga = True
    job: Job[PPOConfig]

    def __init__(self, job: Job[PPOConfig], *args: Any) -> None:
        super().__init__(job, *args)
        config = job.config
        self.buffer = ExperienceBuffer(job.ranks.device, config.buffer_limit, offload=config.offload_buffer)
        self.kl_coef = config.beta
        self.hooks = [
            hook for hook in map(job.callables.get, config.callbacks) if isinstance(hook, PPOCallback)
        ]
        self.ptx_blocks: list[Ids] = []
        self._batches: Iterator[tuple[Experience, list[Tokens]]] = iter([])
        self._minibatch_tokens = 0.0
        self._step_metrics: dict[str, float] = {}
        self.add_callback(_Driver(self))

    def episode(self, number: int) -> Iterator[None]:
        """One round. It pauses wherever Trainer is to take an optimizer step."""
        config = self.job.config
        rng = random.Random(f"{config.seed} {number} {self.job.ranks.rank}")
        self.tell("on_episode_start", number)

        # 1. Make experience with the current policy, and buffer it.
        started, kls = online.clock(self.args.device), []
        with self._frozen_models_at_hand():
            for batch in range(config.rollout_batches):
                self.tell("on_make_experience_start")
                experience, kl = self.make_experience(number * config.rollout_batches + batch)
                self.tell("on_make_experience_end", experience)
                self.buffer.append(experience)
                kls.append(kl)
        learning = online.clock(self.args.device)
        sampled = (number + 1) * config.rollout_batches * config.rollout_batch_size * self.job.ranks.count
        figures = {"episode": number, "rollouts": sampled, "kl_coef": self.kl_coef}
        self.tally.add({**figures, "time/generate": learning - started}, 1)

        # 2. Learn from it: several epochs of minibatches, an optimizer step each.
        for epoch in range(config.num_ppo_epochs):
            self.tell("on_learn_epoch_start", epoch)
            for minibatch in self.buffer.epoch(config.batch_size * config.gradient_accumulation_steps, rng):
                self.tell("on_learn_batch_start")
                self._serve(minibatch, rng)
                yield
                self.tell("on_learn_batch_end", self._step_metrics, minibatch)
            self.tell("on_learn_epoch_end", epoch)
        self.tally.add({"time/learn": online.clock(self.args.device) - learning}, 1)

        # 3. Clear: the policy has moved on, so this experience is stale.
        self.buffer.clear()
        if config.kl_target:
            self.kl_coef = maths.adapted_beta(self.kl_coef, sum(kls) / len(kls), config.kl_target)
        self.tell("on_episode_end", number)

    @torch.no_grad()
    def make_experience(self, batch: int) -> tuple[Experience, float]:
        """The run's `batch`-th batch of rollouts, and its mean KL over all ranks."""
        config, ranks, device = self.job.config, self.job.ranks, self.args.device
        first = (batch * ranks.count + ranks.rank) * config.rollout_batch_size
        self.model.train()
        prompts, answers, scores = self.roll_out(range(first, first + config.rollout_batch_size))
        rows = [Tokens(tuple(prompt), tuple(answer)) for prompt, answer in zip(prompts, answers, strict=True)]
        answer_ids, mask = packing.padded(answers, device)
        with self.accelerator.autocast():
            policy = fast_forward.read_answers(self.model, rows, device, with_values=True)
            with reference.frozen_model(self) as frozen:
                ref_log_probs = fast_forward.read_answers(frozen, rows, device).log_probs
        assert policy.values is not None and policy.entropy is not None
        kl = policy.log_probs - ref_log_probs
        cut_off = torch.tensor([not rollout.ended for rollout in self.rollouts], device=device)
        rewards = maths.shaped_rewards(
            scores - cut_off * (config.missing_eos_penalty or 0), kl, mask, self.kl_coef
        )
        advantages, returns = maths.gae(rewards, policy.values, mask, config.gamma, config.lam)
        own = [
            kl.sum(1),
            *(part[mask.bool()] for part in (advantages, policy.values, returns, policy.entropy)),
        ]
        everyone = map(torch.cat, zip(*strategy.gather([part.cpu() for part in own]), strict=True))
        all_kl, all_advantages, all_values, all_returns, all_entropy = everyone
        if config.whiten_advantages:
            advantages = maths.whiten(advantages, mask, all_advantages)
        fit = maths.explained_variance(all_values, all_returns)
        self.tally.add(
            {"kl": all_kl.mean().item(), "entropy": all_entropy.mean().item(), "explained_variance": fit}, 1
        )
        prompt_ids, prompt_mask = packing.padded(prompts, device)
        experience = Experience(
            prompt_ids=prompt_ids,
            prompt_mask=prompt_mask,
            completion_ids=answer_ids,
            completion_mask=mask,
            log_probs=policy.log_probs,
            ref_log_probs=ref_log_probs,
            values=policy.values,
            rewards=rewards,
            advantages=advantages,
            returns=returns,
            scores=scores,
        )
        self._record(answers, kl, advantages)
        return experience, all_kl.mean().item()

    def _compute_loss(self, model: Any, inputs: tuple[Experience, list[Tokens]]) -> Tensor:
        config, (old, text) = self.job.config, inputs
        rows = [
            Tokens(tuple(prompt[: sum(prompt_mask)]), tuple(answer[: sum(answer_mask)]))
            for prompt, prompt_mask, answer, answer_mask in zip(
                *(t.tolist() for t in old._tensors()[:4]), strict=True
            )
        ]
        reading = fast_forward.read_answers(model, rows + text, self.args.device, with_values=True)
        assert reading.values is not None
        here = slice(len(rows)), slice(max(len(row.answer) for row in rows))
        log_probs, mask = reading.log_probs[here], old.completion_mask[here]
        policy, clipped = maths.policy_loss(
            log_probs, old.log_probs[here], old.advantages[here], config.epsilon
        )
        value = maths.value_loss(
            reading.values[here], old.values[here], old.returns[here], config.cliprange_value
        )
        moved = (log_probs - old.log_probs[here]).detach()
        parts = {
            "policy_loss": policy,
            "value_loss": value,
            "clip_ratio/region_mean": clipped,
            "ratio": moved.exp(),
        }
        # Each token of the minibatch counts the same, however it is cut into batches and ranks.
        shares = {name: (part * mask).sum() / self._minibatch_tokens for name, part in parts.items()}
        loss = shares["policy_loss"] + config.vf_coef * shares["value_loss"]
        if text:
            total = sum(len(row.answer) for row in text) * config.gradient_accumulation_steps
            shares["ptx_loss"] = -reading.log_probs[len(rows) :].sum() / total
            loss = loss + config.ptx_coef * shares["ptx_loss"]
        for name, share in {**shares, "loss": loss}.items():
            self._step_metrics[name] = self._step_metrics.get(name, 0.0) + share.item()
        return loss

    def _serve(self, minibatch: Experience, rng: random.Random) -> None:
        """Line a minibatch up as the batches of Trainer's next step, with a block of text a rollout."""
        size, counts = self.job.config.batch_size, strategy.gather(int(minibatch.completion_mask.sum()))
        self._minibatch_tokens, self._step_metrics = sum(counts) / len(counts), {}
        blocks = rng.choices(self.ptx_blocks, k=len(minibatch)) if self.ptx_blocks else []
        text = [Tokens(block[:1], block[1:]) for block in blocks]
        self._batches = (
            (minibatch[i : i + size], text[i : i + size]) for i in range(0, len(minibatch), size)
        )

    def _prepare_inputs(self, unused: Any) -> tuple[Experience, list[Tokens]]:
        return next(self._batches)

    def get_train_dataloader(self) -> Any:
        """Batches come from the buffer. Trainer only needs something of the right length to count."""
        batches: Any = range(self.args.max_steps * self.args.gradient_accumulation_steps)
        return DataLoader(batches, collate_fn=lambda _: {})

    def tell(self, event: str, *details: Any) -> None:
        for hook in self.hooks:
            getattr(hook, event)(*details)

    def save_more(self, checkpoint: Path) -> None:
        # DeepSpeed's own checkpoint already holds every trained weight.
        trained = (
            {}
            if self.is_deepspeed_enabled
            else dict(fast_forward.inner(self.model).critic.named_parameters())
        )
        weights = {
            n: getattr(w, "full_tensor", w.detach)().cpu() for n, w in trained.items() if w.requires_grad
        }
        if self.job.ranks.leader:
            save_file(weights, checkpoint / "critic.safetensors")
            (checkpoint / "ppo.json").write_text(json.dumps({"kl_coef": self.kl_coef}))

    def load_more(self, checkpoint: Path) -> None:
        fast_forward.inner(self.model).critic.load_state_dict(
            load_file(checkpoint / "critic.safetensors"), strict=False
        )
        self.kl_coef = json.loads((checkpoint / "ppo.json").read_text())["kl_coef"]

    def _record(self, answers: Sequence[list[int]], kl: Tensor, advantages: Tensor) -> None:
        """Keep the batch's rollouts for the dashboard, the best and worst of them token by token."""
        if not self.job.ranks.leader:
            return
        ranked = sorted(range(len(answers)), key=lambda row: self.rollouts[row].score)
        for row in {*ranked[:_DETAILED_ROLLOUTS], *ranked[-_DETAILED_ROLLOUTS:]}:
            own_kl, own_advantages = (
                [round(x, 4) for x in t[row, : len(answers[row])].tolist()] for t in (kl, advantages)
            )
            tokens = [self.job.tokenizer.decode([token]) for token in answers[row]]
            self.rollouts[row] = replace(
                self.rollouts[row], tokens=tokens, kl=own_kl, advantages=own_advantages
            )
        self.job.folder.rollouts.append(self.rollouts)

    @contextmanager
    def _frozen_models_at_hand(self) -> Iterator[None]:
        """With `offload_frozen`, they are on the accelerator only inside this block."""
        if not self.job.config.offload_frozen:
            yield
            return
        held = chain(
            [None if self.job.ranks.sharded else self.ref_model],
            (getattr(s, "model", None) for s in self.scorers),
        )
        models = [model for model in held if isinstance(model, torch.nn.Module)]
        for model in models:
            model.to(self.args.device)
        yield
        for model in models:
            model.to("cpu")
        loading.free_memory()

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        with self._frozen_models_at_hand():
            return super().evaluate(*args, **kwargs)


class _Driver(TrainerCallback):
    """Moves the episode on as Trainer takes its steps."""

    def __init__(self, trainer: PPOTrainer) -> None:
        self._trainer = trainer
        self._episode: Iterator[None] = iter([])

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self._trainer.tell("on_fit_start")

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        number, steps_in = divmod(state.global_step, self._trainer.episode_steps)
        if steps_in == 0:
            self._episode = self._trainer.episode(number)
            next(self._episode)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        trainer = self._trainer
        trainer.tally.add({name: value for name, value in trainer._step_metrics.items() if name != "loss"}, 1)
        next(self._episode, None)
        if trainer.hooks and any(strategy.gather(any(hook._stopping for hook in trainer.hooks))):
            control.should_training_stop = control.should_save = True

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self._trainer.tell("on_fit_end")


def build(job: Job[PPOConfig]) -> PPOTrainer:
    model = job.load_language_model()
    renderer = job.renderer(model)
    # A model that continues raw text has no reason to end.
    job.choose(per_device_train_batch_size=job.config.batch_size, missing_eos_penalty=float(renderer.chat))
    config = job.config
    episode_rollouts = config.rollout_batches * config.rollout_batch_size * job.ranks.count
    episode_steps = config.num_ppo_epochs * config.steps_a_pass
    episodes, steps = online.budget(job, episode_rollouts, episode_steps)
    # GRPO's checks on groups must pass, and any beta above 0 makes it keep a reference. PPO uses neither.
    unused = {
        "num_generations": 2,
        "generation_batch_size": 2 * config.batch_size * job.ranks.count,
        "beta": 1.0,
    }
    args = online.arguments(job, steps, **unused)
    trainer = PPOTrainer(job, model, args, online.schedule(job, episodes * episode_rollouts), episode_steps)
    fast_forward.speed_up(trainer, job, config.temperature)
    fast_forward.inner(trainer.model).critic = critic.build(job, model).to(model.device)
    blocks = pretrain.blocks(job.data.ptx, renderer, min(_PTX_BLOCK, job.max_length(model)))
    trainer.ptx_blocks = blocks[:-1] or blocks  # The last is shorter, and would weigh more a token.
    if start := checkpoints.latest(job.folder):
        trainer.load_more(checkpoints.path_of(job.folder, start.step))
    return trainer
