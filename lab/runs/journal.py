"""Append-only JSON Lines files, written by one process and followed by many."""

import json
import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from lab.runs.records import Point, Rollout, Sample


class Accumulator(Protocol):
    def extend(self, records: list[Any], /) -> None: ...


R = TypeVar("R", Point, Sample, Rollout)
A = TypeVar("A", bound=Accumulator)
_CHECKED_BYTES = 64


class Journal(Generic[R]):
    def __init__(self, path: Path, record: type[R]) -> None:
        self.path = path
        self._record: type[R] = record

    def append(self, records: Iterable[R]) -> None:
        lines = "".join(json.dumps(asdict(record)) + "\n" for record in records)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(lines)

    def read(self) -> list[R]:
        return self.parse(self.lines_from(0))

    def lines_from(self, offset: int) -> bytes:
        """The bytes from `offset` on, without a last line that is still being written."""
        try:
            with self.path.open("rb") as file:
                file.seek(offset)
                data = file.read()
        except FileNotFoundError:
            return b""
        return data[: data.rfind(b"\n") + 1]

    def parse(self, lines: bytes) -> list[R]:
        return [record for line in lines.splitlines() if (record := self._parse_line(line))]

    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def cut_to(self, size: int) -> None:
        """Go back to what the file held when it was `size` bytes long."""
        if self.size() > size:
            os.truncate(self.path, size)

    def _parse_line(self, line: bytes) -> R | None:
        try:
            return self._record(**json.loads(line))
        except (ValueError, TypeError):
            return None  # A line torn by a crash or a full disk.


class Tail(Generic[A]):
    """Follows a journal like `tail -f`: each read feeds only the new records to an accumulator."""

    def __init__(self, journal: Journal[Any], empty: Callable[[], A]) -> None:
        self._journal, self._empty = journal, empty
        self._accumulator, self._offset, self._last_bytes = empty(), 0, b""
        self._lock = threading.Lock()

    def read(self) -> A:
        with self._lock:
            lines = self._journal.lines_from(self._offset - len(self._last_bytes))
            if not lines.startswith(self._last_bytes):
                # A resumed run has dropped the steps after its checkpoint, so start over.
                self._accumulator, self._offset, self._last_bytes = self._empty(), 0, b""
                lines = self._journal.lines_from(0)
            new = lines[len(self._last_bytes) :]
            self._offset, self._last_bytes = self._offset + len(new), lines[-_CHECKED_BYTES:]
            self._accumulator.extend(self._journal.parse(new))
            return self._accumulator
