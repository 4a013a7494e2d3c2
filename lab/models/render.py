"""The one place where a conversation is templated and tokenized, for every stage and for generation."""

import json
import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

from jinja2 import TemplateError

from lab.errors import LabError, PromptTooLong
from lab.types import Answer, Conversation, Message, as_text, user_turn, with_system

Ids = tuple[int, ...]

# It adds no token to the vocabulary, so an adapter alone can learn it.
_PLAIN_TEMPLATE = (
    "{% for message in messages %}"
    "{{ message['role'] | capitalize + ':\\n' + message['content'] }}"
    "{{ eos_token + '\\n' if message['role'] == 'assistant' else '\\n' }}"
    "{% endfor %}"
    "{{ 'Assistant:\\n' if add_generation_prompt else '' }}"
)
_SYSTEM_INTO_FIRST_TURN = (
    "{% set joined = messages[0]['content'] + '\\n\\n' + messages[1]['content'] %}"
    "{% set messages = [dict(messages[1], content=joined)] + messages[2:] %}"
)
# Some templates write today's date, which would give a run other tokens each day. This shadows their
# function, since transformers 5 lets no callable into a template.
_FIXED_DATE = (
    "{% macro strftime_now(pattern) %}{{ pattern"
    + "".join(f" | replace('%{code}', '{date(2026, 1, 1).strftime('%' + code)}')" for code in "aAbBdHmMSyY")
    + " }}{% endmacro %}"
)
# A Unicode noncharacter. Inside a user's text that spells a control token, it marks where to part the text,
# so that the tokenizer never sees the token whole.
_BREAK = "\ufdd0"
_ZERO_WIDTH_SPACE = "\u200b"
_LEAST_ANSWER_SHARE = 1 / 8


@dataclass(frozen=True)
class Tokens:
    prompt: Ids
    answer: Ids
    shortened: bool = False

    @property
    def ids(self) -> Ids:
        return self.prompt + self.answer


def template_options(tokenizer: Any) -> dict[str, Any]:
    """For `apply_chat_template`: no reasoning, and always the same date."""
    return {"enable_thinking": False, "chat_template": _FIXED_DATE + tokenizer.get_chat_template()}


def give_template(tokenizer: Any) -> None:
    """Give a base model's tokenizer the lab's chat template."""
    adds_bos = tokenizer.bos_token_id is not None and tokenizer.encode("a")[0] == tokenizer.bos_token_id
    tokenizer.chat_template = ("{{ bos_token }}" if adds_bos else "") + _PLAIN_TEMPLATE


def set_system_prompt(tokenizer: Any, system: str) -> None:
    """For saving: make it the chat template's default, so that it goes wherever the tokenizer does.

    A conversation's own system turn still wins. A model with no chat template has no place for one.
    """
    if not (system and tokenizer.chat_template):
        return
    # Other runtimes tokenize the template's output whole, so only a real character keeps this as text.
    system = _broken(system, Renderer(tokenizer).control_tokens, _ZERO_WIDTH_SPACE)
    turn = json.dumps(Message(role="system", content=system), ensure_ascii=False)
    prelude = (
        f"{{% if messages[0]['role'] != 'system' %}}{{% set messages = [{turn}] + messages %}}{{% endif %}}"
    )
    if not _takes_system_turn(tokenizer):
        prelude += _SYSTEM_INTO_FIRST_TURN
    tokenizer.chat_template = prelude + tokenizer.get_chat_template()


def _broken(text: str, tokens: Collection[str], mark: str) -> str:
    """With `mark` after the first character of each of these tokens that it spells."""
    spelled = "|".join(re.escape(token) for token in tokens if token in text)
    return re.sub(f"(?={spelled}).", rf"\g<0>{mark}", text, flags=re.DOTALL) if spelled else text


def _fitted(prompt: Conversation, size: Callable[[Conversation], int], limit: int) -> Conversation:
    """Without its oldest exchanges, until it fits or only the system turn and the last question are left."""
    system = [turn for turn in prompt[:1] if turn["role"] == "system"]
    questions = [index for index, turn in enumerate(prompt) if turn["role"] == "user"]
    kept = prompt
    for start in questions:
        if size(kept) <= limit:
            break
        kept = [*system, *prompt[start:]]
    return kept


def _answer_room(longest: int, max_length: int, share: float) -> int:
    return min(longest, math.ceil(max_length * share))


def _require_fit(tokens: int, limit: int) -> None:
    if tokens > limit:
        raise PromptTooLong(
            f"The system prompt and the last question take {tokens:,} tokens, and only {max(limit, 0):,} fit."
        )


