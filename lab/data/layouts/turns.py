"""A row's prompt and answers, whichever way the row divides its conversation between them."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

from lab.data.cells import implicit, messages, values
from lab.data.layouts import notes
from lab.data.layouts.columns import Cells
from lab.data.rows import MAX_RESPONSES, BadRow, column_key, quoted
from lab.types import Conversation, Message, user_turn, without

LETTERED = re.compile(r"(?:option_|choice_)?([a-j])")
"""The key of a column that holds one option of a multiple-choice question."""
_OPEN_TURN = "\n\nAssistant:"


def exchange(cells: Cells, *roles: str) -> tuple[Conversation, list[Message]]:
    """The prompt, and every answer in these roles. With no such column, the conversation may end with one."""
    turns = _given(cells)
    listed = [
        (item, cells.what(role)) for role in roles if cells.has(role) for item in items(cells.get(role))
    ]
    if len(listed) > MAX_RESPONSES:
        raise BadRow(f"It has more than the limit of {MAX_RESPONSES} answers. Split the row.")
    parts = [_answer(item, what) for item, what in listed]
    before, answers = _shared(parts), [last for _, last in parts]
    texts = [answer["content"] for answer in answers]
    if not parts and len(turns) > 1 and turns[-1]["role"] == "assistant":
        answers = [turns.pop()]
    elif len(roles) == len(texts) == 2 and not before and not any("tool_calls" in one for one in answers):
        if all(map(implicit.is_transcript, texts)) and (not turns or texts[0].startswith("\n\n")):
            before, *texts = implicit.split_transcripts(*texts)
        elif not cells.has("prompt") and all(map(str.strip, texts)):
            before, *texts = implicit.split_texts(*texts)
        answers = [{**answer, "content": text} for answer, text in zip(answers, texts, strict=True)]
    return _completed(_joined(turns, before), cells), answers


def items(cell: Any) -> list[Any]:
    """The answers in a cell."""
    return cell if values.is_several(cell) else [cell]


def _given(cells: Cells) -> Conversation:
    """What the prompt's own columns hold, which may be nothing. Texts are joined by a blank line."""
    turns: Conversation = []
    texts: list[str] = []
    options: list[str] = []
    for place, (name, value) in enumerate((cells.each("prompt") | cells.each("options")).items()):
        key, what = column_key(name), quoted(name)
        if values.is_blank(value):
            continue
        if place and (letter := LETTERED.fullmatch(key)):
            options += _lettered({letter[1].upper(): value}, what)
        elif place and values.is_options(value) and key.startswith(("option", "choice")):
            options += _lettered(value, what)
        elif values.is_texts(value):
            texts += [values.text(item, what) for item in (value if place else _first_turn(value, cells))]
        elif values.is_structured(value):
            turns += messages.conversation(value, what)
        else:
            texts.append(values.text(value, what))
    text = "\n\n".join([*texts, "\n".join(options)] if options else texts)
    if text.startswith("\n\nHuman: ") and text.rstrip().endswith(_OPEN_TURN):
        return turns + implicit.turns(text.rstrip().removesuffix(_OPEN_TURN))
    return turns + user_turn(text) if text else turns


def _lettered(options: Any, what: str) -> list[str]:
    """A line for each option, which starts with its letter."""
    if isinstance(options, list):
        if len(options) > len(ascii_uppercase):
            raise BadRow(f"{what} has more options than there are letters. Write them into the prompt.")
        options = dict(zip(ascii_uppercase, options, strict=False))
    texts = {str(letter): values.text(cell, what) for letter, cell in options.items() if cell is not None}
    marked = all(
        re.match(rf"\(?{re.escape(letter)}[.):]", text, re.IGNORECASE) for letter, text in texts.items()
    )
    return [text if marked else f"{letter}. {text}" for letter, text in texts.items()]


def _first_turn(texts: list[str], cells: Cells) -> list[str]:
    """Of a list of the user's turns."""
    if len(texts) > 1 and any(map(cells.has, ("chosen", "a", "response"))):
        raise BadRow(
            f"{cells.what('prompt')} has {len(texts)} turns, each with its own answers, so the last answers "
            "do not share a prompt. Give each turn a row, or import only the prompts."
        )
    if len(texts) > 1:
        cells.notes.add(notes.FIRST_TURN)
    return texts[:1]


def _completed(turns: Conversation, cells: Cells) -> Conversation:
    """The turns, checked, after the row's system message and history."""
    if not any(turn["content"].strip() for turn in turns):
        raise BadRow(f"{cells.what('prompt')} is empty. Fill it in or remove the row.")
    if turns[-1]["role"] == "assistant":
        raise BadRow(
            "The prompt ends with the assistant's turn, so there is nothing to answer. Remove that turn."
        )
    if len(turns) == 1 and not values.is_blank(history := cells.get("history")):
        turns = messages.history(history, cells.what("history")) + turns
    if turns[0]["role"] != "system" and not values.is_blank(system := cells.get("system")):
        turns = [Message(role="system", content=values.text(system, cells.what("system"))), *turns]
    return turns


def _answer(value: Any, what: str) -> tuple[Conversation, Message]:
    """The turns before the answer, and the answer, which may be empty."""
    if not values.is_structured(value) or not value or values.is_several(value):
        return [], Message(role="assistant", content=values.text(value, what))
    *before, last = messages.conversation(value, what)
    if last["role"] != "assistant":
        raise BadRow(f"{what} does not end with the assistant's turn. Add the answer or remove the row.")
    return before, last


def _shared(parts: Sequence[tuple[Conversation, Message]]) -> Conversation:
    """The turns before the answers. A bare answer follows the same turns as the others."""
    befores = [before for before, _ in parts if before]
    said = [without(before, "weight", "reasoning_content") for before in befores]
    if any(other != said[0] for other in said[1:]):
        raise BadRow("The two conversations differ before their last turns, so they do not share a prompt.")
    return befores[0] if befores else []


def _joined(turns: Conversation, before: Conversation) -> Conversation:
    """The prompt's column may repeat turns that the answers hold, or come before them."""
    if not turns or not before:
        return turns or before
    held = {(turn["role"], turn["content"].strip()) for turn in before}
    if all((turn["role"], turn["content"].strip()) in held for turn in turns):
        return before
    if turns[-1]["role"] == before[0]["role"] or before[0]["role"] == "system":
        raise BadRow("The prompt differs from the one inside the answers. Make them match, or empty one.")
    return turns + before
