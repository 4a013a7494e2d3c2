"""Exporting a dataset for other tools, or for another workspace."""

import csv
import gzip
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any, TextIO

from lab.data import groups
from lab.data.importing import check_split
from lab.data.layouts import votes as vote_layout
from lab.data.layouts.columns import Record
from lab.data.rows import escape_formula
from lab.errors import LabError, unknown
from lab.store import datasets, votes
from lab.store.database import Database
from lab.types import Answer, Conversation, Split, Thread

# JSON allows these in a string, but many readers take them for the end of a line.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_PARQUET_ROWS = 2000


def _completion(answer: Answer) -> Conversation:
    return [{"role": "assistant", "content": answer.text}]


def _pairs(thread: Thread) -> Iterator[Record]:
    if group := groups.group_of(thread):
        for pair in group.pairs:
            chosen, rejected = group.answers[pair.chosen], group.answers[pair.rejected]
            yield {"prompt": group.prompt, "chosen": _completion(chosen), "rejected": _completion(rejected)}


def _unpaired(thread: Thread) -> Iterator[Record]:
    for example in groups.unpaired_of(thread):
        yield {"prompt": example.prompt, "completion": _completion(example.answer), "label": example.good}


def _sft(thread: Thread) -> Iterator[Record]:
    examples = groups.demonstrations_of(thread) + groups.winners_of(thread)
    for answer in dict.fromkeys(example.answer for example in examples):
        yield {"messages": thread.prompt.messages + _completion(answer)}


def _votes(thread: Thread) -> Iterator[Record]:
    return (vote_layout.row_of(thread, vote) for vote in thread.votes)


KINDS: dict[str, tuple[Callable[[Thread], Iterator[Record]], Sequence[str]]] = {
    "pairs": (_pairs, ("prompt", "chosen", "rejected")),
    "unpaired": (_unpaired, ("prompt", "completion", "label")),
    "sft": (_sft, ("messages",)),
    "votes": (_votes, vote_layout.COLUMNS),
}


def export_data(
    db: Database,
    dataset: str,
    kind: str,
    out: str | os.PathLike[str] | TextIO,
    split: Split | None = None,
    as_list: bool = False,
) -> int:
    """Write the rows and count them. A path's extension picks the format; a stream gets lines or a list."""
    taken = count()
    rows = (row for row, _ in zip(rows_of(db, dataset, kind, split), taken, strict=False))
    if isinstance(out, str | os.PathLike):
        _replace_file(db, rows, kind, Path(out).expanduser())
    else:
        (_write_list if as_list else _write_lines)(rows, out)
    return next(taken)


def rows_of(db: Database, dataset: str, kind: str, split: Split | None = None) -> Iterator[Record]:
    if kind not in KINDS:
        raise unknown("kind of export", kind, KINDS)
    check_split(split)
    threads = votes.threads(db, datasets.get(db, dataset).id, split)
    return (row for thread in threads for row in KINDS[kind][0](thread))


def _replace_file(db: Database, rows: Iterator[Record], kind: str, path: Path) -> None:
    _check_target(db, path)
    try:
        if path.exists() and not path.is_file():  # A pipe or a device is written to, not replaced.
            return _write(rows, kind, path, path.name.lower())
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            _write(rows, kind, temporary, path.name.lower())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise LabError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from error


def _check_target(db: Database, path: Path) -> None:
    if path.is_dir():
        raise LabError(f"{path} is a folder. Name a file, such as {path / 'data.jsonl'}.")
    resolved, root = path.resolve(), db.root.resolve()
    if (
        resolved.parent == root and resolved.name.startswith(db.path.name)
    ) or root / "runs" in resolved.parents:
        raise LabError(f"{path} is one of the workspace's own files. Choose another place.")
    if path.name.lower().endswith((".xlsx", ".xls", ".zip", ".parquet.gz")):
        raise LabError(f"Cannot export to {path.name}. Use .jsonl, .json, .parquet, .csv or .tsv.")


def _write(rows: Iterator[Record], kind: str, path: Path, name: str) -> None:
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix == ".parquet":
        return _write_parquet(rows, kind, path)
    # Excel reads a CSV file as UTF-8 only if it starts with a byte-order mark.
    encoding = "utf-8-sig" if suffix in (".csv", ".tsv") else "utf-8"
    opener: Any = gzip.open if name.endswith(".gz") else open
    with opener(path, "wt", encoding=encoding, newline="") as stream:
        if suffix in (".csv", ".tsv"):
            return _write_cells(rows, KINDS[kind][1], stream, "," if suffix == ".csv" else "\t")
        return _write_list(rows, stream) if suffix == ".json" else _write_lines(rows, stream)


def _json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isascii() else text.translate(_LINE_BREAKS)


def _write_lines(rows: Iterable[Record], stream: TextIO) -> None:
    stream.writelines(_json(row) + "\n" for row in rows)


def _write_list(rows: Iterable[Record], stream: TextIO) -> None:
    """The rows as one JSON document, without holding them all."""
    stream.write("[")
    stream.writelines((",\n" if index else "\n") + _json(row) for index, row in enumerate(rows))
    stream.write("\n]\n")


def _write_cells(rows: Iterable[Record], columns: Sequence[str], stream: TextIO, separator: str) -> None:
    """Conversations and other lists are JSON, which starts with a bracket and so is never a formula."""

    def cell(value: object) -> str:
        return "" if value is None else escape_formula(value) if isinstance(value, str) else _json(value)

    writer = csv.writer(stream, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(columns)
    writer.writerows([cell(row[column]) for column in columns] for row in rows)


def _write_parquet(rows: Iterator[Record], kind: str, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    text, flag, indices = pa.string(), pa.bool_(), pa.list_(pa.int32())
    chat = pa.list_(pa.struct({"role": text, "content": text}))
    types = {
        **dict.fromkeys(("prompt", "chosen", "rejected", "completion", "messages"), chat),
        **dict.fromkeys(("seconds", "created"), pa.float64()),
        "responses": pa.list_(
            pa.struct({"text": text, "ended": flag, "source": text, "demonstration": flag})
        ),
        "ranking": pa.list_(indices),
        "shown": indices,
        "label": flag if kind == "unpaired" else text,
    }
    schema = pa.schema({column: types.get(column, text) for column in KINDS[kind][1]})
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        while batch := list(islice(rows, _PARQUET_ROWS)):
            writer.write_table(pa.Table.from_pylist(batch, schema))
