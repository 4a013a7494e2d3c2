"""Rows as particular tools and datasets write them, rewritten as plain rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from lab.data.cells import codes, messages, nested, values
from lab.data.layouts import judgements, notes
from lab.data.layouts.columns import Cells, Columns
from lab.data.rows import BadRow, column_key, quoted
from lab.types import Conversation


def label_studio(cells: Cells) -> Iterator[Cells]:
    """A row for each annotation. A task that has none is left to be rated."""
    question = column_key(next(iter(cells.each("winner")))).partition(".")[2]
    rows = []
    for annotation in _objects(cells.row.get("annotations"), "annotations"):
        if values.boolean(annotation.get("was_cancelled")):
            cells.notes.add(notes.UNSUBMITTED)
            continue
        results = _objects(annotation.get("result"), "result")
        picked = [result.get("value") for result in results if _answers(result, question)]
        if results and len(picked) != 1:
            raise BadRow('An annotation must have one "pairwise" result. Export a pairwise project.')
        who = annotation.get("completed_by")
        who = who.get("email") or who.get("id") if isinstance(who, dict) else who
        who = f"annotator-{who}" if str(who).isdigit() else who
        when = {"seconds": annotation.get("lead_time"), "tstamp": annotation.get("created_at")}
        rows += [cells.setting(winner=winner, rater=who, **when) for winner in picked]
    yield from rows or [cells.setting(winner=None)]


def _answers(result: dict[str, Any], question: str) -> bool:
    return result.get("type") == "pairwise" and question in ("", column_key(str(result.get("from_name"))))


def names_a_side(cell: Any) -> bool:
    return all(codes.side(one) in (*codes.WINNERS, 0, 1, 2) for one in judgements.listed(cell))


def has_a_column_per_outcome(columns: Columns) -> bool:
    """As a_wins and b_wins are."""
    return {"a", "b"} <= {codes.side(nested.last(key)) for key in columns.keys("winner")} <= {*codes.WINNERS}


def ticks(cells: Cells) -> Iterator[Cells]:
    """A column for each outcome. In Chatbot Arena's sheets, each text is a list, with an item per turn."""
    ticked = {name: cell for name, cell in cells.each("winner").items() if _is_ticked(cell) is not False}
    if len(ticked) > 1 or not all(map(_is_ticked, ticked.values())):
        raise BadRow("Only one of its winner's columns can be 1, and the rest 0. Correct them.")
    if values.is_texts(nested.parsed(cells.get("prompt"))):
        cells = cells.setting(**{role: nested.parsed(cells.get(role)) for role in ("prompt", "a", "b")})
    yield cells.setting(winner=list(map(nested.last, ticked)))


def judged_turn(cells: Cells) -> Iterator[Cells]:
    """MT-Bench's two conversations, cut after the answers that `turn` says were judged."""
    number = int(codes.number(cells.get("turn")) or 0)
    for role in ("a", "b"):
        if 1 <= number <= len(ends := _ends(cells.get(role))):
            cells = cells.setting(**{role: cells.get(role)[: ends[number - 1] + 1]})
    yield cells


def open_webui(cells: Cells) -> Iterator[Cells]:
    """The chat, cut after the message that was rated."""
    chat, rated = cells.get("prompt"), nested.lookup(cells.row, "meta.message_id")
    ends = [end for end in _ends(chat) if "id" in chat[end] and not values.is_blank(rated)]
    named = [end for end in ends if chat[end]["id"] == rated]
    if ends and not named:
        raise BadRow(f"The answer that it judges, {quoted(rated)}, is not in its chat. Remove the row.")
    yield cells.setting(prompt=chat[: named[0] + 1]) if named else cells


def instances(cells: Cells) -> Iterator[Cells]:
    """Self-Instruct: one instruction, with several inputs and their outputs."""
    for instance in _objects(cells.get("instances"), "instances") or [{}]:
        prompt = cells.each("prompt") | {"input": instance.get("input")}
        row = replace(cells, by_role=cells.by_role | {"prompt": prompt})
        yield row if values.is_blank(output := instance.get("output")) else row.setting(response=output)


def is_tree(cell: Any) -> bool:
    return isinstance(cell, dict) and "replies" in cell


def tree(cells: Cells) -> Iterator[Cells]:
    """A message with its `replies`, as OpenAssistant's trees have. Each turn of the user's is a prompt."""

    def walk(node: Any, before: Conversation) -> Iterator[Cells]:
        path = before + messages.conversation([node], cells.what("prompt"))
        replies = _objects(node.get("replies"), "replies")
        kept = [reply for reply in replies if not values.boolean(reply.get("deleted"))]
        if len(kept) < len(replies):
            cells.notes.add(notes.DELETED)
        if path[-1]["role"] == "user":
            answers = {"response": values.Each(kept), "rank": [reply.get("rank") for reply in kept]}
            yield cells.setting(prompt=path, **(answers if kept else {}))
        for reply in kept:
            yield from walk(reply, path)

    yield from walk(cells.get("prompt"), [])


def message(cells: Cells) -> Iterator[Cells]:
    """A tree with one message per row, each naming its parent, which comes before it."""
    if values.boolean(cells.row.get("deleted")):
        raise BadRow("It is marked as deleted.")
    parent = cells.get("parent")
    before = [] if values.is_blank(parent) else next(cells.shelf.get(str(parent)), None)
    if before is None:
        raise BadRow(f"Its parent {quoted(parent)} is not in an earlier row that was read. Put that first.")
    turn = {"role": cells.get("role"), "content": cells.get("text")}
    path = before + messages.conversation([turn], cells.what("text"))
    cells.shelf.add(str(cells.get("id")), path)
    yield cells.setting(prompt=path)


WITH_COLUMNS_OF_THEIR_OWN = (label_studio, open_webui, message)
"""In these tools' rows, the columns outside `data` say nothing of the prompt."""


def _is_ticked(cell: Any) -> bool | None:
    return False if values.is_blank(cell) else values.keyword(cell) in ("x", "✓") or values.boolean(cell)


def _ends(chat: Any) -> list[int]:
    """Where the conversation has an answer."""
    turns = chat if isinstance(chat, list) else []
    return [index for index, turn in enumerate(turns) if values.role(turn) == "assistant"]


def _objects(value: Any, name: str) -> list[dict[str, Any]]:
    if values.is_blank(value):
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise BadRow(f'"{name}" is not a list of objects. Correct it, or export the file again.')
    return value
