"""JSON and JSON Lines, streamed."""

import io
import json
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Any

import json_stream
from json_stream.base import StreamingJSONList

from lab.data import rows
from lab.data.readers.text import TextFile
from lab.data.rows import MAX_ROW_CHARACTERS, TOO_DEEP, TOO_LONG, BadFile, BadRow, Row, Table, column_key

_SKIPPED = re.compile(r"[\s\ufeff]*(//|#|```|$)")
"""A comment, a code fence or a blank line."""
_ESCAPE = re.compile(r"\\.")
_PROMPTFOO = "results.results"


def looks_like_json(head: str) -> bool:
    text = "".join(line for line in head.splitlines() if not _SKIPPED.match(line))
    return bool(re.match(r'\s*(\{\s*["}]|\[\s*[\[{"\]])', text))


def read(file: TextFile, known: Collection[str], *, jsonl_suffix: bool) -> Table:
    """The content decides between one document and one value per line, since the two are often misnamed."""
    whole = [not isinstance(row.value, BadRow) for row in islice(_lines(file), 2)]
    opens = next((line.strip() for line in file.lines() if line and not _SKIPPED.match(line)), "")
    if len(whole) > 1 and (whole[0] or (opens != "{" and opens[:1] != "[" and (jsonl_suffix or whole[1]))):
        return Table(_lines(file), total=file.line_count)
    values = _values(_Text(file))
    top = list(islice(values, 2))
    path, top = _unwrapped(top[0], known) if len(top) == 1 and opens[:1] == "{" else ("", top)
    return Table((Row(number, value) for number, value in enumerate(chain(top, values), 1)), path=path)


def _lines(file: TextFile) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        try:
            if line is None:
                yield Row(number, BadRow(TOO_LONG))
            elif not _SKIPPED.match(line):
                yield Row(number, rows.DECODER.decode(line.strip("\ufeff \t\n").removesuffix(",")))
        except json.JSONDecodeError as error:
            problem = f"It is not valid JSON at character {error.pos + 1} ({error.msg}). Fix or remove it."
            yield Row(number, BadRow(problem))
        except RecursionError:
            yield Row(number, BadRow(TOO_DEEP))


class _Text(io.TextIOBase):
    """Gives the parser a line at a time, so that an error can name its line, and a row has a limit."""

    def __init__(self, file: TextFile) -> None:
        self._stream, self._ended = file.open(), True
        self.line = self.row_characters = 0
        self._in_text = False

    def read(self, size: int | None = 0) -> str:
        if self.row_characters > MAX_ROW_CHARACTERS:
            raise ValueError  # The parser passes it on as an OSError.
        if not (text := self._stream.readline(size or 0)):
            return ""
        starts, self._ended = self._ended, text.endswith("\n")
        self.line += starts
        self.row_characters += len(text)
        if starts and not self._in_text and _SKIPPED.match(text):
            return "\n"
        self._in_text ^= _ESCAPE.sub("", text).count('"') % 2 == 1
        return text


def _values(text: _Text) -> Iterator[Any]:
    """Each item of a list, or each value that is not in one."""
    try:
        for document in json_stream.load_many(text, correct_cursor=False, buffering=1 << 16):
            for item in document if isinstance(document, StreamingJSONList) else [document]:
                yield json_stream.to_standard_types(item)
                text.row_characters = 0
    except (ValueError, RuntimeError, OSError) as error:
        problem = f"it is not valid JSON ({error}). Fix it there, or export it again."
        if text.row_characters > MAX_ROW_CHARACTERS:
            problem = f"{TOO_LONG} A large file should be a list of rows, or JSON Lines."
        raise BadFile(f"line {text.line}: {problem}") from error


def _unwrapped(value: dict[str, Any], known: Collection[str]) -> tuple[str, list[Any]]:
    """The rows in a file's one object, after their path: its columns as rows, a list in it, or itself."""
    columns: list[Any] = list(value.values()) or [None]
    if all(isinstance(column, dict) and column and all(map(str.isdigit, column)) for column in columns):
        labels = dict.fromkeys(chain.from_iterable(columns))  # As pandas writes a frame.
        return "", [{name: column.get(label) for name, column in value.items()} for label in labels]
    if all(_is_column(column) and len(column) == len(columns[0]) for column in columns):
        return "", [dict(zip(value, cells, strict=True)) for cells in zip(*columns, strict=True)]
    lists = dict(_lists(value))
    if not lists or any(column_key(name) in known for name in value.keys() - {"prompts"}):
        return "", [value]
    mapped = {name.rpartition(".")[0] + "." for name in known} | {f"{_PROMPTFOO}."}
    named = [path for path in lists if any(name.startswith(f"{path}.") for name in mapped)]
    top = [path for path in lists if "." not in path]
    if len(found := named or top or list(lists)) > 1:
        advice = f"Map a field of the one with the rows, as in prompt={found[0]}.FIELD"
        raise BadFile(f"holds several lists: {rows.listing(found)}. {advice}")
    return found[0], lists[found[0]]


def _lists(value: dict[str, Any], path: str = "") -> Iterator[tuple[str, list[Any]]]:
    for name, inner in value.items():
        if isinstance(inner, list) and inner:
            yield path + column_key(name), inner
        elif isinstance(inner, dict) and not path:
            yield from _lists(inner, f"{column_key(name)}.")


def _is_column(value: Any) -> bool:
    """A list of dicts is one conversation, or a list of rows."""
    return isinstance(value, list) and bool(value) and not any(isinstance(cell, dict) for cell in value)
