"""What it is to ask a model for text, whether it is local weights or an endpoint."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from lab.config.sampling import Sampling
from lab.types import Answer, Conversation, Progress, digest, no_progress, without_system


@dataclass(frozen=True)
class Refusal:
    """Why a model gave no answer to this prompt. It may answer others."""

    reason: str


Reply = Answer | Refusal
OnAnswer = Callable[[int, int, Reply], None]
"""Told a prompt's index, which of its replies has just finished, and that reply."""
Enough = Callable[[int, Answer], bool]
"""Given a prompt's index and an answer to it so far, whether the rest of that answer is not needed."""


def seed_of(seed: int, prompt: Conversation, index: int) -> str:
    """Models under different system prompts get the same draws, so that chance parts them less."""
    return digest(seed, without_system(prompt), index)


class ChatEngine(Protocol):
    """Messages in, answers out. It needs no access to weights or a tokenizer."""

    chat: bool
    """False for a base model, which continues its prompt as plain text."""

    def generate(
        self,
        prompts: Sequence[Conversation],
        sampling: Sampling,
        n: int = 1,
        progress: Progress = no_progress,
        on_answer: OnAnswer | None = None,
        enough: Enough | None = None,
    ) -> Sequence[Sequence[Reply]]:
        """`n` replies per prompt. The random draws depend on the seed and the prompt, not on the model.

        Local weights cut an answer off once it is `enough`. An endpoint writes it whole.
        """

    def stream(self, prompt: Conversation, sampling: Sampling) -> Iterator[Answer]:
        """The answer so far, after each token."""

    def too_long(self, prompt: Conversation, sampling: Sampling) -> Refusal | None:
        """What `generate` gives for a prompt that is known not to fit. No prompt is ever cut."""


@dataclass(frozen=True)
class TokenRequest:
    """For local weights, which also take token ids, as rollouts need."""

    prompt: tuple[int, ...]
    seed: str
    enough: Callable[[Sequence[int]], bool] | None = None
    """Given its answer so far, whether to cut it off there."""
