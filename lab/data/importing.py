"""Importing: every row is added or reported, and a source that cannot be read changes nothing."""

import io
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import IO

from lab.data.layouts import codes
from lab.data.layouts.codes import StatedCodes
from lab.data.layouts.columns import ColumnMap, check_map, record
from lab.data.layouts.detection import detect
from lab.data.layouts.layout import Items, Layout, Options
from lab.data.layouts.naming import header_names
from lab.data.layouts.rankings import Shelf
from lab.data.readers import sources
from lab.data.readers.sources import Source
from lab.data.rows import MAX_ROW_CHARACTERS, TOO_LONG, BadFile, BadRow, Row, Table, measure, take_sample
from lab.errors import LabError, unknown
from lab.names import check_name
from lab.store.database import Database
from lab.store.intake import Document, Entry, Intake
from lab.types import Progress, Split, as_text, no_progress

KINDS = ("prompts", "responses", "text")
ALREADY_THERE = "It is already in the dataset, or repeats an earlier row."
_EXAMPLES = 5
_SHOWN_CHARACTERS = 500


@dataclass(frozen=True, slots=True)
class Skipped:
    row: int
    reason: str


@dataclass(frozen=True)
class ImportReport:
    """`rows` is `added` plus the number skipped. Blank rows are not counted."""

    format: str
    rows: int
    added: int
    skipped: list[Skipped]
    notes: list[str] = field(default_factory=list)
    """The encoding, how judgements were read, what was dropped or assumed, and columns kept, in sentences."""
    replaced: int = 0
    """Votes that gave way to a later one by the same rater on the same responses."""
    import_id: int | None = None
    """What `lab undo` takes. None if nothing changed."""

    @property
    def sentence(self) -> str:
        known = sum(skipped.reason == ALREADY_THERE for skipped in self.skipped)
        counts = {"already there or repeated": known, "skipped": len(self.skipped) - known}
        rest = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
        if self.replaced:
            rest += f". Earlier votes replaced by the same rater's new ones: {self.replaced:,}"
        return f"Read {self.rows:,} row{'s' * (self.rows != 1)} as {self.format}: {self.added:,} added{rest}."


@dataclass(frozen=True)
class PreviewRow:
    """What one row would add, with long texts shortened."""

    row: int
    prompt: str
    """Or the document, for plain text."""
    responses: list[str]
    judgement: str
    """In words, with responses numbered from 1: "ana: 2 > 1", "demonstration", or nothing."""


@dataclass(frozen=True)
class Preview:
    """How the first rows of a source would be read."""

    format: str
    rows: int
    """How many rows were looked at."""
    more: bool
    columns: list[str]
    roles: dict[str, list[str]]
    examples: list[PreviewRow]
    skipped: list[Skipped]
    notes: list[str]


def import_data(
    db: Database,
    source: Source,
    dataset: str,
    *,
    split: Split | None = None,
    kind: str | None = None,
    columns: ColumnMap | None = None,
    encoding: str | None = None,
    winner_codes: StatedCodes | None = None,
    source_name: str | None = None,
    progress: Progress = no_progress,
) -> ImportReport:
    """Add the source's rows to the dataset, making it if need be. Pass an upload as an open binary file."""
    check_name("dataset", dataset)
    check_split(split)
    options = _options(kind, columns, winner_codes, source_name)
    skipped: list[Skipped] = []
    together: dict[int, list[int]] = {}  # The rows that made one entry, by the first one's number
    with _spool(db) as intake, tempfile.TemporaryFile(dir=db.root) as scratch:
        with _open(source, options, encoding, scratch) as (layout, table, shelf):
            for numbers, items in layout.read(_watched(table, progress), shelf):
                if len(numbers) > 1:
                    together[numbers[0]] = numbers
                try:
                    intake.add(numbers[0], _in_split(items, split))
                except BadRow as error:
                    skipped.append(Skipped(numbers[0], sys.intern(str(error))))
            if not intake.rows:
                raise _nothing_usable(skipped)
        count = intake.rows + len(skipped) + sum(len(numbers) - 1 for numbers in together.values())
        outcome = intake.commit(db, dataset, progress, sources.name_of(source))
    skipped += [Skipped(row, ALREADY_THERE) for row in outcome.known]
    skipped += [Skipped(row, sys.intern(_wrong_split(stored))) for row, stored in outcome.misplaced]
    skipped += [Skipped(row, item.reason) for item in skipped for row in together.get(item.row, ())[1:]]
    skipped.sort(key=lambda item: item.row)
    notes = [*table.notes, *layout.sentences()]
    return ImportReport(
        layout.name, count, count - len(skipped), skipped, notes, outcome.replaced, outcome.import_id
    )


