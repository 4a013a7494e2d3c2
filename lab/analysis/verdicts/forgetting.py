"""What training cost a model: perplexity on neutral text, and the diversity of its answers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from lab.analysis.variety import describe
from lab.store.comparisons import Entrant
from lab.types import Answer, Fluency

_PERPLEXITY_RISE = 1.25
_VARIETY_LOSS = 0.25
COLUMNS = {
    "Perplexity": "On neutral text; lower is better. It compares models with one tokenizer.",
    "Bits per byte": "On neutral text; lower is better. It compares any models.",
    "Distinct answers": "The share of its answers to the test prompts that differ.",
    "Repetition": "The share of word pairs that an answer has already used.",
    "Answers that end": "The share that stop before the token limit.",
    "Length": "The average answer, in characters.",
}


@dataclass(frozen=True)
class Health:
    model: str
    perplexity: float
    bits_per_byte: float
    distinct: float
    repetition: float
    mean_length: float
    ended: float

    @property
    def figures(self) -> tuple[str, ...]:
        """Under `COLUMNS`, which says what each means."""
        return (
            "–" if math.isnan(self.perplexity) else f"{self.perplexity:,.1f}",
            "–" if math.isnan(self.bits_per_byte) else f"{self.bits_per_byte:.2f}",
            *(f"{share:.0%}" for share in (self.distinct, self.repetition, self.ended)),
            f"{self.mean_length:,.0f}",
        )


def neutral_text() -> list[str]:
    """Short model-written paragraphs on everyday subjects, which no taste should touch."""
    return (Path(__file__).parent / "neutral.txt").read_text(encoding="utf-8").strip().split("\n\n")


def health(model: str, answers: Sequence[Answer], fluency: Fluency | None) -> Health:
    fluency = fluency or Fluency(float("nan"), float("nan"))
    length = fmean(len(answer.text) for answer in answers)
    return Health(model, fluency.perplexity, fluency.bits_per_byte, mean_length=length, **describe(answers))


def warnings(entrants: Sequence[Entrant], healths: Sequence[Health]) -> Iterator[str]:
    """What each model has lost against those of its ancestors that are in the comparison."""
    by_key = {entrant.key: measured for entrant, measured in zip(entrants, healths, strict=True)}
    for entrant in entrants:
        for ancestor in entrant.ancestors:
            yield from _losses(by_key[ancestor], by_key[entrant.key])


def _losses(before: Health, after: Health) -> Iterator[str]:
    if after.perplexity > _PERPLEXITY_RISE * before.perplexity:
        yield (
            f"{after.model} has forgotten some of what {before.model} knew: perplexity on neutral text "
            f"rose from {before.perplexity:.1f} to {after.perplexity:.1f}."
        )
    if after.distinct < before.distinct - _VARIETY_LOSS:
        yield (
            f"{after.model} has lost variety: {after.distinct:.0%} of its answers are distinct, against "
            f"{before.distinct:.0%} for {before.model}."
        )
    if after.repetition > before.repetition + _VARIETY_LOSS:
        yield (
            f"{after.model} repeats itself: {after.repetition:.0%} of its word pairs are repeats, against "
            f"{before.repetition:.0%} for {before.model}."
        )
