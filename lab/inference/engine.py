"""The two ways to ask a model for text: in messages, and in token ids."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from lab.config.sampling import Sampling
from lab.types import Answer, Conversation, Fluency, Progress, digest, no_progress


@dataclass(frozen=True)
class Refusal:
    """Why a model gave no answer to this prompt. It may answer others."""

    reason: str


Reply = Answer | Refusal
GENERATING_TOKENS = "Generating tokens"
"""What local weights call their progress. Its total is a forecast. An endpoint counts answers."""
OnAnswer = Callable[[int, int, Reply], None]
"""Told a prompt's index, which of its replies has just finished, and that reply."""


def seed_of(seed: int, prompt: Conversation, index: int) -> str:
    """Models under different system prompts get the same draws, so that chance parts them less."""
    return digest(seed, [turn for turn in prompt if turn["role"] != "system"], index)


class ChatEngine(Protocol):
    """Messages in, answers out. It needs no access to weights or a tokenizer."""

    @property
    def chat(self) -> bool:
        """False for a base model, which continues its prompt as plain text."""

    def generate(
        self,
        prompts: Sequence[Conversation],
        sampling: Sampling,
        n: int = 1,
        progress: Progress = no_progress,
        on_answer: OnAnswer | None = None,
    ) -> Sequence[Sequence[Reply]]:
        """`n` replies per prompt. The random draws depend on the seed and the prompt, not on the model."""

    def stream(self, prompt: Conversation, sampling: Sampling) -> Iterator[Answer]:
        """The answer so far, after each token."""


@dataclass(frozen=True)
class TokenRequest:
    prompt: tuple[int, ...]
    seed: str


@runtime_checkable
class TokenEngine(Protocol):
    """Token ids in, token ids out, as rollouts need. Only an engine that holds weights is one."""

    def sample(
        self, requests: Sequence[TokenRequest], sampling: Sampling, progress: Progress = no_progress
    ) -> list[list[int]]:
        """Each request's tokens, with the stop token if the answer ended."""

    def fluency(self, texts: Sequence[str]) -> Fluency:
        """Perplexity on plain text."""

    def log_probs(self, prompt: Conversation, answers: Sequence[Answer]) -> list[float]:
        """Of each whole answer to the prompt."""
