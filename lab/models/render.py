"""The one place where a conversation is templated and tokenized, for every stage and for generation."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

from lab.errors import LabError, PromptTooLong
from lab.inference.turns import THINK
from lab.models import responses, templates
from lab.models.chat_format import (
    BREAK,
    QUESTION,
    ChatFormat,
    Ids,
    encode,
    no_place_for_tools,
    special_tokens,
    trial_prompt,
)
from lab.models.responses import ResponseReader
from lab.models.tool_forms import TRIAL_CALL, TRIAL_TOOL
from lab.tools import uses_tools
from lab.types import Answer, Conversation, as_text, tools_of, with_tools

_LEAST_ANSWER_SHARE = 1 / 8


@dataclass(frozen=True)
class Tokens:
    prompt: Ids
    answer: Ids
    shortened: bool = False

    @property
    def ids(self) -> Ids:
        return self.prompt + self.answer


def set_system_prompt(tokenizer: Any, system: str) -> None:
    """For saving: make it the chat template's default, so that it goes wherever the tokenizer does.

    A conversation's own system turn still wins. A model with no chat template has no place for one.
    """
    if system and tokenizer.chat_template:
        templates.add_system_turn(tokenizer, system, ChatFormat(tokenizer).control_tokens)


def _fitted(prompt: Conversation, size: Callable[[Conversation], int], limit: int) -> Conversation:
    """Without its oldest exchanges, until it fits or only the system turn and the last question are left."""
    system = [turn for turn in prompt[:1] if turn["role"] == "system"]
    questions = [index for index, turn in enumerate(prompt) if turn["role"] == "user"]
    kept = prompt
    for start in questions:
        if size(kept) <= limit:
            break
        kept = with_tools([*system, *prompt[start:]], tools_of(prompt))
    return kept


def _answer_room(longest: int, max_length: int, share: float) -> int:
    return min(longest, math.ceil(max_length * share))


def _require_fit(tokens: int, limit: int) -> None:
    if tokens > limit:
        raise PromptTooLong(
            f"The system prompt and the last question take {tokens:,} tokens, and only {max(limit, 0):,} fit."
        )


class Renderer:
    """For causal models. With no chat template, an answer simply continues the prompt's text.

    Unless `reasoning` is on, a model that would reason first is trained, sampled and asked to judge without.

    Only the template writes control tokens. A message or an answer that spells one gets ordinary tokens.
    """

    def __init__(
        self,
        tokenizer: Any,
        stop_ids: int | Sequence[int] | None = None,
        system: str = "",
        reasoning: bool = False,
    ) -> None:
        """`system` is a run's system prompt. A model with no chat template has no place for one."""
        self.tokenizer = tokenizer
        self.format = ChatFormat(tokenizer, system) if tokenizer.chat_template else None
        self.chat, self.reasoning = bool(self.format), bool(self.format) and reasoning
        self._special_tokens = special_tokens(tokenizer)
        self.end_id: int | None = self.format.end_id if self.format else tokenizer.eos_token_id
        others = [stop_ids] if isinstance(stop_ids, int) else stop_ids or []
        self.stop_ids = {stop for stop in (self.end_id, tokenizer.eos_token_id, *others) if stop is not None}
        self._call_end = self._find_call_end()
        self.stop_ids |= {self._call_end} if self._call_end is not None else set()
        self._readers: dict[bool, ResponseReader] = {}

    def with_reasoning(self, on: bool) -> Self:
        other = copy(self)
        other.reasoning = self.chat and on
        return other

    def require_readable(self, model: str, *, tools: bool) -> None:
        """Refuse a model whose calls or reasoning could not be told from its text."""
        if tools and not self.takes_tools:
            raise no_place_for_tools(model)
        if self.reasoning and not (self.reader.template or self._reads_back(self.reader)):
            raise LabError(
                f"{model} reasons in a form that the lab cannot tell from its answer. Turn off the dataset's "
                "reasoning setting, or choose another model."
            )

    @property
    def takes_tools(self) -> bool:
        """Whether the template can show tools, and the model's calls can be read."""
        return bool(self.format and self.reader.template)

    @property
    def reader(self) -> ResponseReader:
        """With the first response template that reads back what the chat template writes."""
        if self.reasoning not in self._readers:
            assert self.format
            opening = self.format.opening(self.reasoning, tools=bool(self.format.tools)).rpartition(
                "QUESTION"
            )[2]
            reader = ResponseReader(self.tokenizer, None, opening, self._call_end)
            if self.format.tools:
                anchor, end = opening.partition(THINK)[0], self.tokenizer.decode(self._call_end)
                known = responses.known_templates(self.tokenizer, anchor, end)
                readers = (replace(reader, template=template) for template in known)
                reader = next(filter(self._reads_back, readers), reader)
            self._readers[self.reasoning] = reader
        return self._readers[self.reasoning]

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

        If any answer has no reasoning, none gets any. Or the model would learn whether to think, from who
        happened to write the answers.
        """
        if self.reasoning and not all(answer.reasoning.strip() for answer in answers):
            return self.with_reasoning(False).render(prompt, answers, max_length)
        text = self._prompt_text(prompt)
        whole = ids = self._prompt_tokens(text)
        bodies = [self._answer_ids(prompt, text, whole, answer) for answer in answers]
        longest = max(map(len, bodies))
        if len(whole) + longest > max_length:
            ids = self.prompt_ids(self._fitted(prompt, max_length - _answer_room(longest, max_length, 1 / 2)))
            _require_fit(len(ids), max_length - _answer_room(longest, max_length, _LEAST_ANSWER_SHARE))
        room = max_length - len(ids)
        return [Tokens(ids, body[:room], ids != whole or len(body) > room) for body in bodies]

    def answer_of(self, ids: Sequence[int], prompt: Conversation = QUESTION) -> Answer:
        """Decode sampled tokens. They can hold calls only if their prompt has tools."""
        ended = bool(ids) and ids[-1] in self.stop_ids
        if self.reasoning or uses_tools(prompt):
            return self.reader.read(ids[:-1] if ended else ids, ended, tools_of(prompt))
        # Decoded alone, a continuation would lose its leading space with SentencePiece tokenizers.
        anchor = [] if self.chat else list(self._encode("a"))
        text = self._decode([*anchor, *(ids[:-1] if ended else ids)])[len(self._decode(anchor)) :]
        return Answer(text if ended else text.rstrip("\ufffd"), ended)

    def text_ids(self, document: str) -> Ids:
        """A document of plain text, closed by EOS."""
        ids = tuple(self.tokenizer.encode(document, split_special_tokens=True, verbose=False))
        return ids if ids[-1:] == (self.tokenizer.eos_token_id,) else (*ids, self.tokenizer.eos_token_id)

    def _answer_ids(self, prompt: Conversation, prompt_text: str, prompt_ids: Ids, answer: Answer) -> Ids:
        if self.format:
            text = self.format.answer_text(prompt, answer, self.reasoning)
        else:
            text = self._as_text(answer.spelled)
        joined = self._prompt_tokens(prompt_text + text)
        # The ids that plain transformers gives, unless tokens merge across the boundary.
        ids = joined[len(prompt_ids) :] if joined[: len(prompt_ids)] == prompt_ids else self._encode(text)
        end = self.end_id
        if answer.calls or self.reasoning or uses_tools(prompt):
            # The template may have ended the turn, and with another token.
            stop = next((at for at, id_ in enumerate(ids) if id_ in self.stop_ids), None)
            ids, end = (ids, end) if stop is None else (ids[:stop], ids[stop])
        return (*ids, end) if answer.ended and end is not None else ids

    def _find_call_end(self) -> int | None:
        """The token at which a model stops after a call. gpt-oss has one of its own."""
        ending = self._encode(self.format.tools.after_call) if self.format and self.format.tools else ()
        added = self.tokenizer.added_tokens_decoder
        special = [id_ for id_ in ending if id_ in added and added[id_].special]
        return next((id_ for id_ in ending if id_ in self.stop_ids), special[-1] if special else self.end_id)

    def _reads_back(self, reader: ResponseReader) -> bool:
        """Whether it reads a trial answer as it was written, and with a response template, a trial call."""
        thought = "THOUGHT" if self.reasoning else ""
        prompt, trials = trial_prompt(bool(reader.template)), [Answer("Plain words.", reasoning=thought)]
        if reader.template:
            trials.append(Answer("", calls=(TRIAL_CALL,), reasoning=thought))
        text = self._prompt_text(prompt)
        for answer in trials:
            try:
                *ids, _ = self._answer_ids(prompt, text, self._prompt_tokens(text), answer)
            except LabError:
                return False
            if (read := reader.read(ids, True, [TRIAL_TOOL])) != answer or read.reasoning != thought:
                return False
        return True

    def _fitted(self, prompt: Conversation, limit: int) -> Conversation:
        return _fitted(prompt, lambda turns: len(self.prompt_ids(turns)), limit)

    def _as_text(self, content: str) -> str:
        return templates.broken(content, self._special_tokens, BREAK)

    def _prompt_text(self, prompt: Conversation) -> str:
        if self.format:
            return self.format.prompt_text(prompt, self.reasoning)
        if uses_tools(prompt):
            raise no_place_for_tools(self.tokenizer.name_or_path)
        return self._as_text(as_text(prompt)) + ("\n\nAssistant:" if len(prompt) > 1 else "")

    def _prompt_tokens(self, text: str) -> Ids:
        # A chat template writes its own BOS. Without one the tokenizer adds it, and may add an EOS.
        if self.chat:
            return self._encode(text)
        opening, mark, rest = text.partition(BREAK)
        ids = tuple(self.tokenizer.encode(opening, verbose=False))
        if len(ids) > 1 and ids[-1] == self.tokenizer.eos_token_id:
            ids = ids[:-1]
        return ids + self._encode(mark + rest) or (self.tokenizer.bos_token_id or self.end_id or 0,)

    def _encode(self, text: str) -> Ids:
        return encode(self.tokenizer, text)

    def _decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False)


class PairRenderer:
    """For encoders, which read the prompt and the answer as two segments."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    def render(self, prompt: Conversation, answers: Sequence[Answer], max_length: int) -> list[Tokens]:
        """As `Renderer.render`, but each answer is fitted alone, so its score never depends on the others."""
        return [self._fit(prompt, answer.spelled, max_length) for answer in answers]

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
