"""Models that score an answer: the lab's reward runs, and classifiers from anywhere."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from lab.errors import LabError, PromptTooLong, Remedy, unknown
from lab.models import loading
from lab.models.forward import packing
from lab.models.forward.tree import Read
from lab.models.precision import Precision
from lab.models.render import PairRenderer, Renderer, Tokens
from lab.models.threads import share_cores
from lab.scoring.scorer import Sample, Scorer
from lab.scoring.specs import RewardSpec
from lab.tools import uses_tools
from lab.types import Answer, Conversation, Message, Progress, as_text

SETTINGS_KEY = "lab_reward"
"""In the config of a reward run's model: the `max_length` that it trained with, and its `offset`."""
_BATCH_SIZE = 32


def meta_classifier(source: str) -> Any:
    """The architecture alone, with no weights loaded."""
    with torch.device("meta"):
        return AutoModelForSequenceClassification.from_config(loading.load_config(source))


def is_causal(classifier: Any) -> bool:
    return hasattr(classifier, "score")


def renderer_for(classifier: Any, tokenizer: Any) -> Renderer | PairRenderer:
    return Renderer(tokenizer) if is_causal(classifier) else PairRenderer(tokenizer)


def length_limit(classifier: Any, tokenizer: Any) -> int:
    return min(loading.context_length(classifier.config), tokenizer.model_max_length)


def last_states(classifier: Any, rows: Sequence[Tokens], *, fast: bool) -> Tensor:
    """At each row's last token. transformers' `GenericForSequenceClassification` skips EOS if it is pad."""
    states = packing.packed_states if fast else packing.padded_states
    return states(classifier.base_model, [Read(row.ids, (len(row.ids) - 1,)) for row in rows])


def causal_logits(classifier: Any, rows: Sequence[Tokens], *, fast: bool) -> Tensor:
    return classifier.score(last_states(classifier, rows, fast=fast)).float()


def encoder_logits(
    classifier: Any, forward: Callable[..., Any], rows: Sequence[Tokens], *, fast: bool
) -> Tensor:
    """With `fast`, rows are batched by length, to minimise padding."""
    remaining = sorted(range(len(rows)), key=lambda index: len(rows[index].ids))
    device = packing.input_device(classifier)
    tokens = 2 * packing.budget_of(classifier.base_model).pass_tokens
    logits: dict[int, Tensor] = {}
    while remaining:
        share_cores()
        count = max(1, tokens // len(rows[remaining[-1]].ids))
        batch = remaining[-count:] if fast else list(remaining)
        del remaining[-len(batch) :]
        ids, mask = packing.padded([rows[i].ids for i in batch], device, classifier.config.pad_token_id or 0)
        inputs = {"input_ids": ids, "attention_mask": mask}
        if getattr(classifier.config, "type_vocab_size", 0) > 1:
            segments = [[0] * len(rows[i].prompt) + [1] * len(rows[i].answer) for i in batch]
            inputs["token_type_ids"] = packing.padded(segments, device)[0]
        logits.update(zip(batch, forward(**inputs).logits.float(), strict=True))
    return torch.stack([logits[index] for index in range(len(rows))])


def _keep_head_in_float32(classifier: Any) -> None:
    """bf16 has so few values that close scores would tie."""
    for part in classifier.children():
        if part is not classifier.base_model:
            part.float().register_forward_pre_hook(lambda _, inputs: (inputs[0].float(), *inputs[1:]))


class RewardModel(Scorer):
    """With one output it gives that number; with several, one label's probability."""

    def __init__(self, name: str, source: str, spec: RewardSpec, precision: Precision | None = None) -> None:
        if not loading.is_classifier(loading.load_config(source)):
            raise LabError(
                f'"{spec.model}" has no scoring head.', Remedy("Train one on it", "train", "reward")
            )
        super().__init__(name)
        device = loading.best_device()
        dtype = (precision or Precision.of_model(source, device)).dtype
        self.model = loading.load_weights(AutoModelForSequenceClassification, source, dtype).to(device)
        _keep_head_in_float32(self.model)
        self._tokenizer = loading.load_tokenizer(source)
        self._tokenizer.truncation_side = "left"
        self._renderer = renderer_for(self.model, self._tokenizer)
        self._settings = getattr(self.model.config, SETTINGS_KEY, {})
        self._max_length = self._settings.get("max_length") or length_limit(self.model, self._tokenizer)
        self._response_only = spec.response_only
        self._label = self._label_index(spec.label)

    @torch.no_grad()
    def _score(self, samples: Sequence[Sample], progress: Progress) -> list[float]:
        rows = [self._render(prompt, answer) for prompt, answer, _ in samples]
        distinct = list(dict.fromkeys(filter(None, rows)))
        scores: dict[Tokens, float] = {}
        if is_causal(self.model):
            logits_of = partial(causal_logits, self.model, fast=self._settings.get("fast", False))
        else:
            logits_of = partial(encoder_logits, self.model, self.model, fast=True)
        for start in range(0, len(distinct), _BATCH_SIZE):
            batch = distinct[start : start + _BATCH_SIZE]
            values = self._values(logits_of(batch))
            scores.update(zip(batch, (values - self._settings.get("offset", 0.0)).tolist(), strict=True))
            progress("Scoring", len(scores), len(distinct))
        return [
            self._checked(scores[row], sample) if row else math.nan
            for row, sample in zip(rows, samples, strict=True)
        ]

    def _values(self, logits: Tensor) -> Tensor:
        """With several labels, as transformers' text-classification pipeline reads them."""
        problem = self.model.config.problem_type
        if self._label is None or problem == "regression":
            return logits[:, self._label or 0]
        return (logits.sigmoid() if problem == "multi_label_classification" else logits.softmax(-1))[
            :, self._label
        ]

    def _render(self, prompt: Conversation, answer: Answer) -> Tokens | None:
        """In the format that the model was trained on. None if it has no room for the question."""
        takes_pairs = self._settings or (self._label is None and not is_causal(self.model))
        if takes_pairs and not self._response_only:
            return self._as_rendered(prompt, answer)
        chat = bool(self._tokenizer.chat_template) and not self._response_only
        if self._response_only:
            text = answer.spelled
        elif chat and uses_tools(prompt):
            return self._as_rendered(prompt, answer)
        elif chat:
            turns = [
                Message(role=turn["role"], content=turn["content"]) for turn in (*prompt, answer.message)
            ]
            text = self._tokenizer.apply_chat_template(turns, tokenize=False)
        else:
            text = as_text(prompt) + (" " if answer.spelled[:1].isalnum() else "") + answer.spelled
        ids = self._tokenizer.encode(
            text, add_special_tokens=not chat, truncation=True, max_length=self._max_length
        )
        if is_causal(self.model):  # It was trained to be read at its last token that is not padding.
            while len(ids) > 1 and ids[-1] == self.model.config.get_text_config().pad_token_id:
                ids.pop()
        return Tokens(tuple(ids) or (self._tokenizer.eos_token_id,), ())

    def _as_rendered(self, prompt: Conversation, answer: Answer) -> Tokens | None:
        try:
            return self._renderer.render(prompt, [answer], self._max_length)[0]
        except PromptTooLong:
            return None

    def _label_index(self, label: str | None) -> int | None:
        labels = {name.lower(): index for index, name in self.model.config.id2label.items()}
        if label is None:
            return None if len(labels) == 1 else labels.get("positive", len(labels) - 1)
        if label.lower() not in labels or len(labels) == 1:
            raise unknown("label", label, self.model.config.id2label.values() if len(labels) > 1 else [])
        return labels[label.lower()]
