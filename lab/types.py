"""The plain records that cross module borders."""

import hashlib
import json
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # pydantic cannot read the one in Python 3.11.

Split = Literal["train", "test"]
RaterKind = Literal["person", "scorer"]
Label = Literal["good", "bad"]
CheckName = Literal["relevance", "ending", "repetition", "probes", "own_probes"]
Ranking = tuple[tuple[int, ...], ...]
"""Response ids in tiers, best first, and tied within a tier. In an arena, indices of entrants."""
Columns = Mapping[str, Any]
"""A prompt's extra columns, such as a reference answer, as JSON values."""
Progress = Callable[[str, int, int], None]
"""Told what is being done, how many units are done, and how many there are."""


class Notice(str):
    """A sentence for a `Progress` to keep on show, where any other text gives way to the next."""


class Intention(Notice):
    """What the work is about to do, which is not worth showing once it has ended."""


def no_progress(what: str, done: int, total: int) -> None:
    """The `Progress` for callers that show none."""


class Message(TypedDict):
    role: str
    content: str
    weight: NotRequired[int]
    """0 on an assistant's turn that is not to be trained on. Other turns have none."""


Conversation = list[Message]


def without_weights(conversation: Conversation) -> Conversation:
    """What is said, as a model, an endpoint or a reward function gets it."""
    return [
        Message(role=turn["role"], content=turn["content"]) if "weight" in turn else turn
        for turn in conversation
    ]


def with_system(prompt: Conversation, default: str, added: str = "") -> Conversation:
    """With `default` as its system turn. One of its own may hold context, so it stays and gains `added`."""
    if prompt[0]["role"] != "system":
        return [Message(role="system", content=default), *prompt] if default else prompt
    if not added:
        return prompt
    return [Message(role="system", content=f"{prompt[0]['content']}\n\n{added}".strip()), *prompt[1:]]


def user_turn(text: str) -> Conversation:
    return [{"role": "user", "content": text}]


def as_text(conversation: Conversation) -> str:
    """A lone user turn as it was typed; anything longer with each turn under its role."""
    if len(conversation) == 1 and conversation[0]["role"] == "user":
        return conversation[0]["content"]
    return "\n\n".join(f"{turn['role'].capitalize()}: {turn['content']}" for turn in conversation)


def digest(*parts: object) -> str:
    """A hash of JSON values that is the same on every machine and in every release."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def question_key(prompt: Conversation) -> str:
    """A hash of what is asked, whatever the system turns, weights, surrounding spaces and Unicode form.

    It decides a prompt's split, so changing it would move prompts between splits.
    """
    turns = without_weights([turn for turn in prompt if turn["role"] != "system"] or prompt)
    return digest(
        [{**turn, "content": unicodedata.normalize("NFC", turn["content"]).strip()} for turn in turns]
    )


@dataclass(frozen=True)
class Answer:
    """A model's or a person's text. `ended` is false when it was cut off at the token limit."""

    text: str
    ended: bool = True


@dataclass(frozen=True)
class Prompt:
    id: int
    messages: Conversation
    split: Split
    columns: Columns = field(default_factory=dict)


@dataclass(frozen=True)
class Response:
    id: int
    prompt_id: int
    text: str
    ended: bool
    source: str
    """The model that wrote it, "import", or "edit"."""
    demonstration: bool
    sampling: dict[str, Any] | None = None
    """The settings that it was generated with, where they are known."""

    @property
    def answer(self) -> Answer:
        return Answer(self.text, self.ended)


@dataclass(frozen=True)
class Vote:
    """One rater's ordering of some of a prompt's responses."""

    prompt_id: int
    rater: str
    kind: RaterKind
    ranking: Ranking
    shown: tuple[int, ...]
    """The responses in the order that the rater saw them. Empty when that is not known."""
    label: Label | None = None
    """A judgement of every response in the vote: "both bad", or an unpaired example."""
    note: str = ""
    seconds: float | None = None
    created: float = 0.0
    id: int = 0

    @property
    def responses(self) -> tuple[int, ...]:
        return tuple(response for tier in self.ranking for response in tier)

    @property
    def edited(self) -> bool:
        """Whether the rater wrote the winner. The rest then share a tier without having been compared."""
        return bool(self.shown) and not set(self.responses) <= set(self.shown)

    def preferences(self) -> Iterator[tuple[int, int]]:
        """Every (better, worse) pair that the ranking implies."""
        for above, below in combinations(self.ranking, 2):
            yield from product(above, below)

    def ties(self) -> Iterator[tuple[int, int]]:
        for tier in () if self.edited else self.ranking:
            yield from combinations(tier, 2)


@dataclass(frozen=True)
class Thread:
    """A prompt with all of its responses, by id, and its standing votes, oldest first."""

    prompt: Prompt
    responses: dict[int, Response]
    votes: list[Vote]

    def spelled(self, vote: Vote) -> str:
        """Such as "ana: 2 > 1 = 3", with the responses numbered in their order."""
        number = {response: str(index) for index, response in enumerate(self.responses, 1)}
        ranking = " > ".join(" = ".join(number[response] for response in tier) for tier in vote.ranking)
        return f"{vote.rater}: {ranking} (marked {vote.label})" if vote.label else f"{vote.rater}: {ranking}"


@dataclass(frozen=True)
class Probe:
    """A prompt, and the strings that a right answer holds one of."""

    prompt: str
    answers: list[str]


@dataclass(frozen=True)
class DatasetInfo:
    id: int
    name: str
    guidelines: str
    overlap: int
    """How many people should rate each item."""
    system: str
    """The system prompt, or nothing."""
    probes: list[Probe]
    waived: list[str]
    """The checks for harm that its taste is meant to fail."""


@dataclass(frozen=True)
class DatasetCounts:
    train_prompts: int
    test_prompts: int
    responses: int
    demonstrations: int
    votes: int
    texts: int


@dataclass(frozen=True)
class Pair:
    """Two indices into a group's answers."""

    chosen: int
    rejected: int
    weight: float


@dataclass(frozen=True)
class Group:
    """A prompt, its distinct answers, and the pairs among them, whose weights sum to one."""

    prompt: Conversation
    answers: tuple[Answer, ...]
    pairs: tuple[Pair, ...]


@dataclass(frozen=True)
class Example:
    """One answer to imitate, or with `good` false, to avoid."""

    prompt: Conversation
    answer: Answer
    good: bool = True


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Fluency:
    """How well a model predicts neutral text. Only `bits_per_byte` compares across tokenizers."""

    perplexity: float
    bits_per_byte: float


@dataclass(frozen=True)
class Regression:
    """A prompt with the starting model's answer, and the worse one that training made of it."""

    prompt: str
    before: str
    after: str


@dataclass(frozen=True)
class Check:
    """A check for harm. `low` and `high` bound the change from `before` to `after`."""

    name: CheckName
    passed: bool
    before: float
    after: float
    low: float
    high: float
    prompts: int
    worst: list[Regression]
    waived: bool = False
    unanswered: int = 0
    """Probes that one of the two models gave no answer to. They are left out of the figures."""
