"""What training cost a model: perplexity on neutral text, and the diversity of its answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from lab.analysis.variety import distinct_share, repetition
from lab.store.comparisons import Entrant
from lab.types import Answer, Fluency

_PERPLEXITY_RISE = 1.25
_VARIETY_LOSS = 0.25


@dataclass(frozen=True)
class Health:
    model: str
    perplexity: float
    """On neutral text. It compares only between models with one tokenizer; `bits_per_byte` always does."""
    bits_per_byte: float
    distinct: float
    """The share of its answers to the test prompts that differ from one another."""
    repetition: float
    """The share of bigrams in an answer that the answer has already used."""
    mean_length: float
    """In characters."""
    ended: float


def neutral_text() -> list[str]:
    """Short model-written paragraphs on everyday subjects, which no taste should touch."""
    return (Path(__file__).parent / "neutral.txt").read_text(encoding="utf-8").strip().split("\n\n")


def health(model: str, answers: Sequence[Answer], fluency: Fluency | None) -> Health:
    texts = [answer.text for answer in answers]
    fluency = fluency or Fluency(float("nan"), float("nan"))
    return Health(
        model,
        fluency.perplexity,
        fluency.bits_per_byte,
        distinct_share(texts),
        repetition(texts),
        fmean(map(len, texts)),
        fmean(answer.ended for answer in answers),
    )


def warnings(entrants: Sequence[Entrant], healths: Sequence[Health]) -> list[str]:
    """What each model has lost against those of its ancestors that are in the comparison."""
    by_key = {entrant.key: measured for entrant, measured in zip(entrants, healths, strict=True)}
    return [
        warning
        for entrant in entrants
        for ancestor in entrant.ancestors
        for warning in _losses(by_key[ancestor], by_key[entrant.key])
    ]


def _losses(before: Health, after: Health) -> list[str]:
    losses = []
    if after.perplexity > _PERPLEXITY_RISE * before.perplexity:
        losses.append(
            f"{after.model} has forgotten some of what {before.model} knew: perplexity on neutral text "
            f"rose from {before.perplexity:.1f} to {after.perplexity:.1f}."
        )
    if after.distinct < before.distinct - _VARIETY_LOSS:
        losses.append(
            f"{after.model} has lost variety: {after.distinct:.0%} of its answers are distinct, against "
            f"{before.distinct:.0%} for {before.model}."
        )
    if after.repetition > before.repetition + _VARIETY_LOSS:
        losses.append(
            f"{after.model} repeats itself: {after.repetition:.0%} of its word pairs are repeats, against "
            f"{before.repetition:.0%} for {before.model}."
        )
    return losses
