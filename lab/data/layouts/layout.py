"""Reading every row of a source in the layout that its first rows have."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lab.data.layouts import cleaning, codes, entries, judgements, notes, rankings, values
from lab.data.layouts.columns import ROLES, Columns, Record
from lab.data.layouts.extras import Extras
from lab.data.rows import BadRow, Row, quoted, unescape_formula
from lab.store.intake import Candidate, Document, Entry

Items = Sequence[Entry | Document]
_JUDGEMENTS = {"winner": "Winners", "label": "Labels", "score": "Scores", "rank": "Ranks"}


@dataclass(frozen=True)
class Options:
    """What the user said about a source."""

    kind: str | None = None
    mapped: Mapping[str, Sequence[str]] = field(default_factory=dict)
    coding: codes.Codes | None = None
    source: str | None = None


@dataclass(frozen=True)
class Layout:
    name: str
    columns: Columns
    """With only the roles that `read_row` uses."""
    read_row: entries.RowReader
    notes: Sequence[str] = ()
    check_row: Callable[[Record], None] | None = None
    """Raises `BadFile` if a row shows that the layout was a wrong guess."""
    options: Options = field(default_factory=Options)
    extras: Extras | None = None
    escaped: bool = False
    """Whether the cells were escaped against CSV injection."""

    def read(self, rows: Iterable[Row], shelf: rankings.Shelf) -> Iterator[tuple[list[int], Items | BadRow]]:
        """What each row gives, or why it cannot be used. Rows that make one ranking come last, together."""
        gathering = rankings.Gathering(shelf, self.columns)
        for row in rows:
            try:
                items = self._items(row)
            except BadRow as error:
                self.columns.notes.end_row(row.number, used=False)
                yield [row.number], error
                continue
            self.columns.notes.end_row(row.number)
            if isinstance(items[0], rankings.Scored):
                gathering.add(row.number, items[0])
            else:
                yield [row.number], items
        yield from ((numbers, [entry]) for numbers, entry in gathering.entries())
        judgements.check_coding(self.columns)

    def sentences(self) -> list[str]:
        """Once the rows are read: how they were judged, and what was dropped, assumed, kept and not used."""
        columns, counted = self.columns, self.columns.notes
        role = next((role for role in _JUDGEMENTS if role in columns.roles), "")
        reading = counted.reading(f"{_JUDGEMENTS[role]} in {columns.what(role)}") if role else ""
        if columns.codes is codes.DOCUMENTED and counted.seen[0]:
            reading += f" {notes.FROM_ZERO}"
        unrated = [notes.UNRATED] if counted.outcomes["unrated"] else []
        kept = self.extras.sentences() if self.extras else []
        return [*filter(None, [reading]), *unrated, *self.notes, *counted.sentences(), *kept]

    def used(self) -> dict[str, list[str]]:
        """The columns read, by role, as the file spells them."""
        names, roles = self.columns.names, self.columns.roles
        spelled = {
            role: [names[key] for key in roles.get(role, ()) if key in names] for role in (*ROLES, *roles)
        }
        return {role: found for role, found in spelled.items() if found}

    def _items(self, row: Row) -> Items:
        columns, value = self.columns, _unescaped(row.value) if self.escaped else row.value
        cells = columns.read(value, "text" if self.name == "text" else "prompt")
        if "chosen" in cells and "chosen" not in columns.names and self.options.kind is None:
            raise BadRow("It is a pair, and the rows at the top are not. Import it from a file of its own.")
        if self.check_row:
            self.check_row(cells)
        cleaning.clean(cells, columns)
        items = self.read_row(cells, columns)
        stated = columns.cell(cells, "split")
        split = row.split or (None if stated is None else values.split(stated))
        if not split and "split" in columns.mapped and not values.is_blank(stated):
            raise BadRow(f"{columns.what('split')} is {quoted(stated)}. Use train or test.")
        items = [self._as_asked(item) if isinstance(item, Entry) else item for item in items]
        if self.name != "text" and self.extras and (kept := self.extras.of(value)):
            items = [replace(item, columns=kept) for item in items if isinstance(item, Entry)]
        return [replace(item, split=split) for item in items] if split else items

    def _as_asked(self, entry: Entry) -> Entry:
        kind, source = self.options.kind, self.options.source
        if any("weight" in turn for turn in entry.prompt):
            self.columns.notes.count(notes.UNTRAINED)
        if kind == "prompts":
            return Entry(entry.prompt)
        if source or self.name == "responses":  # Neither is a demonstration.
            answers = (
                Candidate(answer.text, answer.ended, source or answer.source) for answer in entry.responses
            )
            entry = replace(entry, responses=tuple(answers))
        if kind == "responses" and not self.options.mapped.keys() & {"chosen", *_JUDGEMENTS}:
            labels = tuple(vote for vote in entry.votes if vote.label and len(vote.ranking[0]) == 1)
            if any(vote.ranking for vote in entry.votes if vote not in labels):
                self.columns.notes.count(notes.NOT_COMPARED)
                entry = replace(entry, votes=labels)
        return entry


def _unescaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {_unescaped(name): _unescaped(cell) for name, cell in value.items()}
    return unescape_formula(value) if isinstance(value, str) and value.startswith("'") else value
