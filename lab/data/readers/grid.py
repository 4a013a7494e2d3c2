"""From a grid of text cells to rows: finding the header, and reading cells that hold lists."""

import ast
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from lab.data.readers.json_rows import DECODER
from lab.data.rows import MAX_COLUMNS, BadFile, BadRow, Row, column_key, quoted, take_sample

HEADER_ROWS = 30
"""How far down the header may be."""
_LIST_COLUMNS = {"history", "responses", "ranking", "shown", "instances", "annotations"}


def extent(cells: Sequence[str]) -> int:
    """The width of a row without its empty end."""
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1].strip()), 0)


def named(cells: Sequence[str], known: Collection[str]) -> int:
    return sum(len(cell) < 200 and column_key(cell) in known for cell in cells)


def find_header(top: Sequence[Sequence[str]], known: Collection[str]) -> int | None:
    """The header's index among the top rows. Titles above it are narrower, or name no column."""
    widths = Counter(width for cells in top if (width := extent(cells)))
    if not widths:
        return None
    usual = max(widths, key=lambda width: (widths[width], width))
    indices = [index for index, cells in enumerate(top) if extent(cells)]
    naming = [index for index in indices if named(top[index], known)]
    if not naming:
        return next(index for index in indices if extent(top[index]) >= usual)
    first = naming[0]
    wider = (index for index in naming if extent(top[index]) >= usual)
    # A narrow first row is a title only if a later one names more columns.
    if extent(top[first]) < usual or named(top[first], known) == 1 == sum(map(bool, top[first])):
        return next((p for p in wider if named(top[p], known) > named(top[first], known)), first)
    return first


def rows_of(grid: Iterator[list[str]], known: Collection[str], separator: str = "") -> Iterator[Row]:
    top = list(islice(grid, HEADER_ROWS))
    index = find_header(top, known)
    if index is None:
        if any(map(extent, grid)):
            raise BadFile(f"has no header in its first {HEADER_ROWS} rows. Move the table to the top.")
        return
    header = _names(top[index], known)
    body = enumerate(chain(top[index + 1 :], grid), index + 2)
    rows = (
        Row(number, _record(header, cells, separator))
        for number, cells in body
        if extent(cells) and not _is_fence(cells)
    )
    sample = take_sample(rows)
    nested = [name for name in header if _holds_lists(name, sample)]
    for row in chain(sample, rows):
        if isinstance(row.value, dict):
            row.value.update({name: _parsed(row.value[name]) for name in nested})
        yield row


def _is_fence(cells: Sequence[str]) -> bool:
    return len(cells) == 1 and cells[0].strip() == "```"


def _names(cells: Sequence[str], known: Collection[str]) -> list[str]:
    if extent(cells) > MAX_COLUMNS:
        raise BadFile(
            f"has more than the limit of {MAX_COLUMNS:,} columns. Remove those that are not needed."
        )
    names: dict[str, str] = {}
    for index, cell in enumerate(cells[: extent(cells)], 1):
        key = column_key(cell)
        if key in names and key in known:
            raise BadFile(f"has two columns called {quoted(cell.strip())}. Rename or remove one.")
        name = cell.strip() if key and key not in names else f"{cell.strip() or 'column'} {index}"
        names[column_key(name) if column_key(name) not in names else name] = name
    return list(names.values())


def _record(header: Sequence[str], cells: list[str], separator: str) -> dict[str, Any] | BadRow:
    width = extent(cells)
    # In a spreadsheet, cells beside the table are somebody's notes. In a text file they mean a slip.
    if width > len(header) and separator:
        if len(header) > 1:
            return BadRow(
                f"It has {width} cells and the header has {len(header)}. "
                f"Put double quotes around a text that holds {quoted(separator)}."
            )
        cells = [separator.join(cells)]
    return dict(zip(header, chain(cells, [""] * len(header)), strict=False))


def _holds_lists(name: str, sample: Sequence[Row]) -> bool:
    """Whether the column is conversations or other lists throughout. Text that is JSON stays text."""
    cells = [row.value[name] for row in sample if isinstance(row.value, dict) and row.value[name].strip()]
    if column_key(name) in _LIST_COLUMNS:
        return bool(cells) and isinstance(_parsed(cells[0]), list)
    return bool(cells) and all(_is_chat(_parsed(cell)) for cell in cells)


def _is_chat(value: Any) -> bool:
    turn = value[0] if isinstance(value, list) and value else value
    return isinstance(turn, dict) and bool(
        turn.keys() & {"role", "from"} and turn.keys() & {"content", "value"}
    )


def _parsed(cell: str) -> Any:
    """The list in a cell, written as JSON or as pandas writes one; else the cell as it is."""
    if not cell.lstrip().startswith(("[", "{")):
        return cell
    for parse in (DECODER.decode, _python_literal):
        try:
            return parse(cell.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return cell


def _python_literal(cell: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        # NumPy puts a line break, not a comma, between items. Inside a string one would be escaped.
        return ast.literal_eval(cell.replace("}\n {", "}, {"))
