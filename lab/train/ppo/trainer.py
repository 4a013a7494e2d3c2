"""PPO (Schulman et al. 2017, arXiv:1707.06347) for RLHF, with InstructGPT's per-token KL penalty and its
pretraining mix, "ptx" (Ouyang et al. 2022, arXiv:2203.02155).

GRPOTrainer supplies reward dispatch, the optimizer loop, checkpoints and distribution. Its buffer,
advantages and loss are replaced, and its own KL term is unused: here KL is part of the reward.
"""

import json
import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import TrainerCallback

from lab.config.stages import PPOConfig
from lab.models import loading
from lab.models.forward import packing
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
        self.score_offset: float | None = None
        """Subtracted from every score: by how much the first batch's were above the critic's values."""
        self.hooks: list[PPOCallback] = job.callbacks(PPOCallback)
        self.ptx_blocks: list[Ids] = []
        self._batches: Iterator[tuple[Experience, list[Tokens]]] = iter([])
        self._minibatch_tokens = 0.0
        self._step_metrics: dict[str, float] = {}
        self.add_callback(_EpisodeCallback(self))

    @property
    def _critic(self) -> torch.nn.Module:
        return fast_forward.unwrap_peft(self.model).critic

    def episode(self, number: int) -> Iterator[None]:
        """Rollout, then optimisation. It yields wherever Trainer is to take an optimizer step."""
        config, ranks = self.job.config, self.job.ranks
        rng = random.Random(f"{config.seed} {number} {ranks.rank}")
        self.call_hooks("on_episode_start", number)

        # 1. Make experience with the current policy, and buffer it.
        started, kls = online.clock(self.args.device), []
        with self._frozen_models_on_device():
            for batch in range(config.rollout_batches):
                self.call_hooks("on_make_experience_start")
                experience, kl = self.make_experience(number * config.rollout_batches + batch)
                self.call_hooks("on_make_experience_end", experience)
                self.buffer.append(experience)
                kls.append(kl)
        learning = online.clock(self.args.device)
        sampled = (number + 1) * config.rollout_batches * config.rollout_batch_size * ranks.world_size
        metrics = {"episode": number, "rollouts": sampled, "kl_coef": self.kl_coef}
        self.metric_means.add({**metrics, "time/generate": learning - started}, 1)

        # 2. Learn from it: several epochs of minibatches, an optimizer step each.
        for epoch in range(config.num_ppo_epochs):
            self.call_hooks("on_learn_epoch_start", epoch)
            for minibatch in self.buffer.epoch(config.batch_size * config.gradient_accumulation_steps, rng):
                self.call_hooks("on_learn_batch_start")
                self._queue_minibatch(minibatch, rng)
                yield
                self.call_hooks("on_learn_batch_end", self._step_metrics, minibatch)
            self.call_hooks("on_learn_epoch_end", epoch)
        self.metric_means.add({"time/learn": online.clock(self.args.device) - learning}, 1)

        # 3. Clear: the policy has moved on, so this experience is stale.
        self.buffer.clear()
        if config.kl_target:
            self.kl_coef = maths.adapted_beta(self.kl_coef, sum(kls) / len(kls), config.kl_target)
        self.call_hooks("on_episode_end", number)

    @torch.no_grad()
    def make_experience(self, batch: int) -> tuple[Experience, float]:
        """The run's `batch`-th batch of rollouts, and its mean KL over all ranks."""
        config, ranks, device = self.job.config, self.job.ranks, self.args.device
        first = (batch * ranks.world_size + ranks.rank) * config.rollout_batch_size
        self.model.train()
        prompts, answers, scores = self.roll_out(range(first, first + config.rollout_batch_size))
        rows = [Tokens(tuple(prompt), tuple(answer)) for prompt, answer in zip(prompts, answers, strict=True)]
        answer_ids, mask = packing.padded(answers, device)
        with self.accelerator.autocast():
            policy = fast_forward.forward_answers(self.model, rows, device, with_values=True)
            with reference.frozen_model(self) as ref_model:
                ref_log_probs = fast_forward.forward_answers(ref_model, rows, device).log_probs
        assert policy.values is not None and policy.entropy is not None
        kl = policy.log_probs - ref_log_probs  # k1 in Schulman 2020, "Approximating KL Divergence"
        truncated = torch.tensor([not rollout.ended for rollout in self.rollouts], device=device)
        if self.score_offset is None:
            gaps = scores - policy.values.gather(1, mask.sum(1, keepdim=True) - 1)[:, 0]
            offset = torch.cat(strategy.gather(gaps[~scores.isnan()].cpu())).mean().item()
            self.score_offset = None if math.isnan(offset) else offset
        penalised = scores - (self.score_offset or 0) - truncated * (config.missing_eos_penalty or 0)
        scored = maths.scored_tokens(scores, mask)
        rewards = maths.shaped_rewards(penalised.nan_to_num(), kl, mask, self.kl_coef) * scored
        advantages, returns = maths.gae(rewards, policy.values, scored, config.gamma, config.lam)
        per_token = (part[scored.bool()] for part in (advantages, policy.values, returns))
        local = [part.cpu() for part in (kl.sum(1), *per_token, policy.entropy[mask.bool()])]
        gathered = map(torch.cat, zip(*strategy.gather(local), strict=True))
        all_kl, all_advantages, all_values, all_returns, all_entropy = gathered
        if config.whiten_advantages and len(all_advantages):
            advantages = maths.whiten(advantages, scored, all_advantages)
        mean_kl, explained = all_kl.mean().item(), maths.explained_variance(all_values, all_returns)
        metrics = {"kl": mean_kl, "entropy": all_entropy.mean().item(), "explained_variance": explained}
        self.metric_means.add(metrics, 1)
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
        self._log_rollouts(answers, kl, advantages)
        return experience, mean_kl

    def _compute_loss(self, model: Any, inputs: tuple[Experience, list[Tokens]]) -> Tensor:
        config, (old, ptx) = self.job.config, inputs
        prompts = _unpadded(old.prompt_ids, old.prompt_mask)
        rows = list(map(Tokens, prompts, _unpadded(old.completion_ids, old.completion_mask)))
        outputs = fast_forward.forward_answers(
            model, rows + ptx, self.args.device, with_values=True, untempered_rows=len(ptx)
        )
        assert outputs.values is not None
        rl = slice(len(rows)), slice(max(len(row.answer) for row in rows))  # Without the ptx rows.
        log_probs, values, mask = outputs.log_probs[rl], outputs.values[rl], old.completion_mask[rl]
        policy, clipped = maths.policy_loss(log_probs, old.log_probs[rl], old.advantages[rl], config.epsilon)
        value = maths.value_loss(values, old.values[rl], old.returns[rl], config.cliprange_value)
        ratio = (log_probs - old.log_probs[rl]).detach().exp()
        parts = {
            "policy_loss": policy,
            "value_loss": value * maths.scored_tokens(old.scores[rl[0]], mask),
            "clip_ratio/region_mean": clipped,
            "ratio": ratio,
        }
        # A token-level mean over the minibatch, however it is split into micro-batches and ranks.
        means = {name: (part * mask).sum() / self._minibatch_tokens for name, part in parts.items()}
        loss = means["policy_loss"] + config.vf_coef * means["value_loss"]
        if ptx:
            total = sum(len(row.answer) for row in ptx) * config.gradient_accumulation_steps
            means["ptx_loss"] = -outputs.log_probs[len(rows) :].sum() / total
            loss = loss + config.ptx_coef * means["ptx_loss"]
        for name, mean in {**means, "loss": loss}.items():
            self._step_metrics[name] = self._step_metrics.get(name, 0.0) + mean.item()
        return loss

    def _queue_minibatch(self, minibatch: Experience, rng: random.Random) -> None:
        """Split a minibatch into the micro-batches of Trainer's next step, with one ptx block per rollout."""
        size, counts = self.job.config.batch_size, strategy.gather(int(minibatch.completion_mask.sum()))
        self._minibatch_tokens, self._step_metrics = sum(counts) / len(counts), {}
        blocks = rng.choices(self.ptx_blocks, k=len(minibatch)) if self.ptx_blocks else []
        ptx = [Tokens(block[:1], block[1:]) for block in blocks]
        starts = range(0, len(minibatch), size)
        self._batches = ((minibatch[i : i + size], ptx[i : i + size]) for i in starts)

    def _prepare_inputs(self, unused: Any) -> tuple[Experience, list[Tokens]]:
        return next(self._batches)

    def get_train_dataloader(self) -> Any:
        """Batches come from the buffer. Trainer only needs something of the right length to count."""
        batches: Any = range(self.args.max_steps * self.args.gradient_accumulation_steps)
        return DataLoader(batches, collate_fn=lambda _: {})

    def call_hooks(self, event: str, *details: Any) -> None:
        for hook in self.hooks:
            getattr(hook, event)(*details)

    def save_more(self, checkpoint: Path) -> None:
        # DeepSpeed's own checkpoint already holds every trained weight.
        trained = {} if self.is_deepspeed_enabled else dict(self._critic.named_parameters())
        weights = {
            n: getattr(w, "full_tensor", w.detach)().cpu() for n, w in trained.items() if w.requires_grad
        }
        if self.job.ranks.is_main:
            save_file(weights, checkpoint / "critic.safetensors")
            state = {"kl_coef": self.kl_coef, "score_offset": self.score_offset}
            (checkpoint / "ppo.json").write_text(json.dumps(state))

    def load_more(self, checkpoint: Path) -> None:
        self._critic.load_state_dict(load_file(checkpoint / "critic.safetensors"), strict=False)
        state = json.loads((checkpoint / "ppo.json").read_text())
        self.kl_coef, self.score_offset = state["kl_coef"], state["score_offset"]

    def _log_rollouts(self, answers: Sequence[list[int]], kl: Tensor, advantages: Tensor) -> None:
        """Keep the batch's rollouts for the dashboard, with per-token detail for the best and worst."""
        if not self.job.ranks.is_main:
            return
        scored = (row for row, rollout in enumerate(self.rollouts) if not math.isnan(rollout.score))
        ranked = sorted(scored, key=lambda row: self.rollouts[row].score)
        for row in {*ranked[:_DETAILED_ROLLOUTS], *ranked[-_DETAILED_ROLLOUTS:]}:
            length = len(answers[row])
            row_kl, row_adv = ([round(x, 4) for x in t[row, :length].tolist()] for t in (kl, advantages))
            tokens = [self.job.tokenizer.decode([token]) for token in answers[row]]
            self.rollouts[row] = replace(self.rollouts[row], tokens=tokens, kl=row_kl, advantages=row_adv)
        self.job.folder.rollouts.append(self.rollouts)

    @contextmanager
    def _frozen_models_on_device(self) -> Iterator[None]:
        """With `offload_frozen`, the reference and reward models are on the GPU only inside this block."""
        if not self.job.config.offload_frozen:
            yield
            return
        held = [getattr(scorer, "model", None) for scorer in self.job.scorers]
        held.append(None if self.job.ranks.sharded else self.ref_model)
        models = [model for model in held if isinstance(model, torch.nn.Module)]
        for model in models:
            model.to(self.args.device)
        yield
        for model in models:
            model.to("cpu")
        loading.free_memory()

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        with self._frozen_models_on_device():
            return super().evaluate(*args, **kwargs)


