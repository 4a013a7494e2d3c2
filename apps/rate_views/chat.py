"""A chat with two models side by side. Each sees only its own earlier answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

import gradio as gr

from lab import Workspace
from lab.api.services.datasets import DatasetService
from lab.api.services.model_cache import ModelCache
from lab.api.services.playground import Playground, sampling_for
from lab.api.services.registry import Registry
from lab.types import Answer, Conversation, Message, Tool, user_turn, with_tools
from rate_views.answering import sampling_of, warnings_of
from rate_views.widgets import failure, needed, on, panel, parts

_EMPTY = str(
    parts.empty(
        "Ask both at once", "Both get the dataset's system prompt and tools, and the same sampling and seed."
    )
)


@dataclass(frozen=True)
class Exchange:
    message: str
    answers: tuple[Answer, ...]


class Chat:
    def __init__(self, workspace: Workspace, cache: ModelCache, models: list[gr.Dropdown]) -> None:
        self._registry, self._cache, self._models = Registry(workspace), cache, models
        self._datasets, self._playground = DatasetService(workspace), Playground(workspace)
        self._history = gr.State([])
        self._shown = panel(_EMPTY)
        with gr.Row(equal_height=True):
            self._message = gr.Textbox(
                label="Message", placeholder="Type a message", container=False, scale=8
            )
            self._send = gr.Button("Send", variant="primary", min_width=100)
            clear = gr.Button("New chat", min_width=110)
        on([clear.click, *(model.change for model in models)], new_chat, None, [self._shown, self._history])

    def connect(self, dataset: gr.Dropdown, sampling: list[gr.Component]) -> None:
        inputs = [self._message, self._history, *self._models, dataset, *sampling]
        outputs = [self._shown, self._history, self._message]
        on([self._send.click, self._message.submit], self.chat, inputs, outputs, concurrency_id="models")

    def chat(
        self, message: str, history: list[Exchange], first: str, second: str, dataset: str, *values: float
    ) -> Iterator[dict]:
        names = first, second
        before = parts.chat(names, history, False)
        asked = ""
        try:
            needed(message, "Type a message")
            settings = sampling_of(values)
            sources = [self._registry.model(needed(name, "Choose two models")) for name in names]
            # The box is emptied now and never again, since the next message may be typed meanwhile.
            asked = parts.chat(names, [*history, Exchange(message, ())], False)
            yield {
                self._shown: str(asked + parts.working("Loading the models", 0, 0, None)),
                self._message: "",
            }
            sampling = sampling_for(sources, settings, self._playground.reasons(dataset))
            tools = self._datasets.tools(dataset)
            streams = [
                self._cache.engine(source, dataset).stream(
                    _conversation(history, side, message, tools), sampling
                )
                for side, source in enumerate(sources)
            ]
            answers: tuple[Answer, ...] = (Answer(""), Answer(""))
            for latest in zip_longest(*streams):
                self._cache.give_way(*sources)
                answers = tuple(new or old for new, old in zip(latest, answers, strict=True))
                yield {self._shown: str(parts.chat(names, [*history, Exchange(message, answers)], True))}
        except Exception as error:
            yield {self._shown: str(asked or before) + failure(error)}
        else:
            history = [*history, Exchange(message, answers)]
            shown = parts.stack([*warnings_of(*sources), parts.chat(names, history, False)])
            yield {self._shown: str(shown), self._history: history}


def new_chat() -> tuple[str, list[Exchange]]:
    return _EMPTY, []


def _conversation(history: list[Exchange], side: int, message: str, tools: list[Tool]) -> Conversation:
    turns: Conversation = []
    for exchange in history:
        turns += [*_typed(exchange.message, turns), exchange.answers[side].message]
    return with_tools(turns + _typed(message, turns), tools)


def _typed(message: str, before: Conversation) -> Conversation:
    """After a call, the person plays the tool."""
    results: Conversation = []
    for call in Answer.of(before[-1]).calls if before else ():
        results.append(Message(role="tool", content=message, name=call.name))
        if call.id:
            results[-1]["tool_call_id"] = call.id
    return results or user_turn(message)
