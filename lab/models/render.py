"""The one place where a conversation is templated and tokenized, for every stage and for generation."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from jinja2 import TemplateError

from lab.errors import LabError
from lab.types import Answer, Conversation, Message, as_text, user_turn, with_system, without_weights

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
    turn = json.dumps(Message(role="system", content=system), ensure_ascii=False)
    prelude = (
        f"{{% if messages[0]['role'] != 'system' %}}{{% set messages = [{turn}] + messages %}}{{% endif %}}"
    )
    if not _takes_system_turn(tokenizer):
        prelude += _SYSTEM_INTO_FIRST_TURN
    tokenizer.chat_template = prelude + tokenizer.get_chat_template()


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
    """

    def __init__(self, tokenizer: Any, stop_ids: int | Sequence[int] | None = None, system: str = "") -> None:
        """`system` is a run's system prompt. A model with no chat template has no place for one."""
        self.tokenizer, self._system = tokenizer, system
        self.chat = bool(tokenizer.chat_template)
        added = tokenizer.added_tokens_decoder
        self._special = {token.content: id_ for id_, token in added.items() if token.special}
        self._header = self._answer_prefix = ""
        self.end_id: int | None = tokenizer.eos_token_id
        self.forces_reasoning = False
        """Whether the template opens a reasoning block in a prompt, and has none in a finished turn."""
        if self.chat:
            self._system_turn = _takes_system_turn(tokenizer)
            self._read_template()
        others = [stop_ids] if isinstance(stop_ids, int) else stop_ids or []
        self.stop_ids = {stop for stop in (self.end_id, tokenizer.eos_token_id, *others) if stop is not None}

    def prompt_ids(self, prompt: Conversation, limit: int | None = None) -> Ids:
        return self._fit_prompt(prompt, limit)[1]

    def generation_prompt_ids(self, prompt: Conversation) -> Ids:
        """As the template alone gives them, which leaves the model free to reason."""
        return self._prompt_tokens(self._prompt_text(prompt).removesuffix(self._header))

    def render(self, prompt: Conversation, answers: Sequence[Answer], max_length: int) -> list[Tokens]:
        """Answers after one shared prompt. The prompt is truncated first, down to half of `max_length`."""
        text, whole = self._fit_prompt(prompt, None)
        bodies = [self._answer_ids(text, whole, answer) for answer in answers]
        budget = max_length - min(len(whole), max_length // 2)
        limit = max_length - min(budget, max(map(len, bodies)))
        ids = whole if len(whole) <= limit else self.prompt_ids(prompt, limit)
        return [Tokens(ids, body[:budget], ids != whole or len(body) > budget) for body in bodies]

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
        text = self._answer_prefix + answer.text
        joined = self._prompt_tokens(prompt_text + text)
        # The ids that plain transformers gives, unless tokens merge across the boundary or the text
        # spells a special token, which must stay text.
        if joined[: len(prompt_ids)] == prompt_ids and not any(token in text for token in self._special):
            ids = joined[len(prompt_ids) :]
        else:
            ids = self._encode(text, split_special_tokens=True)
        return (*ids, self.end_id) if answer.ended and self.end_id is not None else ids

    def _fit_prompt(self, prompt: Conversation, limit: int | None) -> tuple[str, Ids]:
        """Drop the oldest turns, then the start of the oldest one left, until the prompt fits."""
        system = [turn for turn in prompt[:1] if turn["role"] == "system" and len(prompt) > 1]
        turns = list(prompt[len(system) :])
        while True:
            text = self._prompt_text(system + turns)
            ids = self._prompt_tokens(text) or (self.tokenizer.bos_token_id or self.end_id or 0,)
            if limit is None or len(ids) <= limit:
                return text, ids
            if len(turns) > 2:
                turns = turns[2:]
                continue
            turns, oldest = turns[-1:], turns[-1]
            kept = self._decode(self._encode(oldest["content"])[len(ids) - limit :]).lstrip("\ufffd")
            if kept and len(kept) < len(oldest["content"]):
                turns = [Message(role=oldest["role"], content=kept)]
            elif system:
                system = []
            else:
                return text, ids[-limit:]

    def _prompt_text(self, prompt: Conversation) -> str:
        if not self.chat:
            return as_text(prompt) + ("\n\nAssistant:" if len(prompt) > 1 else "")
        return self._apply_template(prompt, add_generation_prompt=True) + self._header

    def _prompt_tokens(self, text: str) -> Ids:
        # A chat template writes its own BOS. Without one the tokenizer adds it, and may add an EOS.
        if self.chat:
            return self._encode(text)
        ids = tuple(self.tokenizer.encode(text, verbose=False))
        return ids[:-1] if len(ids) > 1 and ids[-1] == self.tokenizer.eos_token_id else ids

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
            self._header, self._answer_prefix = ("", between) if between.isspace() else (between, "")
        elif opening.rstrip().endswith("<think>"):
            self._header, self.forces_reasoning = "\n</think>\n\n", True
        self.end_id = next((id_ for id_ in self._encode(after) if id_ in self._special.values()), self.end_id)

    def _apply_template(self, turns: Conversation, **options: bool) -> str:
        turns = with_system(turns, self._system)
        if not self._system_turn and len(turns) > 1 and turns[0]["role"] == "system":
            joined = Message(role=turns[1]["role"], content=f"{turns[0]['content']}\n\n{turns[1]['content']}")
            turns = [joined, *turns[2:]]
        try:
            return self.tokenizer.apply_chat_template(
                without_weights(turns), tokenize=False, **template_options(self.tokenizer), **options
            )
        except TemplateError as error:
            raise LabError(f"The model's chat template refuses {as_text(turns)[:200]!r}: {error}") from error

    def _encode(self, text: str, **options: bool) -> Ids:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False, **options))

    def _decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False)


class PairRenderer:
    """For encoders, which read the prompt and the answer as two segments."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    def render(self, prompt: Conversation, answers: Sequence[Answer], max_length: int) -> list[Tokens]:
        """Each answer is truncated alone, so that its score never depends on the others."""
        return [self._render_one(as_text(prompt), answer.text, max_length) for answer in answers]

    def _render_one(self, prompt: str, answer: str, max_length: int) -> Tokens:
        # As a batch, because alone an empty answer would not count as a second segment.
        encoded = self.tokenizer([prompt], [answer], split_special_tokens=True, verbose=False)
        ids, segments = encoded["input_ids"][0], encoded.sequence_ids(0)
        first, second = ([i for i, own in enumerate(segments) if own == wanted] for wanted in (0, 1))
        excess = max(0, len(ids) - max_length)
        from_prompt = min(excess, max(0, len(first) - max_length // 2))
        cut = {*first[:from_prompt], *second[len(second) - (excess - from_prompt) :]}
        boundary = second[0] if second else len(ids) - 1
        prompt_ids = tuple(ids[i] for i in range(boundary) if i not in cut)
        answer_ids = tuple(ids[i] for i in range(boundary, len(ids)) if i not in cut)
        return Tokens(prompt_ids, answer_ids, bool(cut))
