"""A prompt's extra columns: those that no role reads, less those that describe an answer or a vote."""

import re
from typing import Any

from lab.data.cells import nested, values
from lab.data.layouts import tools
from lab.data.layouts.columns import Columns
from lab.data.layouts.table import Layout
from lab.data.rows import Record

OF_AN_ANSWER = re.compile(
    r"(?<![a-z])(chosen|rejected|responses?|completions?|(?<!reward_)models?|generator|scores?|ratings?"
    r"|annotat\w+|winner|preference|feedback|rater)(?![a-z])|_[ab]$"
    r"|^(lead_time|timestamp|created(_at)?|updated(_at)?|usage|latency\w*|finish_reason|status|rank)$"
    r"|^(prompt|text)$"  # Beside a conversation or an answer, these hold it once more.
)
_ROW_NUMBERS = ("unnamed:_0", "column_1", "_index_level_0_")
_TASKS = ("data", "fields", "inputs")


def chosen(layout: Layout, columns: Columns) -> dict[str, str]:
    """The columns and fields to keep, with the names to keep them under."""
    survey, task = columns.survey, nested.parent(columns.key("prompt"))
    places = {task} & {*_TASKS}
    if layout.rewrite not in tools.WITH_COLUMNS_OF_THEIR_OWN and layout.name not in ("votes", "text"):
        places.add("")
    spare = [key for key in nested.outermost(columns.spare()) if key not in _ROW_NUMBERS]
    keys = [key for key in spare if _parent(key, columns) in places]
    if layout.name not in ("prompts", "multiple-choice") and not layout.is_complete:
        keys = [key for key in keys if not OF_AN_ANSWER.search(key) and not columns.varies(key, "prompt")]
        keys = [key for key in keys if not any(map(values.is_chat, survey.filled(key)))]
    # Reward functions check against "answer", so it is kept even where it is a demonstration.
    keys += columns.keys("keep", "reference") + [key for key in columns.keys("response") if key == "answer"]
    spelled = {key: survey.names[key] for key in keys}
    return {
        key: values.json_value(nested.last(name) if _parent(key, columns) else name)
        for key, name in spelled.items()
    }


def of(row: Record, kept: dict[str, str]) -> dict[str, Any]:
    cells = {name: row[key] if key in row else nested.lookup(row, key) for key, name in kept.items()}
    return {
        name: values.json_value(cell)
        for name, cell in cells.items()
        if cell == [] or not values.is_blank(cell)
    }


def _parent(key: str, columns: Columns) -> str:
    """A column's own name may have a dot in it."""
    return nested.parent(key) if nested.parent(key) in columns.survey.names else ""