def preview(
    source: Source,
    *,
    kind: str | None = None,
    columns: ColumnMap | None = None,
    encoding: str | None = None,
    winner_codes: StatedCodes | None = None,
    source_name: str | None = None,
) -> Preview:
    """Read the first rows as an import would, and store nothing."""
    examples: list[PreviewRow] = []
    skipped = []
    options = _options(kind, columns, winner_codes, source_name)
    with _open(source, options, encoding, io.BytesIO()) as (layout, table, shelf):
        sample = take_sample(table.rows)
        for (number, *_), items in layout.read(sample, shelf):
            if isinstance(items, BadRow):
                skipped.append(Skipped(number, str(items)))
            else:
                examples += [_example(number, item) for item in items]
        more = next(table.rows, None) is not None
    # A tree's prompts come before its rankings, which are what there is to check.
    examples.sort(key=lambda example: not example.responses)
    names, notes = list(layout.columns.names.values()), [*table.notes, *layout.sentences()]
    return Preview(layout.name, len(sample), more, names, layout.used(), examples[:_EXAMPLES], skipped, notes)


def add_items(db: Database, dataset: str, items: Iterable[Entry | Document]) -> int:
    """Add what the lab itself wrote, all or nothing, and count the items that were new."""
    with _spool(db) as intake:
        for number, item in enumerate(items, 1):
            intake.add(number, [item])
        return intake.commit(db, dataset).added


def check_split(split: str | None) -> None:
    if split not in (None, "train", "test"):
        raise unknown("split", str(split), ("train", "test"))


@contextmanager
def _spool(db: Database) -> Iterator[Intake]:
    # In the workspace, since the system's temporary folder may be in memory.
    try:
        with tempfile.TemporaryFile(dir=db.root) as spool:
            yield Intake(spool)
    except OSError as error:
        raise LabError(
            f"Cannot write in {db.root}: {error.strerror}. Nothing was imported. Check that the disk has "
            "space and can be written to, then try again."
        ) from error


def _options(
    kind: str | None, columns: ColumnMap | None, winner_codes: StatedCodes | None, source_name: str | None
) -> Options:
    if kind not in (None, *KINDS):
        raise unknown("kind of import", str(kind), KINDS)
    if kind in ("prompts", "text") and (winner_codes or source_name):
        raise LabError(f"--as {kind} takes no answers, so it has no use for --winner-codes or --source.")
    name = None if source_name is None else str(source_name).strip()
    if name is not None and not (name.isprintable() and 0 < len(name) <= 200):
        raise LabError("A source needs a name of up to 200 characters on one line, such as production.")
    return Options(kind, check_map(columns), codes.parse(winner_codes) if winner_codes else None, name)


@contextmanager
def _open(
    source: Source, options: Options, encoding: str | None, scratch: IO[bytes]
) -> Iterator[tuple[Layout, Table, Shelf]]:
    """The source's layout, its rows, and a place for those that must wait for others."""
    try:
        with sources.opened(source, header_names(options.mapped), options.kind, encoding) as table:
            rows = map(_within_limits, table.rows)
            sample = take_sample(rows)
            if not (readable := [row for row in sample if not _row_error(row)]):
                raise _nothing_usable([Skipped(row.number, _row_error(row)) for row in sample])
            layout = detect(readable, options, table.spreadsheet, Shelf(scratch))
            yield layout, replace(table, rows=chain(sample, rows)), Shelf(scratch)
    except BadFile as error:
        raise LabError(f"{sources.name_of(source)} {error}") from error


def _watched(table: Table, progress: Progress) -> Iterator[Row]:
    for done, row in enumerate(table.rows, 1):
        if done % 2000 == 0:
            progress("Reading rows", done, table.total and max(table.total, done))
        yield row


def _within_limits(row: Row) -> Row:
    try:
        return row if measure(row.value) <= MAX_ROW_CHARACTERS else Row(row.number, BadRow(TOO_LONG))
    except BadRow as error:
        return Row(row.number, error)


def _row_error(row: Row) -> str:
    try:
        record(row.value, "")
    except BadRow as error:
        return str(error)
    return ""


def _in_split(items: Items | BadRow, split: Split | None) -> Items:
    if isinstance(items, BadRow):
        raise items
    if split == "train" and any(item.split == "test" for item in items):
        raise BadRow(
            "It is marked as test, and a test prompt is never trained on. Import it without --split."
        )
    return [replace(item, split=split) for item in items] if split else items


def _wrong_split(stored: Split) -> str:
    return (
        f"Its prompt is in the {stored} split for good. Import it with that split, or into another dataset."
    )


def _nothing_usable(skipped: Sequence[Skipped]) -> BadFile:
    if not skipped:
        return BadFile("has no rows of data. Check that it was saved or exported in full.")
    rest = " No other row can be used either." if len(skipped) > 1 else ""
    return BadFile(f"row {skipped[0].row}: {skipped[0].reason}{rest}")


def _example(row: int, item: Entry | Document) -> PreviewRow:
    def short(text: str) -> str:
        return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"

    if isinstance(item, Document):
        return PreviewRow(row, short(item.text), [], "")
    judgements = []
    for vote in item.votes:
        order = " > ".join(" = ".join(str(index + 1) for index in tier) for tier in vote.ranking)
        judgements.append(f"{vote.rater}: {order}" + (f" ({vote.label})" if vote.label else ""))
    judgements += [
        f"{n} is a demonstration" for n, response in enumerate(item.responses, 1) if response.demonstration
    ]
    return PreviewRow(
        row, short(as_text(item.prompt)), [short(r.text) for r in item.responses], "; ".join(judgements)
    )
