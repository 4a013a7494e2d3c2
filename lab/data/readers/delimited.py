"""CSV and TSV. Every cell is text: nothing is turned into a number, a date or a missing value."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from lab.data.readers import grid
from lab.data.readers.text import TextFile
from lab.data.rows import MAX_ROW_CHARACTERS, TOO_LONG, BadFile, Table

_SEPARATORS = ",\t;|"
_HEAD = 1 << 18


def names_columns(head: str, known: Collection[str]) -> bool:
    """Whether one of the top lines names two or more columns, as in a spreadsheet's .txt."""
    return any(grid.is_header([line], known, least=2) for line in head.splitlines())


def read(file: TextFile, known: Collection[str], *, tabs: bool) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    head = file.open().read(_HEAD)
    if stated := re.match(r'"?sep=(.)"?\n', head, re.IGNORECASE):
        separator = stated[1]
    else:
        separator = max("\t" + _SEPARATORS if tabs else _SEPARATORS, key=lambda s: _fit(head, s, known))
    if separator in '"\r\n':
        raise BadFile("line 1: that character cannot separate cells. Remove the line.")
    header = _header(head, separator, known)[0]
    spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:] if name)
    dialect: dict[str, Any] = {
        "delimiter": separator,
        "skipinitialspace": spaced and bool(grid.named([name.strip(' "') for name in header], known)),
    }
    try:
        _check_quotes(file, dialect)
    except BadFile:
        if separator != "\t":
            raise
        dialect["quoting"] = csv.QUOTE_NONE  # Many programs write TSV with quotes as ordinary text.
    cells = _cells(file.lines(keep_newlines=True), dialect)
    return grid.table_of(([] if stated and not n else row for n, row in enumerate(cells)), known, separator)


def _header(head: str, separator: str, known: Collection[str]) -> tuple[list[str], list[list[str]]]:
    """The header that this separator gives, and the top rows."""
    top = list(islice(csv.reader(io.StringIO(head), delimiter=separator), grid.HEADER_ROWS))
    index = grid.find_header(top, known)
    return ([] if index is None else top[index]), top


def _fit(head: str, separator: str, known: Collection[str]) -> tuple[int, int, int]:
    header, top = _header(head, separator, known)
    named = grid.named([name.strip(' "') for name in header], known)
    even = sum(len(cells) == len(header) for cells in top) if len(header) > 1 else 0
    return named, even, len(header)


def _check_quotes(file: TextFile, dialect: dict[str, Any]) -> None:
    """An open quote would swallow the rows after it. Spaces after a closing one do no harm."""
    spaces = re.compile(rf'" +(?=[{re.escape(dialect["delimiter"])}\r\n]|$)')
    for _ in _cells((line and spaces.sub('"', line) for line in file.lines()), {**dialect, "strict": True}):
        pass


def _cells(text: Iterator[str | None], dialect: dict[str, Any]) -> Iterator[list[str]]:
    done = size = 0

    def lines() -> Iterator[str]:
        nonlocal size
        for line in text:
            size += len(line or "")
            if line is None or size > MAX_ROW_CHARACTERS:
                raise BadFile(
                    f"row {done + 1}: {TOO_LONG} A double quote that is never closed can cause this."
                )
            yield line

    try:
        for cells in csv.reader(lines(), **dialect):
            done, size = done + 1, 0
            yield cells
    except csv.Error as error:
        raise BadFile(
            f"row {done + 1}: a double quote is not closed, or has text after it. Put the whole cell in "
            'double quotes, and write each one inside it twice ("").'
        ) from error
