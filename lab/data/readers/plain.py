"""Plain text: one prompt per line, or documents for pretraining."""

from collections.abc import Iterator

from lab.data.readers.text import TextFile
from lab.data.rows import TOO_LONG, BadRow, Row

_SHORTEST = 2000
_LONGEST = 8000


def lines(file: TextFile) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        if line is None:
            yield Row(number, BadRow(TOO_LONG))
        elif prompt := line.strip().removeprefix("\ufeff"):
            yield Row(number, prompt)


def documents(file: TextFile) -> Iterator[Row]:
    """The text in chunks of a few pages, numbered by their first lines. Joined, they are the text again.

    A run holds out whole documents for validation, so a book must not be just one.
    """
    text, number, pending = file.open(), 1, ""
    while pending := pending + text.read(_LONGEST + 1 - len(pending)):
        cut = _cut(pending)
        if not pending[:cut].isspace():
            yield Row(number, pending[:cut])
        number += pending.count("\n", 0, cut)
        pending = pending[cut:]


def _cut(pending: str) -> int:
    """After the first paragraph that makes a chunk long enough; failing that a line, or a word."""
    for boundary in ("\n\n", "\n", " "):
        found = pending.find(boundary, _SHORTEST)
        if found >= 0 and not pending[found:].isspace():
            return found + len(boundary)
    return len(pending)
