"""The columns that hold an answer, which are the same in every table that holds one."""

import json
import sqlite3
from typing import Any

from lab.types import Answer, ToolCall


def row_of(answer: Answer) -> dict[str, Any]:
    calls = json.dumps([call.to_dict() for call in answer.calls], ensure_ascii=False)
    return {"text": answer.text, "ended": answer.ended, "calls": calls, "reasoning": answer.reasoning}


def answer_of(row: sqlite3.Row) -> Answer:
    calls = tuple(map(ToolCall.of, json.loads(row["calls"])))
    return Answer(row["text"], bool(row["ended"]), calls, row["reasoning"])
