"""From a grid of text cells to rows: finding the header, if there is one."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from statistics import median
from typing import Any

from lab.data.rows import MAX_COLUMNS, BadFile, BadRow, Row, Table, column_key, quoted

HEADER_ROWS = 30
"""How far down the header may be."""
_TOO_LOW = f"has no header in its first {HEADER_ROWS} rows. Move the table to the top."


def extent(cells: Sequence[str]) -> int:
    """The width of a row without its empty end."""
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1].strip()), 0)


def named(cells: Sequence[str], known: Collection[str]) -> int:
    return sum(len(cell) < 200 and column_key(cell) in known for cell in cells)


def is_header(cells: Sequence[str], known: Collection[str], least: int) -> bool:
    """Whether the row names this many columns, whatever separates them, and holds no sentence."""
    names = [name.strip(' "') for cell in cells for name in re.split("[,;|\t]", cell[:10_000])]
    return named(names, known) >= least and not any(len(name.split()) > 5 for name in names)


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


def table_of(grid: Iterator[list[str]], known: Collection[str], separator: str = "") -> Table:
    grid = ([] if _is_fence(cells) else cells for cells in grid)
    top = list(islice(grid, HEADER_ROWS))
    index = find_header(top, known)
    if index is None:
        if any(map(extent, grid)):
            raise BadFile(_TOO_LOW)
        return Table(iter(()))
    start, header, notes = index + 1, _names(top[index], known), []
    if numbered := _without_header(top, index, known, separator):
        start, header = index if len(numbered) > 1 else 0, numbered
        notes.append("There is no header, so the first row was read as data.")
    if not named(top[index], known):
        grid = _refusing_a_header(grid, known)
    rows = (
        Row(number, _record(header, cells, separator))
        for number, cells in enumerate(chain(top[start:], grid), start + 1)
        if extent(cells)
    )
    return Table(rows, notes, spreadsheet=True)


def _refusing_a_header(grid: Iterator[list[str]], known: Collection[str]) -> Iterator[list[str]]:
    """Above a header that is too far down, a title and notes would pass for rows."""
    for cells in grid:
        if is_header(cells, known, least=2) or [column_key(cell) for cell in cells if cell] == ["prompt"]:
            raise BadFile(_TOO_LOW)
        yield cells


def _without_header(
    top: Sequence[list[str]], index: int, known: Collection[str], separator: str
) -> list[str]:
    """Names for the columns, if the row that should name them is data. A single column holds prompts."""
    first = top[index][: extent(top[index])]
    filled = [cells[: extent(cells)] for cells in top if extent(cells)]
    if named(first, known) or not all(map(str.strip, first)):
        return []
    # In a list of sentences, commas that no quotes protect vary in number, and have a space after them.
    widths = Counter(map(len, filled))
    spaced = all(cell.startswith(" ") for cells in filled for cell in cells[1:])
    single = widths[1] * 2 > len(filled) or bool(separator and spaced and len(widths) > 1)
    numbered = [f"column {number}" for number in range(1, 2 if single else max(widths) + 1)]
    if named(numbered, known):
        return numbered
    if single:
        lengths = [len(separator.join(cells)) for cells in filled]
        return ["prompt"] if _is_sentence(filled[0][0]) or lengths[0] * 2 > median(lengths) else []
    return numbered if any(map(_is_sentence, first)) else []


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) > 3 or cell.rstrip().endswith(tuple(".?!。？！"))


def _is_fence(cells: Sequence[str]) -> bool:
    return len(cells) == 1 and bool(re.fullmatch(r"```\w*", cells[0].strip()))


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
