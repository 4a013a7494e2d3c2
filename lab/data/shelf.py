"""Values on disk, for rows that must wait for others. Only their places are in memory."""

import io
import pickle
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any


class Shelf:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.places: dict[str, list[int]] = defaultdict(list)

    def another(self) -> "Shelf":
        """One with keys of its own, in the same file."""
        return Shelf(self._file)

    def add(self, key: str, value: Any) -> None:
        self.places[key].append(self._file.seek(0, io.SEEK_END))
        pickle.dump(value, self._file)

    def get(self, key: str) -> Iterator[Any]:
        for place in self.places.get(key, ()):
            self._file.seek(place)
            yield pickle.load(self._file)
