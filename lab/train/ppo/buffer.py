"""PPO's rollout buffer."""

import random
import warnings
from collections import deque
from collections.abc import Iterator, Sequence

import torch

from lab.train.ppo.experience import Experience


class ExperienceBuffer:
    """Holds single rollouts, and hands them back as batches on `device`."""

    def __init__(
        self, device: torch.device | str = "cpu", limit: int | None = None, *, offload: bool = False
    ) -> None:
        self._device = device
        self._storage = "cpu" if offload else device
        self._rollouts: deque[Experience] = deque(maxlen=limit)

    def __len__(self) -> int:
        return len(self._rollouts)

    def __getitem__(self, index: int) -> Experience:
        return self._rollouts[index].to(self._device)

    def append(self, batch: Experience) -> None:
        limit = self._rollouts.maxlen
        if limit and (excess := len(self) + len(batch) - limit) > 0:
            warnings.warn(
                f"The experience buffer holds {limit} rollouts, so the oldest {excess} were dropped.",
                stacklevel=2,
            )
        stored = batch.to(self._storage)
        self._rollouts.extend(stored[row] for row in range(len(stored)))

    def sample(self, size: int, rng: random.Random) -> Experience:
        """A batch drawn without replacement."""
        return self._batch(rng.sample(self._rollouts, size))

    def epoch(self, size: int, rng: random.Random) -> Iterator[Experience]:
        """Every rollout once, in shuffled batches."""
        shuffled = rng.sample(self._rollouts, len(self))
        return (self._batch(shuffled[start : start + size]) for start in range(0, len(shuffled), size))

    def clear(self) -> None:
        self._rollouts.clear()

    def _batch(self, rollouts: Sequence[Experience]) -> Experience:
        return Experience._join(rollouts).to(self._device)
