"""What the lab changes in every TRL trainer: data arrives tokenized, and checkpoints are atomic."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import Trainer

from lab.errors import LabError
from lab.models import loading
from lab.models.forward import packing
from lab.models.forward.prefix import KeptPrefix
from lab.models.forward.tree import common_prefix
from lab.models.language import LanguageModel
from lab.models.layers import disable_dropout
from lab.models.render import Ids
from lab.progress import counting
from lab.runs import checkpoints
from lab.train import anchor, sharding, strategy
from lab.train.fast_forward import unwrap_peft
from lab.train.job import Job
from lab.train.spares import Spares
from lab.types import user_turn

VALIDATING = "Validating, in batches"


class MetricMeans:
    """Weighted means of metrics, over batches and over ranks."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, float]] = {}

    def add(self, metrics: Mapping[str, float], weight: float) -> None:
        for name, value in metrics.items():
            total, weights = self._sums.get(name, (0.0, 0.0))
            self._sums[name] = (total + value * weight, weights + weight)

    def take(self) -> dict[str, float]:
        """The means since the last call. Every rank must call it."""
        parts: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for sums in strategy.gather(self._sums):
            for name, part in sums.items():
                parts[name].append(part)
        self._sums = {}
        totals = {name: [sum(column) for column in zip(*own, strict=True)] for name, own in parts.items()}
        return {name: total / weights for name, (total, weights) in totals.items() if weights}


