"""The text that a model's chat template gives for a prompt and for an answer, found by trying it."""

from functools import cached_property, partial
from typing import Any

from jinja2 import TemplateError

from lab.errors import LabError
from lab.inference.turns import END_THINK, THINK
from lab.models import templates
from lab.models.tool_forms import TRIAL_CALL, TRIAL_TOOL, ToolForm
from lab.tools import uses_tools
from lab.types import (
    Answer,
    Conversation,
    Message,
    as_text,
    tools_of,
    user_turn,
    with_system,
    with_tools,
    without,
)

Ids = tuple[int, ...]

BREAK = "\ufdd0"
"""A Unicode noncharacter. Inside a user's text that spells a control token, it marks where to part the text,
so that the tokenizer never sees the token whole."""
QUESTION = user_turn("QUESTION")


def trial_prompt(tools: bool) -> Conversation:
    return with_tools(QUESTION, [TRIAL_TOOL] if tools else [])


def encode(tokenizer: Any, text: str) -> Ids:
    whole = partial(tokenizer.encode, add_special_tokens=False, verbose=False)
    first, *others = text.split(BREAK)
    ids = whole(first)
    for part in others:  # After a newline, since SentencePiece would start it with a space.
        ids += whole("\n" + part)[len(whole("\n")) :]
    return tuple(ids)


def special_tokens(tokenizer: Any) -> set[str]:
    return {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}


def no_place_for_tools(model: str) -> LabError:
    return LabError(
        f"These prompts have tools, and {model} has no chat template that can show tools and read calls. "
        "Choose a model that has one, such as Qwen3, or first teach this one by SFT with add_tools=true."
    )


