"""A model's strength: linear interpolation from its starting weights, as in WARP (arXiv 2406.16768).

For a LoRA adapter this equals scaling the adapter.
"""

import torch

from lab.models import language, loading, merging
from lab.models.adapter import Adapter


class Blend:
    """A `model` that can be set anywhere on the line from the model at `start` to that at `trained`."""

    def __init__(self, start: str, trained: str, device: torch.device | None = None) -> None:
        self.model = language.load_model(trained, device)
        self._adapter = Adapter.at(trained) if loading.stays_unmerged(trained) else None
        self._ends = [] if self._adapter else [merging.Weights(source) for source in (start, trained)]

    @torch.no_grad()
    def set(self, share: float) -> None:
        if self._adapter:
            self._adapter.rescale(self.model, share)
            return
        start, trained = self._ends
        for name, weight in self.model.named_parameters():
            weight.copy_(torch.lerp(start[name], trained[name], share))
