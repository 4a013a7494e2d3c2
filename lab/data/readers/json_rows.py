"""JSON and JSON Lines, streamed.

The standard decoder reads each row, and `_Scanner` finds the rows of a document. ijson 3.6 cannot take its
place. It refuses a whole file for one `NaN`, which `json.dump` writes for a DataFrame's missing value, and
for a raw line break in a string, a trailing comma, a comment or a code fence. Its C backend does the same for
half an emoji, which costs one row here. It also turns `1e5` into `1E+5`, and its errors name no line.
"""

import json
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import IO, Any

from lab.data.readers.text import TextFile
from lab.data.rows import MAX_ROW_CHARACTERS, TOO_DEEP, TOO_LONG, BadFile, BadRow, Number, Row, column_key

DECODER = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=lambda name: None, strict=False
)
_CHUNK = 1 << 18
# Space, comment lines, code fences and the byte-order marks of files joined end to end.
_IGNORED = re.compile(r"(?:[\s\ufeff]+|(?://|#|```)[^\n]*(?:\n|\Z))*")


def looks_like_json(head: str) -> bool:
    return bool(re.match(r'\{\s*["}]|\[\s*[\[{"\]]', _strip_ignored(head)))


def read(file: TextFile, known: Collection[str], *, jsonl_suffix: bool) -> Iterator[Row]:
    """The content decides between one document and one value per line, since the two are often misnamed."""
    filled = (line for line in file.lines() if line is None or _strip_ignored(line))
    first = list(islice(filled, 3))
    whole = [line is not None and not isinstance(_line(line), BadRow) for line in first]
    opens_a_document = bool(first) and (first[0] or "").strip("\ufeff \t\n") in ("[", "{")
    opens_a_list = _strip_ignored(file.open().read(4096)).startswith("[")
    if len(first) > 1 and (
        whole[0] or (not opens_a_list and not opens_a_document and (jsonl_suffix or whole[1]))
    ):
        return _lines(file)
    return _document(_Scanner(file.open()), known)


def _strip_ignored(text: str) -> str:
    return _IGNORED.sub("", text, count=1)


def _lines(file: TextFile) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        if line is None:
            yield Row(number, BadRow(TOO_LONG))
        elif line[0] == "{" or _strip_ignored(line):
            yield Row(number, _line(line))


def _line(line: str) -> Any:
    try:
        return DECODER.decode(line.strip("\ufeff \t\n").removesuffix(","))
    except json.JSONDecodeError as error:
        return BadRow(
            f"It is not valid JSON ({_describe(error)} at character {error.pos + 1}). Fix or remove it."
        )
    except RecursionError:
        return BadRow(TOO_DEEP)


def _describe(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 1]
    if found in ("}", "]") and error.doc[: error.pos].rstrip().endswith(","):
        return f'a comma before the closing "{found}"'
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")


class _Scanner:
    """One JSON value after another, holding little more than one in memory."""

    def __init__(self, text: IO[str]) -> None:
        self._text = text
        self._buffer = ""
        self._position = 0
        self._line = 1

    def peek(self) -> str:
        """The next character that matters, or "" at the end."""
        while True:
            ignored = _IGNORED.match(self._buffer, self._position)
            end = ignored.end() if ignored else self._position
            # A comment's opening may be cut in two at the end of the buffer.
            if end + 3 < len(self._buffer) or not self._read_more():
                self._position = end
                return self._buffer[end : end + 1]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self._position += found
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if not (cut_short and self._read_more()):
                    raise self.error(
                        f"it is not valid JSON ({_describe(error)}). Fix it there.", error.pos
                    ) from error
            except RecursionError as error:
                raise self.error(TOO_DEEP) from error
            else:
                if end < len(self._buffer) or not self._read_more():
                    self._position = end
                    return value

    def error(self, problem: str, position: int | None = None) -> BadFile:
        line = self._line + self._buffer.count("\n", 0, self._position if position is None else position)
        return BadFile(f"line {line}: {problem}")

    def _read_more(self) -> bool:
        pending = len(self._buffer) - self._position
        if pending > MAX_ROW_CHARACTERS:
            raise self.error(f"{TOO_LONG} A large file should be a list of rows, or JSON Lines.")
        more = self._text.read(max(_CHUNK, pending))
        if more:
            self._line += self._buffer.count("\n", 0, self._position)
            self._buffer, self._position = self._buffer[self._position :] + more, 0
        return bool(more)


def _document(scanner: _Scanner, known: Collection[str]) -> Iterator[Row]:
    def values() -> Iterator[Any]:
        while scanner.peek():
            yield from _list(scanner) if scanner.skip("[") else _unwrapped(scanner.value(), known)
            scanner.skip(",")

    return (Row(number, value) for number, value in enumerate(values(), 1))


def _list(scanner: _Scanner) -> Iterator[Any]:
    while not scanner.skip("]"):
        if not scanner.peek():
            raise scanner.error('the file ends before its closing "]". It may be cut short; export it again.')
        yield scanner.value()
        if not scanner.skip(",") and scanner.peek() not in ("]", ""):
            raise scanner.error("it is not valid JSON (a comma is missing between two rows). Fix it there.")


def _unwrapped(value: Any, known: Collection[str]) -> list[Any]:
    """The rows in a top-level object: itself, its columns turned into rows, or the one list that it wraps."""
    if not isinstance(value, dict) or not value:
        return [value]
    columns = list(value.values())
    if all(isinstance(column, dict) and column and all(map(str.isdigit, column)) for column in columns):
        labels = dict.fromkeys(chain.from_iterable(columns))  # As pandas writes a frame.
        return [{name: column.get(label) for name, column in value.items()} for label in labels]
    if all(_is_column(column) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(value, cells, strict=True)) for cells in zip(*columns, strict=True)]
    lists = [column for column in columns if isinstance(column, list)]
    if len(lists) == 1 and not any(column_key(name) in known for name in value.keys() - {"prompts"}):
        return lists[0]
    return [value]


def _is_column(value: Any) -> bool:
    """A list of dicts is one conversation, or a list of rows."""
    return isinstance(value, list) and bool(value) and not any(isinstance(cell, dict) for cell in value)
