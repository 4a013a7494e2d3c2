"""A row's prompt and answers, whichever way the row divides its conversation between them."""

from collections.abc import Sequence
from typing import Any

from lab.data.layouts import codes, implicit, notes, values
from lab.data.layouts.columns import Columns, Record
from lab.data.rows import MAX_RESPONSES, BadRow, quoted
from lab.types import Conversation, Message, user_turn, without_weights

TOO_MANY = f"It has more than the limit of {MAX_RESPONSES} answers. Split the row."
_OPEN_TURN = "\n\nAssistant:"


def given(row: Record, columns: Columns) -> Conversation:
    """What the prompt's own columns hold, which may be nothing. Texts are joined by a blank line."""
    turns: Conversation = []
    texts = []
    for key in columns.roles.get("prompt", ()):
        value, what = row.get(key), f'"{columns.spelled(key)}"'
        if values.is_blank(value):
            continue
        if values.is_texts(value):
            texts.append(_first_turn(value, what, columns))
        elif isinstance(value, list | dict):
            turns += values.conversation(_up_to_judged(value, row, columns), what)
        else:
            texts.append(values.text(value, what))
    text = "\n\n".join(texts)
    if text.startswith("\n\nHuman: ") and text.rstrip().endswith(_OPEN_TURN):
        return turns + implicit.turns(text.rstrip().removesuffix(_OPEN_TURN))
    return turns + user_turn(text) if texts else turns


def prompt(turns: Conversation, row: Record, columns: Columns) -> Conversation:
    """The turns, checked, after the row's system message and history."""
    if not any(turn["content"].strip() for turn in turns):
        raise BadRow(f"{columns.what('prompt')} is empty. Fill it in or remove the row.")
    if turns[-1]["role"] == "assistant":
        raise BadRow(
            "The prompt ends with the assistant's turn, so there is nothing to answer. Remove that turn."
        )
    if len(turns) == 1 and not values.is_blank(history := columns.cell(row, "history")):
        turns = values.history(history, columns.what("history")) + turns
    if turns[0]["role"] != "system" and not values.is_blank(system := columns.cell(row, "system")):
        turns = [Message(role="system", content=values.text(system, columns.what("system"))), *turns]
    return turns


def two_answers(row: Record, columns: Columns, roles: Sequence[str]) -> tuple[Conversation, list[str]]:
    """The prompt, and the answer in each role's column. An answer may be empty."""
    turns = given(row, columns)
    parts = [_in_column(row, columns, role) for role in roles]
    before, texts = _shared(parts), [last["content"] for _, last in parts]
    if not before:
        if all(map(implicit.is_transcript, texts)) and (not turns or texts[0].startswith("\n\n")):
            before, *texts = implicit.split_transcripts(*texts)
        elif not columns.has("prompt") and not turns and all(map(str.strip, texts)):
            before, *texts = implicit.split_texts(*texts)
    return prompt(_joined(turns, before), row, columns), texts


def each_answer(
    row: Record, columns: Columns, listed: list[Any], role: str
) -> tuple[Conversation, list[str]]:
    """The prompt, and the answers in one column's list."""
    if len(listed) > MAX_RESPONSES:
        raise BadRow(TOO_MANY)
    what = f"An answer in {columns.what(role)}"
    parts = [answer(item, what) for item in listed]
    turns = _joined(given(row, columns), _shared(parts))
    return prompt(turns, row, columns), [values.filled(last["content"], what) for _, last in parts]


def exchange(row: Record, columns: Columns) -> tuple[Conversation, Message | None]:
    """The prompt, and any answer: in a column of its own, or else at the end of the conversation."""
    turns, last = given(row, columns), None
    if "response" in columns.roles:
        before, last = _in_column(row, columns, "response")
        turns = _joined(turns, before)
    elif len(turns) > 1 and turns[-1]["role"] == "assistant":
        last = turns.pop()
    return prompt(turns, row, columns), last


def one_answer(row: Record, columns: Columns) -> tuple[Conversation, str]:
    turns, last = exchange(row, columns)
    return turns, values.filled(last and last["content"], columns.what("response"))


def answer(value: Any, what: str) -> tuple[Conversation, Message]:
    """The turns before the answer, and the answer."""
    if values.is_several(value) and len(value) == 1:
        value = value[0]
    if not isinstance(value, list | dict) or not value or values.is_several(value):
        return [], Message(role="assistant", content=values.text(value, what))
    *before, last = values.conversation(value, what)
    if last["role"] != "assistant":
        raise BadRow(f"{what} does not end with the assistant's turn. Add the answer or remove the row.")
    return before, last


def _in_column(row: Record, columns: Columns, role: str) -> tuple[Conversation, Message]:
    return answer(_up_to_judged(columns.cell(row, role), row, columns), columns.what(role))


def _first_turn(texts: Any, what: str, columns: Columns) -> str:
    """Of a list of the user's turns."""
    if len(texts) > 1 and columns.keys(("chosen", "a", "response")):
        raise BadRow(
            f"{what} has {len(texts)} turns, each with its own answers, so the last answers do not share a "
            "prompt. Give each turn a row, or take the first turns with --as prompts."
        )
    if len(texts) > 1:
        columns.notes.count(notes.FIRST_TURN)
    return values.text(texts[0], what)


def _up_to_judged(value: Any, row: Record, columns: Columns) -> Any:
    """A conversation, cut after the answer that the row judges, if it names one by number or by id."""
    if not isinstance(value, list) or not (columns.has("turn") or columns.has("judged")):
        return value
    ends = [index for index, turn in enumerate(value) if values.role(turn) == "assistant"]
    if values.is_blank(judged := columns.cell(row, "judged")):
        number = codes.number(columns.cell(row, "turn")) or 0
        return value[: ends[int(number) - 1] + 1] if 1 <= number <= len(ends) else value
    named = [end for end in ends if value[end].get("id") == judged]
    if not named and any("id" in value[end] for end in ends):
        raise BadRow(
            f"The answer that it judges, {quoted(judged)}, is not in its conversation. Remove the row."
        )
    return value[: named[0] + 1] if named else value


def _shared(parts: Sequence[tuple[Conversation, Message]]) -> Conversation:
    """The turns before the answers. A bare answer follows the same turns as the others."""
    befores = [before for before, _ in parts if before]
    if any(without_weights(other) != without_weights(befores[0]) for other in befores[1:]):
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
