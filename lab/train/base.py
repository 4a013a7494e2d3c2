"""What the lab changes in every TRL trainer: its data arrives ready, and its checkpoints are whole."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers import Trainer

from lab.models.language import LanguageModel
from lab.runs import checkpoints
from lab.train import strategy
from lab.train.job import Job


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
    """Comes before a TRL trainer among a stage's bases."""

    control: Any

    def __init__(self, job: Job[Any], *args: Any, **kwargs: Any) -> None:
        self.job = job
        self.tally = MetricMeans()
        self.writer: LanguageModel | None = None
        """The model as something that answers prompts, in the stages where it is one."""
        super().__init__(*args, processing_class=job.tokenizer, **kwargs)
        if job.config.qlora:  # TRL narrows the adapter to bfloat16, in which small updates round away.
            for weight in self.model.parameters():
                if weight.requires_grad:
                    weight.data = weight.data.float()

    def train(self, *args: Any, **kwargs: Any) -> Any:
        # TRL counts tokens on the trainer, which no checkpoint holds.
        points = self.job.folder.metrics.read()
        self._total_train_tokens = max(
            (int(point.values.get("num_tokens", 0)) for point in points), default=0
        )
        return super().train(*args, **kwargs)

    def answers_prompts(self) -> None:
        self.writer = LanguageModel(self.model, self.job.renderer(self.model), sharded=self.job.ranks.sharded)

    @contextmanager
    def generating(self) -> Iterator[LanguageModel]:
        assert self.writer
        was_training = self.model.training
        self.model.eval()
        try:
            with self.accelerator.autocast():
                yield self.writer
        finally:
            self.model.train(was_training)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        prefix = "" if self.model.training else "eval_"
        logs.update({prefix + name: value for name, value in self.tally.take().items()})
        super().log(logs, start_time)

    def report_validation(self, metrics: dict[str, float]) -> dict[str, float]:
        """The end of an `evaluate` that a stage does its own way."""
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def save_more(self, checkpoint: Path) -> None:
        """Add to a checkpoint whatever Trainer does not know of."""

    def before_publishing(self) -> dict[str, Any]:
        """Called on every rank when training is over. It gives entries for the saved model's config."""
        return {}

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """`lab save` writes the card, with lineage and verdict."""

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        return dataset

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        folder, step = self.job.folder, self.state.global_step
        try:
            super()._save_checkpoint(model, trial)
            self.save_more(checkpoints.path_of(folder, step))
            strategy.gather(None)
            if self.job.ranks.leader:
                final = self.control.should_training_stop and not folder.stop_request.exists()
                checkpoints.seal(folder, step, final=final or step >= self.state.max_steps)
        except Exception:
            # If the disk is full, this gives back the room that votes and the run's status need.
            checkpoints.keep_only(folder, {found.step for found in checkpoints.whole(folder)})
            raise
