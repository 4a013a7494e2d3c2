"""The plain records that cross module borders."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, combinations, product, takewhile
from typing import Any, Literal, NotRequired, Self, cast

from typing_extensions import TypedDict  # pydantic cannot read the one in Python 3.11.

Split = Literal["train", "test"]
RaterKind = Literal["person", "scorer"]
Label = Literal["good", "bad"]
CheckName = Literal["relevance", "ending", "repetition", "probes", "own_probes", "tools"]
Ranking = tuple[tuple[int, ...], ...]
"""Response ids in tiers, best first, and tied within a tier. In an arena, indices of entrants."""
Questions = tuple[str, ...]
"""What `question_keys` gives."""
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


Tool = dict[str, Any]
"""OpenAI's {"type": "function", "function": {"name": …, "description": …, "parameters": a JSON Schema}}."""


@dataclass(frozen=True, eq=False)
class ToolCall:
    """Two are equal if they pass the same values to the same tool, whatever their ids and spacing."""

    name: str
    arguments: str
    """The text of a JSON object. A model may write anything here."""
    id: str = ""
    as_object: bool = False
    """Whether its message holds the arguments as an object, as TRL does, and not as text, as OpenAI does."""
    blank: str = ""
    """For an export: how its turn's lack of text came ("empty", "null" or "absent"), if not as is usual."""

    @classmethod
    def of(cls, call: Mapping[str, Any]) -> Self:
        """From an item of a message's `tool_calls`."""
        name, given, id = call["function"]["name"], call["function"]["arguments"], call.get("id") or ""
        if isinstance(given, str):
            return cls(name, given, id, blank=call.get("blank", ""))
        return cls(name, json.dumps(given, ensure_ascii=False), id, True, call.get("blank", ""))

    def to_dict(self) -> dict[str, Any]:
        """As an item of a message's `tool_calls`."""
        arguments = json.loads(self.arguments) if self.as_object else self.arguments
        call = {"type": "function", "function": {"name": self.name, "arguments": arguments}}
        if self.blank:
            call["blank"] = self.blank
        return {"id": self.id, **call} if self.id else call

    @property
    def values(self) -> dict[str, Any] | None:
        """The arguments by name, or None if they are not a JSON object."""
        try:
            values = json.loads(self.arguments)
            json.dumps(values, allow_nan=False, ensure_ascii=False).encode()  # No NaN or half a character.
        except (ValueError, RecursionError):
            return None
        return values if isinstance(values, dict) else None

    @property
    def meaning(self) -> tuple[str, str]:
        values = self.values
        return self.name, self.arguments if values is None else json.dumps(values, sort_keys=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ToolCall) and self.meaning == other.meaning

    def __hash__(self) -> int:
        return hash(self.meaning)

    def __str__(self) -> str:
        values = self.values
        arguments = self.arguments if values is None else json.dumps(values, ensure_ascii=False)
        return f"[Calls {self.name} with {arguments}]"


class Message(TypedDict):
    role: str
    """One of "system", "user", "assistant", or "tool" for the result of a call."""
    content: str
    """Empty in a turn that only calls tools."""
    tool_calls: NotRequired[list[dict[str, Any]]]
    """Each as `ToolCall.to_dict` gives it."""
    reasoning_content: NotRequired[str]
    tool_call_id: NotRequired[str]
    name: NotRequired[str]
    """On a result, the tool that gave it."""
    tools: NotRequired[list[Tool]]
    """The prompt's tools. They ride on its first message, so that they go wherever the prompt goes."""
    weight: NotRequired[int]
    """0 on an assistant's turn that is not to be trained on. Other turns have none."""


Conversation = list[Message]


def without(conversation: Conversation, *fields: str) -> Conversation:
    """With these fields taken out of every message and its calls."""

    def kept(given: Mapping[str, Any]) -> dict[str, Any]:
        return {
            k: list(map(kept, v)) if k == "tool_calls" else v for k, v in given.items() if k not in fields
        }

    return [cast(Message, kept(turn)) for turn in conversation]


