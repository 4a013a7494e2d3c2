"""What a chat template can do with tools, found by trying it, and turns in the form that it takes."""

from dataclasses import dataclass
from typing import Any, Self

from jinja2 import TemplateError

from lab.inference.turns import linked
from lab.models.templates import template_options
from lab.types import Answer, Conversation, Message, Tool, ToolCall, user_turn

TRIAL_TOOL: Tool = {
    "type": "function",
    "function": {
        "name": "trial_tool",
        "description": "PURPOSE",
        "parameters": {
            "type": "object",
            "properties": {"word": {"type": "string"}, "n": {"type": "integer"}},
        },
    },
}
TRIAL_CALL = ToolCall("trial_tool", '{"word": "FIRST", "n": 7}')
_SECOND_CALL = ToolCall("trial_tool", '{"word": "SECOND"}')


@dataclass(frozen=True)
class ToolForm:
    parallel: bool
    """Whether a turn may hold several calls. Llama's template refuses that, and gpt-oss's drops them."""
    after_call: str
    """What follows a call's arguments, in a conversation that ends with it."""

    @classmethod
    def of(cls, tokenizer: Any) -> Self | None:
        """None if the template leaves out the tools, a call or its result.

        TRL's `supports_tool_calling` does not look for the tools, and gives its call no id.
        """
        result = Message(role="tool", content="RESULT")
        one, two = (Answer("", calls=calls).message for calls in ((TRIAL_CALL,), (TRIAL_CALL, _SECOND_CALL)))
        text = _trial(tokenizer, one, result)
        if not all(mark in text for mark in ("PURPOSE", "FIRST", "RESULT")):
            return None
        parallel = "SECOND" in _trial(tokenizer, two, result, result)
        return cls(parallel, _trial(tokenizer, one).partition("FIRST")[2])

    def turns(self, conversation: Conversation) -> Conversation:
        turns = linked(conversation, for_template=True)
        return turns if self.parallel else _one_call_at_a_time(turns)


def _trial(tokenizer: Any, *later: Message) -> str:
    turns = linked([*user_turn("Hello"), *later], for_template=True)
    try:
        return tokenizer.apply_chat_template(
            turns, [TRIAL_TOOL], tokenize=False, **template_options(tokenizer)
        )
    except (TemplateError, TypeError):
        return ""


def _one_call_at_a_time(turns: Conversation) -> Conversation:
    """Each call gets a turn, followed by its result. So an answer, which has no results, makes its first."""
    made: Conversation = []
    for index, turn in enumerate(turns):
        if "tool_calls" in turn:
            results = [later for later in turns[index:] if later["role"] == "tool"]
            for number, call in enumerate(turn["tool_calls"]):
                result = [one for one in results if one.get("tool_call_id") == call["id"]][:1]
                if number == 0:
                    made += [{**turn, "tool_calls": [call]}, *result]
                elif result:
                    made += [Message(role="assistant", content="", tool_calls=[call]), *result]
        elif turn["role"] != "tool":
            made.append(turn)
    return made
