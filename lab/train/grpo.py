"""GRPO (Shao et al. 2024, arXiv:2402.03300), with TRL's advantages, losses and k3 KL estimator."""

from typing import Any

from lab.config.stages import GRPOConfig
from lab.train import fast_forward, online
from lab.train.job import Job
from lab.train.online import OnlineTrainer
from lab.types import as_text


class GRPOTrainer(OnlineTrainer):
    _learning_since: float | None = None

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        started = online.clock(self.args.device)
        batch = super()._generate_and_score_completions(inputs)
        asked = [self._prompt_at(row) for row in self._logs["prompt"]]  # For log_completions.
        self._logs["prompt"].clear()
        self._logs["prompt"].extend(map(as_text, asked))
        if self.job.ranks.is_main:
            self.job.folder.rollouts.append(self.rollouts)
        self._learning_since = online.clock(self.args.device)
        episodes = self.state.global_step // self.episode_steps + 1
        sampled = episodes * self.job.config.rollout_batch_size * self.job.ranks.world_size
        self.metric_means.add({"time/generate": self._learning_since - started, "rollouts": sampled}, 1)
        return batch

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if self._learning_since and self.state.global_step % self.episode_steps == 0:
            logs["time/learn"] = online.clock(self.args.device) - self._learning_since
            self._learning_since = None
        super().log(logs, start_time)


def build(job: Job[GRPOConfig]) -> GRPOTrainer:
    model = job.load_language_model()
    job.choose(per_device_train_batch_size=job.config.batch_size)
    config = job.config
    episode_rollouts = config.rollout_batch_size * job.ranks.world_size
    episode_steps = config.steps_per_epoch * config.trl.get("num_iterations", 1)
    episodes, steps = online.budget(job, episode_rollouts, episode_steps)
    args = online.arguments(job, steps, generation_batch_size=episode_rollouts)
    prompts = episodes * episode_rollouts // config.num_generations
    trainer = GRPOTrainer(job, model, args, prompts, episode_steps)
    needs_trl_head = args.entropy_coef or args.use_adaptive_entropy or args.cast_lm_head_to_fp32
    obstacle = "an option needs TRL's own LM head" if needs_trl_head else None
    fast_forward.install(trainer, job, config.temperature, obstacle)
    trainer.attach_engine_and_anchor()
    return trainer