def without_system(conversation: Conversation) -> Conversation:
    return [turn for turn in conversation if turn["role"] != "system"]


def tools_of(prompt: Conversation) -> list[Tool]:
    """They are found even after other turns have been put in front."""
    return next((turn["tools"] for turn in prompt if "tools" in turn), [])


def with_tools(prompt: Conversation, tools: list[Tool]) -> Conversation:
    first, *rest = without(prompt, "tools")
    return [{**first, "tools": tools} if tools else first, *rest]


def with_system(prompt: Conversation, default: str, added: str = "") -> Conversation:
    """With `default` as its system turn. One of its own may hold context, so it stays and gains `added`."""
    if prompt[0]["role"] != "system":
        return [Message(role="system", content=default), *prompt] if default else prompt
    if not added:
        return prompt
    return [{**prompt[0], "content": f"{prompt[0]['content']}\n\n{added}".strip()}, *prompt[1:]]


def user_turn(text: str) -> Conversation:
    return [{"role": "user", "content": text}]


def as_text(conversation: Conversation) -> str:
    """A lone user turn as it was typed; anything longer with each turn under its role."""
    if len(conversation) == 1 and conversation[0]["role"] == "user":
        return conversation[0]["content"]
    return "\n\n".join(f"{turn['role'].capitalize()}: {Answer.of(turn).spelled}" for turn in conversation)


def as_question(conversation: Conversation) -> str:
    """For a listing, where a system turn would fill the line, and be the same on every line."""
    return as_text(without_system(conversation) or conversation)


def printable(text: str) -> str:
    """With control characters spelled out, since names and answers could hold a terminal's escape codes."""
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text.replace("\r\n", "\n")
    )


def digest(*parts: object) -> str:
    """A hash of JSON values that is the same on every machine and in every release."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def question_key(prompt: Conversation) -> str:
    """A hash of what is asked, whatever the system turns, weights, surrounding spaces and Unicode form.

    It decides a prompt's split, so changing it would move prompts between splits. An agent's conversation
    gives a prompt at each assistant turn. They share a key, because only their start is hashed: up to the
    first user turn if there are tools, and otherwise up to the first call.
    """
    return digest([{"role": turn["role"], "content": _normal(turn)} for turn in _start(prompt)])


def question_keys(prompt: Conversation) -> Questions:
    """Its `question_key`, and then a key for each later user turn, which only an agent's prompt has."""
    hashed = sum(turn["role"] == "user" for turn in _start(prompt))
    later = [_normal(turn) for turn in prompt if turn["role"] == "user"][hashed:]
    return tuple(accumulate(later, digest, initial=question_key(prompt)))


def _start(prompt: Conversation) -> Conversation:
    turns = list(takewhile(lambda turn: "tool_calls" not in turn, prompt))
    turns = without_system(turns) or turns
    if tools_of(prompt):
        return turns[: next((at for at, turn in enumerate(turns, 1) if turn["role"] == "user"), 0)] or turns
    return turns


def _normal(turn: Message) -> str:
    return unicodedata.normalize("NFC", turn["content"]).strip()


