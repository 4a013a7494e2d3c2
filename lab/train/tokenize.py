"""Tokenizes training records, and reports how many were truncated or dropped."""

from dataclasses import dataclass
from typing import Any

from lab.errors import LabError
from lab.models.render import PairRenderer, Renderer, Tokens
from lab.train.job import Job
from lab.types import Group, Pair

_EMPTY = "their answers are empty"


@dataclass(frozen=True)
class TokenGroup:
    answers: tuple[Tokens, ...]
    pairs: tuple[Pair, ...]

    @property
    def size(self) -> int:
        """Tokens to encode, with the prompt counted once."""
        return len(self.answers[0].prompt) + sum(len(tokens.answer) for tokens in self.answers)


def token_groups(
    job: Job[Any], renderer: Renderer | PairRenderer, max_length: int
) -> tuple[list[TokenGroup], list[TokenGroup]]:
    """The train and validation groups."""
    job.set_phase("Reading the data")
    train, validation = (
        [kept for group in groups if (kept := _token_group(group, renderer, max_length))]
        for groups in (job.data.train, job.data.validation)
    )
    pairs = [(group.answers[p.chosen], group.answers[p.rejected]) for group in train for p in group.pairs]
    shortened = sum(chosen.shortened or rejected.shortened for chosen, rejected in pairs)
    given = sum(len(group.pairs) for group in job.data.train)
    why = "their answers are equal or empty as tokens"
    report_rows(job, "pairs", len(pairs), shortened, given - len(pairs), why)
    return train, validation


def report_rows(
    job: Job[Any],
    unit: str,
    used: int,
    shortened: int,
    dropped: int = 0,
    why: str = _EMPTY,
) -> None:
    """Report how many training rows are used, truncated and dropped, and refuse to start on none."""
    job.summarise(rows_used=used, rows_shortened=shortened, rows_dropped=dropped)
    if not used:
        raise LabError(
            f"All {dropped} {unit} were dropped because {why}. Raise max_length, or check the data."
        )
    reason = f" because {why}" if dropped else ""
    job.note(
        f"Training on {used} {unit}: {shortened} shortened to fit max_length, {dropped} dropped{reason}."
    )


def _token_group(group: Group, renderer: Renderer | PairRenderer, max_length: int) -> TokenGroup | None:
    answers = renderer.render(group.prompt, group.answers, max_length)
    pairs = [
        pair
        for pair in group.pairs
        if answers[pair.chosen].ids != answers[pair.rejected].ids
        and answers[pair.chosen].answer
        and answers[pair.rejected].answer
    ]
    used = sorted({index for pair in pairs for index in (pair.chosen, pair.rejected)})
    kept = tuple(Pair(used.index(pair.chosen), used.index(pair.rejected), 1 / len(pairs)) for pair in pairs)
    return TokenGroup(tuple(answers[index] for index in used), kept) if kept else None