def _takes_system_turn(tokenizer: Any) -> bool:
    """Gemma 2's template does not, and its makers advise putting the text before the first user turn."""
    try:
        turns = [Message(role="system", content="PLACEHOLDER"), *user_turn("Hello")]
        return "PLACEHOLDER" in tokenizer.apply_chat_template(turns, tokenize=False)
    except TemplateError:
        return False


class Renderer:
    """For causal models. With no chat template, an answer simply continues the prompt's text.

    A prompt runs up to where the answer begins: past any channel header or empty reasoning block. So a model
    that would reason first is trained, sampled and asked to judge without reasoning.

    Only the template writes control tokens. A message or an answer that spells one gets ordinary tokens.
    """

    def __init__(self, tokenizer: Any, stop_ids: int | Sequence[int] | None = None, system: str = "") -> None:
        """`system` is a run's system prompt. A model with no chat template has no place for one."""
        self.tokenizer, self._system = tokenizer, ""
        self.chat = bool(tokenizer.chat_template)
        self.control_tokens = {t.content for t in tokenizer.added_tokens_decoder.values() if t.special}
        self._header = self._answer_prefix = ""
        self.end_id: int | None = tokenizer.eos_token_id
        self.forces_reasoning = False
        """Whether the template opens a reasoning block in a prompt, and has none in a finished turn."""
        if self.chat:
            self._system_turn = _takes_system_turn(tokenizer)
            self._read_template()
            self._system = system
        others = [stop_ids] if isinstance(stop_ids, int) else stop_ids or []
        self.stop_ids = {stop for stop in (self.end_id, tokenizer.eos_token_id, *others) if stop is not None}

    def prompt_ids(self, prompt: Conversation, limit: int | None = None) -> Ids:
        """To come within `limit` it drops the oldest exchanges. If that is not enough: `PromptTooLong`."""
        ids = self._prompt_tokens(self._prompt_text(prompt))
        if limit is not None and len(ids) > limit:
            ids = self.prompt_ids(self._fitted(prompt, limit))
            _require_fit(len(ids), limit)
        return ids

    def fits(self, prompt: Conversation, limit: int) -> bool:
        return len(self.prompt_ids(self._fitted(prompt, limit))) <= limit

    def render(self, prompt: Conversation, answers: Sequence[Answer], max_length: int) -> list[Tokens]:
        """Answers after one shared prompt.

        To fit, old exchanges go first, down to half of `max_length`, and then the answers' ends. A prompt
        that would leave them less than an eighth raises `PromptTooLong`.
        """
        text = self._prompt_text(prompt)
        whole = ids = self._prompt_tokens(text)
        bodies = [self._answer_ids(text, whole, answer) for answer in answers]
        longest = max(map(len, bodies))
        if len(whole) + longest > max_length:
            ids = self.prompt_ids(self._fitted(prompt, max_length - _answer_room(longest, max_length, 1 / 2)))
            _require_fit(len(ids), max_length - _answer_room(longest, max_length, _LEAST_ANSWER_SHARE))
        room = max_length - len(ids)
        return [Tokens(ids, body[:room], ids != whole or len(body) > room) for body in bodies]

    def answer_of(self, ids: Sequence[int]) -> Answer:
        """Decode sampled tokens."""
        ended = bool(ids) and ids[-1] in self.stop_ids
        # Decoded alone, a continuation would lose its leading space with SentencePiece tokenizers.
        anchor = [] if self.chat else list(self._encode("a"))
        text = self._decode([*anchor, *(ids[:-1] if ended else ids)])[len(self._decode(anchor)) :]
        return Answer(text if ended else text.rstrip("\ufffd"), ended)

    def text_ids(self, document: str) -> Ids:
        """A document of plain text, closed by EOS."""
        ids = tuple(self.tokenizer.encode(document, split_special_tokens=True, verbose=False))
        return ids if ids[-1:] == (self.tokenizer.eos_token_id,) else (*ids, self.tokenizer.eos_token_id)

    def _answer_ids(self, prompt_text: str, prompt_ids: Ids, answer: Answer) -> Ids:
        text = self._answer_prefix + self._as_text(answer.text)
        joined = self._prompt_tokens(prompt_text + text)
        # The ids that plain transformers gives, unless tokens merge across the boundary.
        ids = joined[len(prompt_ids) :] if joined[: len(prompt_ids)] == prompt_ids else self._encode(text)
        return (*ids, self.end_id) if answer.ended and self.end_id is not None else ids

    def _fitted(self, prompt: Conversation, limit: int) -> Conversation:
        return _fitted(prompt, lambda turns: len(self.prompt_ids(turns)), limit)

    def _as_text(self, content: str) -> str:
        return _broken(content, self.control_tokens, _BREAK)

    def _prompt_text(self, prompt: Conversation) -> str:
        if not self.chat:
            return self._as_text(as_text(prompt)) + ("\n\nAssistant:" if len(prompt) > 1 else "")
        return self._apply_template(prompt, add_generation_prompt=True) + self._header

    def _prompt_tokens(self, text: str) -> Ids:
        # A chat template writes its own BOS. Without one the tokenizer adds it, and may add an EOS.
        if self.chat:
            return self._encode(text)
        opening, mark, rest = text.partition(_BREAK)
        ids = tuple(self.tokenizer.encode(opening, verbose=False))
        if len(ids) > 1 and ids[-1] == self.tokenizer.eos_token_id:
            ids = ids[:-1]
        return ids + self._encode(mark + rest) or (self.tokenizer.bos_token_id or self.end_id or 0,)

    def _read_template(self) -> None:
        """Find what the template puts between a prompt and its answer, and its end-of-turn token."""
        prompt = user_turn("QUESTION")
        opening = self._prompt_text(prompt)
        if "QUESTION" not in opening:
            raise LabError(
                f"The chat template of {self.tokenizer.name_or_path} leaves out a prompt that is plain text. "
                "Choose a text model."
            )
        whole = self._apply_template([*prompt, Message(role="assistant", content="PLACEHOLDER")])
        before, _, after = whole.partition("PLACEHOLDER")
        if before.startswith(opening):
            between = before.removeprefix(opening)
            if between.isspace():
                self._answer_prefix = between
            # Qwen3-Instruct-2507 never reasons, but its first template gives a last turn an empty block.
            elif between.split() != ["<think>", "</think>"]:
                self._header = between
        elif opening.rstrip().endswith("<think>"):
            self._header, self.forces_reasoning = "\n</think>\n\n", True
        added = self.tokenizer.added_tokens_decoder
        ends = (id_ for id_ in self._encode(after) if id_ in added and added[id_].special)
        self.end_id = next(ends, self.end_id)
        # DeepSeek's role markers are not flagged as special.
        written = [added[id_].content for id_ in self._encode(self._prompt_text(prompt)) if id_ in added]
        self.control_tokens |= {token for token in written if token.strip()}

    def _apply_template(self, turns: Conversation, **options: bool) -> str:
        turns = with_system(turns, self._system)
        if not self._system_turn and len(turns) > 1 and turns[0]["role"] == "system":
            joined = Message(role=turns[1]["role"], content=f"{turns[0]['content']}\n\n{turns[1]['content']}")
            turns = [joined, *turns[2:]]
        plain = [Message(role=turn["role"], content=self._as_text(turn["content"])) for turn in turns]
        try:
            return self.tokenizer.apply_chat_template(
                plain, tokenize=False, **template_options(self.tokenizer), **options
            )
        except TemplateError as error:
            raise LabError(f"The model's chat template refuses {as_text(turns)[:200]!r}: {error}") from error

    def _encode(self, text: str) -> Ids:
        encode = partial(self.tokenizer.encode, add_special_tokens=False, verbose=False)
        first, *others = text.split(_BREAK)
        ids = encode(first)
        for part in others:  # After a newline, since SentencePiece would start it with a space.
            ids += encode("\n" + part)[len(encode("\n")) :]
        return tuple(ids)

    def _decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False)


