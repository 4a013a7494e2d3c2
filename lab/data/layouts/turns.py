"""A row's prompt and answers, whichever way the row divides its conversation between them."""

from collections.abc import Sequence
from typing import Any

from lab.data.layouts import implicit, values
from lab.data.layouts.columns import Columns, Record
from lab.data.rows import BadRow
from lab.types import Conversation, Message, user_turn

_OPEN_TURN = "\n\nAssistant:"


def given(row: Record, columns: Columns) -> Conversation:
    """What the prompt's own columns hold, which may be nothing. Texts are joined by a blank line."""
    turns: Conversation = []
    texts = []
    for key in columns.roles.get("prompt", ()):
        value, what = row.get(key), f'"{columns.spelled(key)}"'
        if values.is_blank(value):
            continue
        if isinstance(value, list | dict):
            turns += values.conversation(value, what)
        else:
            texts.append(values.text(value, what))
    text = "\n\n".join(texts)
    if text.startswith("\n\nHuman: ") and text.rstrip().endswith(_OPEN_TURN):
        return turns + implicit.turns(text.rstrip().removesuffix(_OPEN_TURN))
    return turns + user_turn(text) if texts else turns


def prompt(turns: Conversation, row: Record, columns: Columns) -> Conversation:
    """The turns, checked, after the row's system message and history."""
    if not any(turn["content"].strip() for turn in turns):
        what = columns.what("prompt") if "prompt" in columns.roles else "The prompt"
        raise BadRow(f"{what} is empty. Fill it in or remove the row.")
    if turns[-1]["role"] == "assistant":
        raise BadRow(
            "The prompt ends with the assistant's turn, so there is nothing to answer. Remove that turn."
        )
    if len(turns) == 1 and not values.is_blank(history := columns.cell(row, "history")):
        turns = values.history(history, columns.what("history")) + turns
    if turns[0]["role"] != "system" and not values.is_blank(system := columns.cell(row, "system")):
        turns = [Message(role="system", content=values.text(system, columns.what("system"))), *turns]
    return turns


def answers(row: Record, columns: Columns, roles: Sequence[str]) -> tuple[Conversation, list[str]]:
    """The prompt, and the answer in each role's column. An answer may be empty."""
    parts = [_answer(columns.cell(row, role), columns.what(role)) for role in roles]
    before, texts = parts[0][0], [text for _, text in parts]
    if any(other != before for other, _ in parts):
        raise BadRow("The two conversations differ before their last turns, so they do not share a prompt.")
    turns = given(row, columns)
    if len(texts) == 2 and not before:
        if all(map(implicit.is_transcript, texts)) and (not turns or texts[0].startswith("\n\n")):
            before, *texts = implicit.split_transcripts(*texts)
        elif not columns.has("prompt") and not turns and all(map(str.strip, texts)):
            before, *texts = implicit.split_texts(*texts)
    return prompt(_joined(turns, before), row, columns), texts


def last_answer(row: Record, columns: Columns) -> tuple[Conversation, str | None]:
    """A whole conversation as a prompt and its answer, if it ends with one."""
    turns = given(row, columns)
    if len(turns) > 1 and turns[-1]["role"] == "assistant":
        return prompt(turns[:-1], row, columns), turns[-1]["content"]
    return prompt(turns, row, columns), None


def _answer(value: Any, what: str) -> tuple[Conversation, str]:
    """The turns before the answer, and the answer."""
    if not isinstance(value, list | dict) or not value:
        return [], values.text(value, what)
    *before, last = values.conversation(value, what)
    if last["role"] != "assistant":
        raise BadRow(f"{what} does not end with the assistant's turn. Add the answer or remove the row.")
    return before, last["content"]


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
