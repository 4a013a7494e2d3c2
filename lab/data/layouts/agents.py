"""Conversations with tools: they are checked, and give a prompt at each of the assistant's turns."""

from collections.abc import Iterator
from dataclasses import replace

from lab.data.cells import calls
from lab.data.layouts import notes
from lab.data.layouts.columns import Cells
from lab.data.rows import MAX_ROW_CHARACTERS, BadRow, measure, quoted
from lab.store.intake import Candidate, Entry
from lab.tools import misfit
from lab.types import Answer, Conversation, ToolCall, tools_of, with_tools

_MOST_CHARACTERS = 8 * MAX_ROW_CHARACTERS
"""In all of one conversation's prompts, each of which holds the turns before it."""


def with_its_tools(entry: Entry, cells: Cells) -> Entry:
    given = calls.definitions(cells.get("tools"), cells.what("tools"))
    if len(tools := [tool for tool in given if tool["type"] == "function"]) < len(given):
        cells.notes.add(notes.BUILT_IN_TOOLS)
    return replace(entry, prompt=with_tools(entry.prompt, tools)) if tools else entry


def check(entry: Entry, cells: Cells) -> None:
    """Refuse what no model could be given. A call that misses its schema is only noted: models make them."""
    _check_results(entry.prompt)
    tools = tools_of(entry.prompt)
    earlier = [ToolCall.of(call) for turn in entry.prompt for call in turn.get("tool_calls", ())]
    for call in earlier + [call for response in entry.responses for call in response.calls]:
        if call.values is None:
            raise BadRow(
                f"Its call to {quoted(call.name)} has the arguments {quoted(call.arguments)}, which are not "
                "a JSON object. Correct them or remove the row."
            )
        if misfit(call, tools):
            cells.notes.add(notes.MISFITS if tools else notes.NO_TOOLS)


def _check_results(prompt: Conversation) -> None:
    """Without ids, one result may answer all of a turn's calls, as ShareGPT's does."""
    asked: list[ToolCall] = []
    waiting: list[ToolCall] = []
    for number, turn in enumerate(prompt, 1):
        if turn["role"] != "tool":
            _check_answered(waiting)
            asked = waiting = list(Answer.of(turn).calls)
            continue
        id = turn.get("tool_call_id")
        if not asked or (id and all(call.id for call in asked) and id not in {call.id for call in waiting}):
            raise BadRow(f"Turn {number} is a tool's result with no call before it. Add the call.")
        waiting = [call for call in waiting if id and call.id not in ("", id)]
    _check_answered(waiting)


def _check_answered(waiting: list[ToolCall]) -> None:
    if waiting:
        name = quoted(waiting[0].name)
        raise BadRow(f"It goes on after its call to {name}, which has no result. Add the result.")


def earlier_turns(entry: Entry, like: Candidate | None) -> Iterator[Entry]:
    """A prompt for each of the assistant's turns before the last. With `like`, the turn is its answer.

    They begin where `question_key` stops reading, so that all of them share a split.
    """
    prompt, characters = entry.prompt, 0
    opening = "user" if tools_of(prompt) else "tool"
    first = next((at for at, turn in enumerate(prompt) if turn["role"] == opening), len(prompt) + 1)
    for at in range(max(first - 1, 1) if opening == "tool" else first + 1, len(prompt)):
        turn = prompt[at]
        if turn["role"] != "assistant" or prompt[at - 1]["role"] == "assistant" or "weight" in turn:
            continue
        if (characters := characters + measure(prompt[:at])) > _MOST_CHARACTERS:
            raise BadRow(
                f"Its prompts, one for each of the assistant's turns, hold more than the limit of "
                f"{_MOST_CHARACTERS:,} characters. Shorten it."
            )
        said = Answer.of(turn)
        answers = (Candidate.of(said, like.source, like.demonstration),) if like and said.spelled else ()
        yield Entry(prompt[:at], answers, columns=entry.columns)
