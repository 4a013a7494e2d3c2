"""JSON and JSON Lines, streamed.

The standard decoder reads each row, because streaming parsers convert numbers, and `1.50` must stay `1.50`.
"""

import json
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import IO, Any

from lab.data.readers.encoding import Saved, Text
from lab.data.rows import MAX_ROW_CHARACTERS, TOO_DEEP, TOO_LONG, BadFile, BadRow, Row, column_key

DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None, strict=False)
_CHUNK = 1 << 18
# Space, comment lines, code fences and the marks of files joined end to end.
_FILLER = re.compile(r"(?:[\s\ufeff]+|(?://|#|```)[^\n]*(?:\n|\Z))*")


def looks_like_json(head: str) -> bool:
    return bool(re.match(r'\{\s*["}]|\[\s*[\[{"\]]', _without_filler(head)))


def read(file: IO[bytes], saved: Saved, known: Collection[str], *, by_name_lines: bool) -> Iterator[Row]:
    """The content decides between one document and a value a line, since the two are often misnamed."""
    filled = (line for line in Text(file, saved).lines() if line is None or _without_filler(line))
    first = list(islice(filled, 3))
    whole = [line is not None and not isinstance(_line(line), BadRow) for line in first]
    opens_a_document = bool(first) and (first[0] or "").strip("\ufeff \t\n") in ("[", "{")
    opens_a_list = _without_filler(Text(file, saved).read(4096)).startswith("[")
    if len(first) > 1 and (
        whole[0] or (not opens_a_list and not opens_a_document and (by_name_lines or whole[1]))
    ):
        return _lines(Text(file, saved))
    return _document(_Scanner(Text(file, saved)), known)


def _without_filler(text: str) -> str:
    filler = _FILLER.match(text)
    return text[filler.end() :] if filler else text


def _lines(text: Text) -> Iterator[Row]:
    for number, line in enumerate(text.lines(), 1):
        if line is None:
            yield Row(number, BadRow(TOO_LONG))
        elif line[0] == "{" or _without_filler(line):
            yield Row(number, _line(line))


def _line(line: str) -> Any:
    try:
        return DECODER.decode(line.strip("\ufeff \t\n").removesuffix(","))
    except json.JSONDecodeError as error:
        return BadRow(
            f"It is not valid JSON ({_fault(error)} at character {error.pos + 1}). Fix or remove it."
        )
    except RecursionError:
        return BadRow(TOO_DEEP)


def _fault(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 1]
    if found in ("}", "]") and error.doc[: error.pos].rstrip().endswith(","):
        return f'a comma before the closing "{found}"'
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")


class _Scanner:
    """One JSON value after another, holding little more than one in memory."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self._buffer = ""
        self._at = 0
        self._line = 1

    def peek(self) -> str:
        """The next character that matters, or "" at the end."""
        while True:
            filler = _FILLER.match(self._buffer, self._at)
            end = filler.end() if filler else self._at
            # A comment's opening may be cut in two at the end of the buffer.
            if end + 3 < len(self._buffer) or not self._read_more():
                self._at = end
                return self._buffer[end : end + 1]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if not (cut_short and self._read_more()):
                    raise self.fault(
                        f"it is not valid JSON ({_fault(error)}). Fix it there.", error.pos
                    ) from error
            except RecursionError as error:
                raise self.fault(TOO_DEEP) from error
            else:
                if end < len(self._buffer) or not self._read_more():
                    self._at = end
                    return value

    def fault(self, problem: str, position: int | None = None) -> BadFile:
        line = self._line + self._buffer.count("\n", 0, self._at if position is None else position)
        return BadFile(f"line {line}: {problem}")

    def _read_more(self) -> bool:
        pending = len(self._buffer) - self._at
        if pending > MAX_ROW_CHARACTERS:
            raise self.fault(f"{TOO_LONG} A large file should be a list of rows, or JSON Lines.")
        more = self._text.read(max(_CHUNK, pending))
        if more:
            self._line += self._buffer.count("\n", 0, self._at)
            self._buffer, self._at = self._buffer[self._at :] + more, 0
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
            raise scanner.fault('the file ends before its closing "]". It may be cut short; export it again.')
        yield scanner.value()
        if not scanner.skip(",") and scanner.peek() not in ("]", ""):
            raise scanner.fault("it is not valid JSON (a comma is missing between two rows). Fix it there.")


def _unwrapped(value: Any, known: Collection[str]) -> list[Any]:
    """The rows in a top-level object: itself, its columns turned into rows, or the one list that it wraps."""
    if not isinstance(value, dict) or not value:
        return [value]
    columns = list(value.values())
    if all(isinstance(column, dict) and column and all(map(str.isdigit, column)) for column in columns):
        places = dict.fromkeys(chain.from_iterable(columns))  # As pandas writes a frame.
        return [{name: column.get(place) for name, column in value.items()} for place in places]
    if all(_is_column(column) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(value, cells, strict=True)) for cells in zip(*columns, strict=True)]
    lists = [column for column in columns if isinstance(column, list)]
    if len(lists) == 1 and not any(column_key(name) in known for name in value.keys() - {"prompts"}):
        return lists[0]
    return [value]


def _is_column(value: Any) -> bool:
    """A list of dicts is one conversation, or a list of rows."""
    return isinstance(value, list) and bool(value) and not any(isinstance(cell, dict) for cell in value)