class _EpisodeCallback(TrainerCallback):
    """Advances the `episode` generator as Trainer takes its steps."""

    def __init__(self, trainer: PPOTrainer) -> None:
        self._trainer = trainer
        self._episode: Iterator[None] = iter([])

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self._trainer.call_hooks("on_fit_start")

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        number, steps_in = divmod(state.global_step, self._trainer.episode_steps)
        if steps_in == 0:
            self._episode = self._trainer.episode(number)
            next(self._episode)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        trainer = self._trainer
        trainer.metric_means.add({k: v for k, v in trainer._step_metrics.items() if k != "loss"}, 1)
        next(self._episode, None)
        if trainer.hooks and any(strategy.gather(any(hook._stopping for hook in trainer.hooks))):
            control.should_training_stop = control.should_save = True

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self._trainer.call_hooks("on_fit_end")


def _unpadded(ids: Tensor, mask: Tensor) -> list[Ids]:
    return [tuple(row[:length]) for row, length in zip(ids.tolist(), mask.sum(1).tolist(), strict=True)]


def build(job: Job[PPOConfig]) -> PPOTrainer:
    model = job.load_language_model()
    renderer = job.renderer(model)
    # The EOS trick (Huang et al. 2024, arXiv:2403.17031), except for a base model, which need not end.
    job.choose(per_device_train_batch_size=job.config.batch_size, missing_eos_penalty=float(renderer.chat))
    config = job.config
    episode_rollouts = config.rollout_batches * config.rollout_batch_size * job.ranks.world_size
    episode_steps = config.num_ppo_epochs * config.steps_per_epoch
    episodes, steps = online.budget(job, episode_rollouts, episode_steps)
    # Only for TRL 1.20: GRPOConfig checks the group size, and beta=0 would load no reference model.
    unused = {
        "num_generations": 2,
        "generation_batch_size": 2 * config.batch_size * job.ranks.world_size,
        "beta": 1.0,
    }
    args = online.arguments(job, steps, **unused)
    trainer = PPOTrainer(job, model, args, episodes * episode_rollouts, episode_steps)
    fast_forward.install(trainer, job, config.temperature)
    trainer.attach_engine_and_anchor()
    value_model = critic.build(job, model)
    # Under FSDP the policy may be on the meta device, where the critic's buffers would be lost.
    value_model = value_model if config.strategy == "fsdp" else value_model.to(model.device)
    fast_forward.unwrap_peft(trainer.model).critic = value_model
    blocks = pretrain.blocks(job.data.ptx, renderer, min(_PTX_BLOCK, job.max_length(model)))
    trainer.ptx_blocks = blocks[:-1] or blocks  # The last is shorter, and would weigh more per token.
    if start := checkpoints.latest(job.folder):
        trainer.load_more(checkpoints.path_of(job.folder, start.step))
    return trainer
