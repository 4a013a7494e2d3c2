"""Before a row is read: unwrapping its text, counting what will be dropped, and refusing what must not be."""

from collections.abc import Iterator
from typing import Any

from lab.data.layouts import notes, templates, values
from lab.data.layouts.columns import TEXT_ROLES, Columns, Record
from lab.data.rows import BadRow, quoted

_REASONING = ("reasoning_content", "reasoning", "thinking", "thought", "reasoning_details")


def unwrap(row: Record, columns: Columns) -> bool:
    """Take the row's texts out of any chat template, and say whether they were in one."""
    keys = [key for key in columns.keys(TEXT_ROLES) if isinstance(row.get(key), str)]
    if columns.own or not any(templates.has_markers(row[key]) for key in keys):
        return False
    plain = {key: found for key in keys if (found := templates.unwrapped(row[key])) != row[key]}
    row.update(plain)
    return bool(plain)


def clean(row: Record, columns: Columns) -> None:
    if not values.is_blank(media := columns.cell(row, "media")) and values.boolean(media) is None:
        name = columns.spelled(columns.key("media"))
        raise BadRow(
            f"It has images or other media in {quoted(name)}, and the lab stores only text. If the text "
            f"makes sense without them, add {columns.flag('ignore', columns.key('media'))} to the import."
        )
    if not values.is_blank(columns.cell(row, "tools")):
        columns.notes.count(notes.TOOLS)
    if unwrap(row, columns):
        columns.notes.count(notes.UNWRAPPED)
    for key in columns.keys((*TEXT_ROLES, "text")):
        for sentence in _losses(row.get(key)):
            columns.notes.count(sentence)


def has_reasoning(value: Any) -> bool:
    return notes.REASONING in _losses(value)


def _losses(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        if templates.has_markers(value):
            yield notes.MARKERS
    elif isinstance(value, list):
        for item in value:
            yield from _losses(item)
    elif isinstance(value, dict):
        if values.is_reasoning(value) or any(value.get(key) for key in _REASONING):
            yield notes.REASONING
        for key in ("messages", "content", "value", "text", "replies"):
            if key in value:
                yield from _losses(value[key])
