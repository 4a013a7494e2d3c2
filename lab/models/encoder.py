"""Sentence embeddings by mean pooling (Reimers and Gurevych 2019, arXiv 1908.10084)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import AutoModel

from lab.models import loading
from lab.models.precision import Precision

_BATCH = 16
_MAX_LENGTH = 256


class SentenceEncoder:
    """A `Similarity`. It stays on the CPU, so that it takes no memory from the model being checked."""

    def __init__(self, source: str, name: str) -> None:
        self.name = name
        self._tokenizer = loading.load_tokenizer(source)
        dtype = Precision.of_model(source, torch.device("cpu")).dtype
        self._model = loading.load_weights(AutoModel, source, dtype)

    def __call__(self, firsts: Sequence[str], seconds: Sequence[str]) -> list[float]:
        return torch.cosine_similarity(self._embed(firsts), self._embed(seconds)).tolist()

    @torch.no_grad()
    def _embed(self, texts: Sequence[str]) -> Tensor:
        limit = min(_MAX_LENGTH, loading.context_length(self._model.config))
        sums = []
        for start in range(0, len(texts), _BATCH):
            batch = list(texts[start : start + _BATCH])
            inputs = self._tokenizer(
                batch, padding=True, truncation=True, max_length=limit, return_tensors="pt"
            )
            states = self._model(**inputs).last_hidden_state.float()
            sums.append((states * inputs["attention_mask"][..., None]).sum(1))
        return torch.cat(sums)
