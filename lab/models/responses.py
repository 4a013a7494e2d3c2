"""Reads a model's tokens as text, calls and reasoning, with transformers' parser.

The parser follows a response template, which describes a model's output as a chat template describes its
input. TRL has one for most families, and finds it by the exact text of the chat template. That fails for any
edited template, such as a saved run's. So the lab tries each on what the model's own chat template writes.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lab.inference.turns import END_THINK, THINK, split_reasoning
from lab.types import Answer, Tool, ToolCall

ResponseTemplate = dict[str, Any]

# TRL 1.20 has none for Mistral. Its older models write a list of calls, and its newer ones each call apart.
_MISTRAL_CALLS = (
    {
        "open": "[TOOL_CALLS]",
        "transform_each": True,
        "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{arguments}"}},
    },
    {
        "open_pattern": r"\[TOOL_CALLS\](?P<name>[^\[]*)(?:\[CALL_ID\]\w*)?\[ARGS\]",
        "repeats": True,
        "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
    },
)
# TRL's pattern takes only the order in gpt-oss's chat template. The harmony format allows the recipient
# after the channel too.
_HARMONY_CALL = r"to=(?:functions\.)?(?P<name>[^\s<]+)[^{]*?<\|message\|>"


def known_templates(tokenizer: Any, anchor: str, end: str) -> Iterator[ResponseTemplate]:
    """The tokenizer's own first. `anchor` is the text that opens the model's turn, and `end` closes it."""
    if own := getattr(tokenizer, "response_template", None):
        yield own
    from trl import chat_template_utils as trl  # It takes a second to import.

    yield _with_field(trl.gptoss_template, "tool_calls", open_pattern=_HARMONY_CALL)
    yield from (
        one for name, one in vars(trl).items() if name.endswith("_template") and isinstance(one, dict)
    )
    hermes = {**trl.qwen3_template, "start_anchor": anchor}
    hermes["fields"] = hermes["fields"] | {"content": {"close": end}}
    yield hermes
    for calls in _MISTRAL_CALLS:
        fields = {
            "reasoning_content": {"open": "[THINK]", "close": "[/THINK]"},
            "tool_calls": {**calls, "close_pattern": r"(?=\[TOOL_CALLS\])|</s>", "content": "json"},
            "content": {"close": end},
        }
        yield {**hermes, "fields": fields}


@dataclass(frozen=True)
class ResponseReader:
    tokenizer: Any
    template: ResponseTemplate | None
    """None for a model with no tools, which may still reason between <think> tags."""
    opening: str
    """What a prompt ends with. It may be part of the model's turn, such as an open <think>."""
    call_end: int | None

    def read(self, ids: Sequence[int], ended: bool, tools: Sequence[Tool]) -> Answer:
        """`ids` are without the stop token. A call that does not parse is kept as it was written."""
        written = self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)
        opened = self.opening.rstrip().endswith(THINK)
        answer = split_reasoning(Answer(written, ended), opened=opened)
        if self.template and ids and not (opened and END_THINK not in written):
            try:
                parsed = self._parsed(self.template, ids, ended, tools)
            except (ValueError, TypeError, LookupError, RecursionError):
                return replace(answer, text="", calls=(ToolCall("", answer.text),))
            if parsed.text or parsed.calls or parsed.reasoning:
                answer = parsed
        return replace(answer, text=self._as_text(answer.text, ids), reasoning=answer.reasoning.strip())

    def _parsed(
        self, template: ResponseTemplate, ids: Sequence[int], ended: bool, tools: Sequence[Tool]
    ) -> Answer:
        """Not by TRL's `parse_response`, which turns a call that does not parse into text."""
        # The tools give types to values that are written as bare text. In JSON, they would hide a wrong type.
        is_json = template["fields"].get("tool_calls", {}).get("content") == "json"
        whole_text = _with_field(template, "content", repeats=True, join="\n")  # On both sides of a call.
        turn = self.tokenizer.parse_response(
            [*ids, self.call_end] if ended else list(ids),
            whole_text,
            prefix=self.opening,
            tools=None if is_json else list(tools),
        )
        calls = tuple(_call(one["function"]) for one in turn.get("tool_calls", ()))
        reasoning = turn.get("reasoning_content") or turn.get("thinking") or ""
        answer = Answer(turn.get("content") or "", ended, calls, reasoning)
        return answer if reasoning else split_reasoning(answer)

    def _as_text(self, text: str, ids: Sequence[int]) -> str:
        """Without the special tokens that the model wrote."""
        added = self.tokenizer.added_tokens_decoder
        for id_ in added.keys() & {*ids, self.call_end}:
            if added[id_].special:
                text = text.replace(added[id_].content, "")
        return text.rstrip("\ufffd").strip()


def _call(function: dict[str, Any]) -> ToolCall:
    if not isinstance(name := function["name"], str):
        raise TypeError(name)
    arguments = json.dumps(function.get("arguments", {}), ensure_ascii=False)
    # JSON can hold half of a surrogate pair, which nothing can store.
    return ToolCall(name.encode(errors="replace").decode(), arguments.encode(errors="replace").decode())


def _with_field(template: ResponseTemplate, name: str, **changes: Any) -> ResponseTemplate:
    fields = template["fields"]
    return {**template, "fields": {**fields, name: {**fields.get(name, {}), **changes}}}