class ChatFormat:
    """Without reasoning, a prompt runs up to where the answer begins: past any channel header or empty
    reasoning block. With reasoning, it ends where the template ends it.
    """

    def __init__(self, tokenizer: Any, system: str = "") -> None:
        self.tokenizer, self._system = tokenizer, ""
        self.control_tokens = special_tokens(tokenizer)
        self.end_id: int | None = tokenizer.eos_token_id
        self.header = ""
        """What follows the template's own prompt, where the model is to answer at once."""
        self.forces_reasoning = False
        """Whether the template opens a reasoning block in a prompt, and has none in a finished turn."""
        self._answer_prefix = self._unused_block = ""
        self._system_turn = templates.takes_system_turn(tokenizer)
        self.tools = ToolForm.of(tokenizer)
        self._read_template()
        self._system = system

    def prompt_text(self, prompt: Conversation, reasoning: bool) -> str:
        return self._apply(prompt, reasoning, add_generation_prompt=True) + self._header(prompt, reasoning)

    def answer_text(self, prompt: Conversation, answer: Answer, reasoning: bool) -> str:
        """What follows the prompt. With tools or reasoning, it may have the template's end of turn too."""
        broken = any(call.values is None or not call.name for call in answer.calls)
        if reasoning and (broken or not self.writes_reasoning):
            opener = "" if self.opening(reasoning).rstrip().endswith(THINK) else f"{THINK}\n"
            thought = opener + self._guarded(answer.reasoning.strip())
            if _cut_off_in_thought(answer):
                return thought
            return f"{thought}\n{END_THINK}\n\n{self.answer_text(prompt, answer, False).lstrip()}"
        if broken:
            # A call with no name is all that a local model wrote, which holds the template's own tokens.
            (first, *_) = answer.calls
            return self.answer_text(prompt, Answer(answer.spelled), False) if first.name else first.arguments
        tools = uses_tools(prompt)
        if not (answer.calls or reasoning or (tools and answer.text)):
            return self._answer_prefix + self._as_text(answer.text)
        text = self._turn(answer, reasoning, tools)
        if reasoning and _cut_off_in_thought(answer):
            return "".join(text.partition(self._guarded(answer.reasoning.strip()))[:2])
        return text

    def opening(self, reasoning: bool, *, tools: bool = False) -> str:
        """A short prompt, which ends as every prompt does."""
        return self.prompt_text(trial_prompt(tools), reasoning)

    @cached_property
    def header_with_tools(self) -> str:
        """gpt-oss's header chooses the channel for text, and so would rule out a call."""
        if self.forces_reasoning or not (self.header and self.tools):
            return self.header
        whole = self._apply([*QUESTION, Answer("", calls=(TRIAL_CALL,)).message], False)
        return self.header if whole.startswith(self.opening(False)) else ""

    @cached_property
    def writes_reasoning(self) -> bool:
        """Whether the template does. Otherwise the lab puts it between <think> tags."""
        whole = self._apply([*QUESTION, Answer("ANSWER", reasoning="THOUGHT").message], True)
        return "THOUGHT" in whole and whole.startswith(self.opening(True))

    def _header(self, prompt: Conversation, reasoning: bool) -> str:
        if reasoning:
            return ""
        return self.header_with_tools if uses_tools(prompt) else self.header

    def _turn(self, answer: Answer, reasoning: bool, tools: bool) -> str:
        """After a short prompt, since some templates rewrite a conversation's earlier turns as it grows."""
        prompt, opening = trial_prompt(tools), self.opening(reasoning, tools=tools)
        whole = self._apply([*prompt, answer.message], reasoning)
        if whole.startswith(opening):
            return whole.removeprefix(opening).removeprefix(self._unused_block)
        before = self._apply([*prompt, Answer("PLACEHOLDER").message], reasoning).partition("PLACEHOLDER")[0]
        if not whole.startswith(before):
            raise no_place_for_tools(self.tokenizer.name_or_path)
        return whole.removeprefix(before)

    def _read_template(self) -> None:
        """Find what the template puts between a prompt and its answer, and its end-of-turn token."""
        opening = self.opening(False)
        if "QUESTION" not in opening:
            raise LabError(
                f"The chat template of {self.tokenizer.name_or_path} leaves out a prompt that is plain text. "
                "Choose a text model."
            )
        whole = self._apply([*QUESTION, Answer("PLACEHOLDER").message], False)
        before, _, after = whole.partition("PLACEHOLDER")
        if before.startswith(opening):
            between = before.removeprefix(opening)
            if between.isspace():
                self._answer_prefix = between
            # Qwen3-Instruct-2507 never reasons, but its first template gives a last turn an empty block.
            elif between.split() == [THINK, END_THINK]:
                self._unused_block = between
            else:
                self.header = between
        elif opening.rstrip().endswith(THINK):
            self.header, self.forces_reasoning = f"\n{END_THINK}\n\n", True
        added, ids = self.tokenizer.added_tokens_decoder, partial(encode, self.tokenizer)
        self.end_id = next((id_ for id_ in ids(after) if id_ in added and added[id_].special), self.end_id)
        # DeepSeek's role markers are not flagged as special.
        written = [added[id_].content for id_ in ids(self.opening(False)) if id_ in added]
        self.control_tokens |= {token for token in written if token.strip()}

    def _apply(self, conversation: Conversation, reasoning: bool, **options: bool) -> str:
        turns = without(with_system(conversation, self._system), "weight", "tools")
        if not self._system_turn and len(turns) > 1 and turns[0]["role"] == "system":
            turns = [{**turns[1], "content": f"{turns[0]['content']}\n\n{turns[1]['content']}"}, *turns[2:]]
        if has_tools := uses_tools(conversation):
            if not self.tools:
                raise no_place_for_tools(self.tokenizer.name_or_path)
            turns = self.tools.turns(turns)
        if has_tools or reasoning:
            given = self._guarded([_with_reasoning(turn, reasoning) for turn in turns])
        else:
            given = [Message(role=turn["role"], content=self._as_text(turn["content"])) for turn in turns]
        try:
            return self.tokenizer.apply_chat_template(
                given,
                self._guarded(tools_of(conversation)) or None,
                tokenize=False,
                **templates.template_options(self.tokenizer, reasoning),
                **options,
            )
        except (TemplateError, TypeError) as error:
            raise LabError(f"The model's chat template refuses {as_text(turns)[:200]!r}: {error}") from error

    def _as_text(self, text: str) -> str:
        return templates.broken(text, self.control_tokens, BREAK)

    def _guarded(self, value: Any) -> Any:
        """Every string in a JSON value as text, so that a tool's result cannot forge a call."""
        if isinstance(value, dict):
            return {self._guarded(key): self._guarded(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._guarded(item) for item in value]
        return templates.broken(value, self._template_tokens, BREAK) if isinstance(value, str) else value

    @cached_property
    def _template_tokens(self) -> set[str]:
        """The control tokens, with those that only calls and reasoning use, such as Qwen's <tool_call>."""
        source, added = self.tokenizer.get_chat_template(), self.tokenizer.added_tokens_decoder.values()
        return self.control_tokens | {t.content for t in added if t.content.strip() and t.content in source}


def _cut_off_in_thought(answer: Answer) -> bool:
    return not (answer.ended or answer.text or answer.calls)


def _with_reasoning(turn: Message, reasoning: bool) -> dict[str, Any]:
    """Under both of the names that templates read."""
    given = dict(turn)
    if (thought := str(given.pop("reasoning_content", "")).strip()) and reasoning:
        given["reasoning_content"] = thought
        if not (turn["content"] and "tool_calls" in turn):  # gpt-oss has one place for the two, and refuses.
            given["thinking"] = thought
    return given