class LabTrainer(Trainer):
    """A mixin: it comes before the TRL trainer among a stage's bases."""

    control: Any
    episode_steps = 1
    """A checkpoint can be saved only after a multiple of so many steps."""

    def __init__(self, job: Job[Any], *args: Any, **kwargs: Any) -> None:
        self.job = job
        self.metric_means = MetricMeans()
        self.engine: LanguageModel | None = None
        """Generates with the model in training. None for a reward model."""
        self.anchor: anchor.Anchor | None = None
        self.opening: Ids = ()
        """What the run's prompts begin with, unless they have a system turn of their own."""
        with sharding.reference_loading(self, job.config, job.ranks):
            super().__init__(*args, processing_class=job.tokenizer, **kwargs)
        if getattr(self.args, "disable_dropout", False):
            disable_dropout(self.model)
        packing.set_budget(kwargs["model"].base_model, job.plan.budget)
        if job.config.qlora:  # TRL 1.20's __init__ casts the adapter to bf16, where small updates round away.
            for weight in self.model.parameters():
                if weight.requires_grad:
                    weight.data = weight.data.float()

    def train(self, *args: Any, **kwargs: Any) -> Any:
        # TRL 1.20 keeps its token count on the trainer, outside the checkpointed TrainerState.
        counts = (int(point.values.get("num_tokens", 0)) for point in self.job.folder.metrics.read())
        self._total_train_tokens = max(counts, default=0)
        self._spares = Spares(self.job)
        return super().train(*args, **kwargs)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        prefix = KeptPrefix(self.opening if self._can_keep_prefix else (), trains=True)
        with prefix.serving(unwrap_peft(self.model).base_model):
            if self.anchor and self.accelerator.sync_gradients:
                self.anchor.pull(model)
            loss = self.take_gradients(model, inputs, num_items_in_batch)
        prefix.finish()
        return loss

    def take_gradients(self, model: Any, inputs: Any, num_items_in_batch: Any) -> Tensor:
        return super().training_step(model, inputs, num_items_in_batch)

    @property
    def _can_keep_prefix(self) -> bool:
        """Ranks add up their gradients in the last backward pass, and offloading forgets an earlier pass's
        activations. With no LoRA, the prefix would hold a second bf16 copy of the weights.
        """
        offloads = getattr(self.args, "activation_offloading", False)
        return self.job.ranks.world_size == 1 and bool(self.job.config.lora) and not offloads

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        self._validated = counting(VALIDATING, range(len(dataloader)))
        outcome = super().evaluation_loop(dataloader, *args, **kwargs)
        next(self._validated, None)
        return outcome

    def prediction_step(self, *args: Any, **kwargs: Any) -> Any:
        next(self._validated, None)
        return super().prediction_step(*args, **kwargs)

    def attach_engine_and_anchor(self) -> None:
        """For a language model, once `fast_forward.install` has given it its forward pass."""
        self.engine = LanguageModel(self.model, self.job.renderer(self.model), sharded=self.job.ranks.sharded)
        self.opening = common_prefix(self.engine.renderer.prompt_ids(user_turn(text)) for text in "aZ")
        if self.job.config.anchor:
            self.anchor = anchor.attach(self)

    @contextmanager
    def generating(self) -> Iterator[LanguageModel]:
        assert self.engine
        was_training = self.model.training
        self.model.eval()
        try:
            with self.accelerator.autocast():
                yield self.engine
        finally:
            self.model.train(was_training)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        prefix = "" if self.model.training else "eval_"
        logs.update({prefix + name: value for name, value in self.metric_means.take().items()})
        super().log(logs, start_time)

    def report_validation(self, metrics: dict[str, float]) -> dict[str, float]:
        """Log and fire `on_evaluate`, for a stage that overrides `evaluate`."""
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def save_more(self, checkpoint: Path) -> None:
        """Add state that Trainer does not checkpoint."""

    def before_publishing(self) -> dict[str, Any]:
        """Called on every rank when training is over. It returns entries for the saved model's config."""
        return {}

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """`lab save` writes the card, with lineage and verdict."""

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        return dataset

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        if self._checkpoints_are_models:
            self._load_weights(resume_from_checkpoint)
        else:
            super()._load_from_checkpoint(resume_from_checkpoint, model)

    def _load_best_model(self) -> None:
        if self._checkpoints_are_models:
            self._load_weights(str(self.state.best_model_checkpoint))
        else:
            super()._load_best_model()

    @property
    def _checkpoints_are_models(self) -> bool:
        return not (self.job.config.lora or self.job.ranks.sharded)

    def _load_weights(self, checkpoint: str) -> None:
        """`save_pretrained` gives weights the hub's names, which only `from_pretrained` maps back.

        transformers 5.27's Trainer calls `load_state_dict(strict=False)`, and so skips all that were renamed.
        """
        saved, found = type(self.model).from_pretrained(
            checkpoint, dtype=torch.float32, output_loading_info=True, **loading.WEIGHTS_ONLY
        )
        if missing := sorted(found["missing_keys"]):
            raise LabError(
                f"{checkpoint} is damaged: it lacks {missing[0]}. Delete that folder, then resume."
            )
        self.model.load_state_dict(saved.state_dict(), strict=False)  # PPO's critic is restored apart.

    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        super()._maybe_log_save_evaluate(*args, **kwargs)
        can_save = self.state.global_step % self.episode_steps == 0 and not self.control.should_training_stop
        if can_save and self._spares.due(self.state.global_step):
            self._save_checkpoint(self.model_wrapped, None, spare=True)

    def _save_checkpoint(self, model: Any, trial: Any, *, spare: bool = False) -> None:
        folder, step = self.job.folder, self.state.global_step
        try:
            with self._spares.timing(step):
                super()._save_checkpoint(model, trial)
                self.save_more(checkpoints.path_of(folder, step))
                strategy.barrier()
                if self.job.ranks.is_main:
                    ended = self.control.should_training_stop and not folder.stop_request.exists()
                    checkpoints.seal(folder, step, final=ended or step >= self.state.max_steps, spare=spare)
            if spare and self.job.ranks.is_main:
                checkpoints.drop_spares(folder, before=step)
        except Exception:
            # If the disk is full, this frees the space that votes and the run's status need.
            checkpoints.keep_only(folder, {found.step for found in checkpoints.whole(folder)})
            raise
