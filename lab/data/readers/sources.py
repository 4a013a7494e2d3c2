"""Opening whatever the user names, and choosing its reader.

Only a `str` can be a hub id, and only a `str` or a path can reach the disk. An app passes an upload
as an open file, whose name is used for messages and its extension, and for nothing else.
"""

import gzip
import io
import os
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import IO, Any, cast

from lab.data.readers import delimited, frames, json_rows, plain, workbook
from lab.data.readers.text import TextFile, check_encoding
from lab.data.rows import MAX_FILE_BYTES, BadFile, Row, Table
from lab.errors import LabError

Source = Any
"""A path, a hub id, an open binary file, a DataFrame, a `datasets` dataset, or a list of rows."""

MAX_GZIP_RATIO = 500
_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/[A-Za-z0-9][\w.-]*(:[\w.-]+)?", re.ASCII)
_LINES = {".jsonl", ".ndjson", ".jsonlines"}
_DELIMITED = {".csv", ".tsv", ".tab"}
_PLAIN = {".txt", ".text", ".md"}
_BINARY = {".parquet": "Parquet", ".xlsx": "xlsx"}
_SUFFIXES = {".json", ".gz", ".xls", ".zip", *_LINES, *_DELIMITED, *_PLAIN, *_BINARY}
_TOO_LARGE = f"is larger than the limit of {MAX_FILE_BYTES // 10**9} GB. Split it into several files."


def name_of(source: Source) -> str:
    """What messages call the source. A server's folders are left out."""
    if isinstance(source, str | os.PathLike):
        return str(source) if not Path(source).is_absolute() else Path(source).name or str(source)
    if hasattr(source, "read"):
        name = getattr(source, "name", None)
        return PureWindowsPath(name).name if isinstance(name, str) and name else "The file"
    return "The data"


@contextmanager
def opened(source: Source, known: Collection[str], kind: str | None, encoding: str | None) -> Iterator[Table]:
    """The source's rows. `known` holds the column names that mark a header."""
    check_encoding(encoding)
    try:
        with ExitStack() as stack:
            with _damage_reported():
                table = _open(source, stack)
                if not isinstance(table, Table):
                    table = _file(_unpacked(table, stack), name_of(source), known, kind, encoding)
            yield replace(table, rows=_guarded(table.rows))
    except BadFile as error:
        raise LabError(f"{name_of(source)} {error}") from error


@contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except (BadFile, LabError):
        raise
    # Arrow, zip, zlib, XML and openpyxl raise a dozen unrelated kinds of error on damaged bytes.
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise BadFile(f"cannot be read: {error.strerror}. Check the file and the disk.") from error
        cause = "".join(filter(str.isprintable, str(error).partition("\n")[0]))[:120].rstrip(". ")
        cause = cause or type(error).__name__
        raise BadFile(f"is damaged or cut short ({cause}). Export or download it again.") from error


def _guarded(rows: Iterator[Row]) -> Iterator[Row]:
    with _damage_reported():
        yield from rows


def _open(source: Source, stack: ExitStack) -> Table | IO[bytes]:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_dir():
            return frames.saved_folder(path)
        if path.is_file() or path.is_fifo():
            return stack.enter_context(path.open("rb"))
        if isinstance(source, str) and _is_hub_id(source):
            return frames.hub(source)
        problem = "is not a file" if path.exists() else "does not exist"
        raise LabError(
            f"{source} {problem}. Give a file, a saved dataset's folder, or a hub id (OWNER/NAME)."
        )
    if isinstance(source, io.TextIOBase):
        raise BadFile('is open as text. Open it with "rb", or give its path.')
    if hasattr(source, "read"):
        return source
    if hasattr(source, "itertuples"):
        return frames.data_frame(source)
    if hasattr(source, "with_format"):
        return frames.dataset(source)
    if hasattr(source, "__iter__") and not isinstance(source, Mapping | bytes):
        return frames.records(source)
    raise LabError(f"Cannot import a {type(source).__name__}. Give a path, a DataFrame or a list of rows.")


def _is_hub_id(name: str) -> bool:
    """A name with a data file's extension, or in a folder that is here, is a mistyped path instead."""
    path = Path(name)
    return bool(_HUB_ID.fullmatch(name)) and path.suffix.lower() not in _SUFFIXES and not path.parent.is_dir()


def _unpacked(file: IO[bytes], stack: ExitStack) -> IO[bytes]:
    if not file.seekable():
        file = _copied(file, stack, MAX_FILE_BYTES, _TOO_LARGE)
    size = file.seek(0, os.SEEK_END)
    if size > MAX_FILE_BYTES:
        raise BadFile(_TOO_LARGE)
    if _magic(file).startswith(b"\x1f\x8b"):
        limit = min(MAX_FILE_BYTES, max(50 * 10**6, size * MAX_GZIP_RATIO))
        problem = f"unpacks to more than {MAX_GZIP_RATIO} times its size, which is over the limit. Unpack it."
        unpacked = cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb"))
        file = _copied(unpacked, stack, limit, _TOO_LARGE if limit == MAX_FILE_BYTES else problem)
    return file


def _file(
    file: IO[bytes], name: str, known: Collection[str], kind: str | None, encoding: str | None
) -> Table:
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    magic = _magic(file)
    if not magic:
        raise BadFile("is empty. Check that it was saved or exported in full.")
    if magic.startswith(b"PAR1\x15"):
        return frames.parquet(file)
    if magic.startswith(b"PK\x03\x04"):
        return workbook.read(file, known)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise BadFile("is an old Excel file, or has a password. Save it as xlsx or CSV, with no password.")
    if suffix in _BINARY:
        raise BadFile(
            f"is not really {_BINARY[suffix]}, or is damaged. Export it again, or correct its extension."
        )
    return _text_file(TextFile(file, encoding), suffix, known, kind)


def _text_file(file: TextFile, suffix: str, known: Collection[str], kind: str | None) -> Table:
    head = file.open().read(4096)
    if head.startswith("version https://git-lfs"):
        raise BadFile("is a Git LFS pointer, not the data. Fetch the data with: git lfs pull")
    sniffed = suffix not in _DELIMITED and not (kind and suffix in _PLAIN)
    if suffix in {".json", *_LINES} or (sniffed and json_rows.looks_like_json(head)):
        table = json_rows.read(file, known, jsonl_suffix=suffix in _LINES)
    elif suffix in _DELIMITED or (sniffed and delimited.names_columns(head, known)):
        table = delimited.read(file, known, tabs=suffix != ".csv")
        table.total = file.line_count
    elif kind == "text":
        table = Table(plain.documents(file))
    elif suffix in _PLAIN or not suffix:
        table = Table(plain.lines(file), total=file.line_count)
    else:
        raise BadFile(
            "is not in a format that the lab reads. Give it the extension .txt, .csv, .tsv, .json, .jsonl, "
            ".xlsx or .parquet, or add --as text if it is text for pretraining."
        )
    return replace(table, notes=[*file.notes, *table.notes])


def _magic(file: IO[bytes]) -> bytes:
    file.seek(0)
    magic = file.read(8)
    file.seek(0)
    return magic


def _copied(stream: IO[bytes], stack: ExitStack, limit: int, problem: str) -> IO[bytes]:
    """The stream in a temporary file, since readers pass over their input more than once."""
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    while chunk := stream.read(1 << 20):
        copy.write(chunk)
        if copy.tell() > limit:
            raise BadFile(problem)
    return copy
