"""Excel workbooks."""

import datetime
import warnings
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from typing import IO, Any

from lab.data.readers import grid
from lab.data.rows import BadFile, Table, column_key, listing, quoted

MAX_UNPACKED_BYTES = 10**9  # A workbook's strings are all held in memory.
_MAX_ROWS = 1_048_576


def read(file: IO[bytes], known: Collection[str]) -> Table:
    """The mapped sheet, else the first that names a known column, else the first that is not empty."""
    import openpyxl

    with zipfile.ZipFile(file) as archive:
        if not any(name.startswith("xl/") for name in archive.namelist()):
            raise BadFile("is a zip archive, not an xlsx workbook. Unpack it, or save it as xlsx or CSV.")
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise BadFile(
                f"unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**9} GB. Save it as CSV."
            )
    with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which are not read.
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets
        headers = {sheet: header for sheet in sheets if (header := _header(sheet, known))}
    mapped = [s for s in headers if any(name.startswith(f"{column_key(s.title)}.") for name in known)]
    sheet = max(mapped or headers, key=lambda s: min(2, grid.named(headers[s], known)), default=sheets[0])
    alike = [other.title for other in headers if headers[other] == headers[sheet]]
    if len(alike) > 1 and not mapped:
        advice = f"Import one at a time, by mapping a column of it, as in prompt={alike[0]}.COLUMN"
        raise BadFile(f"has several sheets with the same columns: {listing(alike)}. {advice}")
    inside = {name.removeprefix(f"{column_key(sheet.title)}.") for name in known}
    table = replace(grid.table_of(_cells(sheet), inside), path=column_key(sheet.title) if mapped else "")
    if others := [other.title for other in headers if other is not sheet]:
        table.notes.append(f"Read the sheet {quoted(sheet.title)}, and not {listing(others)}.")
    return table


def _header(sheet: Any, known: Collection[str]) -> list[str]:
    top = list(islice(_cells(sheet), grid.HEADER_ROWS))
    index = grid.find_header(top, known)
    return [] if index is None else [column_key(cell) for cell in top[index] if cell.strip()]


def _cells(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs record the wrong size, which would hide rows.
    for row in islice(sheet.iter_rows(), _MAX_ROWS):
        yield [_as_typed(cell) for cell in row]


def _as_typed(cell: Any) -> str:
    """What was most likely typed, where the spreadsheet took it for a number or a date."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if not isinstance(value, int | float):
        return str(value)
    shape = cell.number_format or ""
    if shape.endswith("%"):
        return f"{value * 100:.13g}%"
    whole, point, decimals = shape.partition(".")
    if whole and not (whole + decimals).strip("0") and round(value, len(decimals)) == value:
        return f"{value:0{len(shape)}.{len(decimals) if point else 0}f}"  # 007, or 1.50
    return str(value) if isinstance(value, int) else f"{value:.15g}"