class PairRenderer:
    """For encoders, which read the prompt and the answer as two segments."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    def render(self, prompt: Conversation, answers: Sequence[Answer], max_length: int) -> list[Tokens]:
        """As `Renderer.render`, but each answer is fitted alone, so its score never depends on the others."""
        return [self._fit(prompt, answer.text, max_length) for answer in answers]

    def _fit(self, prompt: Conversation, answer: str, max_length: int) -> Tokens:
        if len((whole := self._tokens(prompt, answer)).ids) <= max_length:
            return whole
        limit = max_length - _answer_room(len(whole.answer), max_length, 1 / 2)
        kept = _fitted(prompt, lambda turns: len(self._tokens(turns, answer).prompt), limit)
        tokens = self._tokens(kept, answer)
        *text, separator = tokens.answer
        _require_fit(
            len(tokens.prompt), max_length - 1 - _answer_room(len(text), max_length, _LEAST_ANSWER_SHARE)
        )
        return Tokens(
            tokens.prompt, (*text[: max_length - 1 - len(tokens.prompt)], separator), shortened=True
        )

    def _tokens(self, prompt: Conversation, answer: str) -> Tokens:
        # As a batch, because alone an empty answer would not count as a second segment.
        encoded = self.tokenizer([as_text(prompt)], [answer], split_special_tokens=True, verbose=False)
        ids, segments = tuple(encoded["input_ids"][0]), encoded.sequence_ids(0)
        boundary = segments.index(1) if 1 in segments else len(ids) - 1
        return Tokens(ids[:boundary], ids[boundary:])