@dataclass(frozen=True)
class Answer:
    """The next assistant turn: text, calls or both. `ended` is false if it was cut off at the token limit."""

    text: str
    ended: bool = True
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = field(default="", compare=False)
    """What the model thought first. It is no part of what is compared, measured or judged."""

    @classmethod
    def of(cls, turn: Message, ended: bool = True) -> Self:
        calls = tuple(map(ToolCall.of, turn.get("tool_calls", ())))
        return cls(turn["content"], ended, calls, turn.get("reasoning_content", ""))

    @property
    def message(self) -> Message:
        turn = Message(role="assistant", content=self.text)
        if self.calls:
            turn["tool_calls"] = [call.to_dict() for call in self.calls]
        if self.reasoning:
            turn["reasoning_content"] = self.reasoning
        return turn

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        calls = tuple(map(ToolCall.of, stored.get("calls", ())))
        return cls(stored["text"], stored["ended"], calls, stored.get("reasoning", ""))

    def to_dict(self) -> dict[str, Any]:
        """As JSON values. Calls and reasoning are there only if it has any, so text keeps its hashes."""
        more = {"calls": [call.to_dict() for call in self.calls], "reasoning": self.reasoning}
        return {"text": self.text, "ended": self.ended} | {name: part for name, part in more.items() if part}

    @property
    def key(self) -> str:
        """A hash of its text and calls. A prompt holds one response for each."""
        return digest(self.text, *(call.meaning for call in self.calls))

    @property
    def only_calls(self) -> bool:
        """Whether it calls tools and says nothing, so that a measure of text has nothing to measure."""
        return bool(self.calls) and not self.text.strip()

    @property
    def spelled(self) -> str:
        """Its text and then a line for each call, for a judge, a terminal or a cell."""
        return "\n".join(filter(None, [self.text, *map(str, self.calls)]))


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
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""

    @property
    def answer(self) -> Answer:
        return Answer(self.text, self.ended, self.calls, self.reasoning)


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
    """A judgement of all that were `judged`: "both bad", or an unpaired example."""
    note: str = ""
    seconds: float | None = None
    created: float = 0.0
    id: int = 0

    @property
    def responses(self) -> tuple[int, ...]:
        return tuple(response for tier in self.ranking for response in tier)

    @property
    def edited(self) -> bool:
        """Whether the rater wrote the winner. Others that share a tier have then not been compared."""
        return bool(self.shown) and not set(self.responses) <= set(self.shown)

    @property
    def judged(self) -> tuple[int, ...]:
        """The responses that the rater was given, which is all of them but their own edit."""
        return self.shown if self.edited else self.responses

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
        if not vote.label:
            return f"{vote.rater}: {ranking}"
        return f"{vote.rater}: {ranking} ({'all but the edit ' if vote.edited else ''}marked {vote.label})"


@dataclass(frozen=True)
class Probe:
    """A prompt, and the strings that a right answer holds one of."""

    prompt: str
    answers: list[str]


CRITERION_KINDS = {
    "never": "phrases",
    "always": "phrases",
    "last_sentence": "phrases",
    "max_words": "count",
    "min_words": "count",
    "max_sentences": "count",
    "scorer": "text",
    "ask": "text",
}
"""With the sort of value that each takes."""


@dataclass(frozen=True)
class Criterion:
    """Something that a team asks of every answer. Exactly one of `CRITERION_KINDS` is set."""

    name: str
    never: tuple[str, ...] = ()
    always: tuple[str, ...] = ()
    """At least one of these phrases."""
    last_sentence: tuple[str, ...] = ()
    max_words: int | None = None
    min_words: int | None = None
    max_sentences: int | None = None
    scorer: str = ""
    """A scorer's spec. An answer passes above 0."""
    ask: str = ""
    """A question for the dataset's helper model. An answer passes on a yes."""
    must: float | None = None
    """The least share of test answers that has to pass, for a model to ship."""

    @property
    def kind(self) -> str:
        return next(kind for kind in CRITERION_KINDS if getattr(self, kind))

    @property
    def value(self) -> Any:
        return getattr(self, self.kind)

    def as_dict(self) -> dict[str, Any]:
        """As it is written in a file."""
        given = {key: value for key, value in vars(self).items() if value not in (None, "", ())}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in given.items()}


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
    criteria: list[Criterion]
    helper: str
    """A stronger model's registered name or spec, or nothing. It may hold an address: never show it."""
    reasoning: bool
    """Whether models think before they answer its prompts."""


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
    scores: tuple[float, ...] = ()
    """Each answer's, where the learned judge has labelled them. Most answers are then in no pair."""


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
