"""Append-only JSON Lines files, written by one process and followed by many."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Generic, TypeVar

from lab.runs.records import Point, Rollout, Sample

R = TypeVar("R", Point, Sample, Rollout)
_TAIL_BYTES = 64


@dataclass(frozen=True)
class Cursor:
    """How far a reader has got. The bytes just before it show whether the file was rewritten since."""

    offset: int = 0
    tail: bytes = b""


class Journal(Generic[R]):
    def __init__(self, path: Path, record: type[R]) -> None:
        self.path = path
        self._record: type[R] = record
        self._fields = {field.name for field in fields(record)}

    def append(self, records: Iterable[R]) -> None:
        lines = "".join(json.dumps(asdict(record)) + "\n" for record in records)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(lines)

    def read(self) -> list[R]:
        return self.read_from(Cursor())[0]

    def read_from(self, cursor: Cursor) -> tuple[list[R], Cursor, bool]:
        """The records after `cursor`, the cursor after them, and whether they start from the beginning.

        A resumed run drops the steps after its checkpoint, so a reader may be sent back to the start.
        """
        try:
            file = self.path.open("rb")
        except FileNotFoundError:
            return [], Cursor(), True
        with file:
            file.seek(cursor.offset - len(cursor.tail))
            if file.read(len(cursor.tail)) != cursor.tail:
                cursor = Cursor()
                file.seek(0)
            data = file.read()
        whole = data[: data.rfind(b"\n") + 1]
        after = Cursor(cursor.offset + len(whole), (cursor.tail + whole[-_TAIL_BYTES:])[-_TAIL_BYTES:])
        records = [record for line in whole.splitlines() if (record := self._parse(line))]
        return records, after, cursor.offset == 0

    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def cut_to(self, size: int) -> None:
        """Go back to what the file held when it was `size` bytes long."""
        if self.size() > size:
            os.truncate(self.path, size)

    def _parse(self, line: bytes) -> R | None:
        try:
            values: dict[str, Any] = json.loads(line)
            return self._record(**{name: values[name] for name in values.keys() & self._fields})
        except (ValueError, TypeError, AttributeError):
            return None  # A line torn by a crash or a full disk.
