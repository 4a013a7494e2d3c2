"""Reading every row of a source in its layout."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from lab.data.cells import templates, values
from lab.data.layouts import agents, entries, extras, judgements, notes, rankings
from lab.data.layouts.columns import Cells, Columns
from lab.data.layouts.options import ANSWER_ROLES, JUDGEMENT_ROLES, TEXT_ROLES
from lab.data.layouts.table import Layout
from lab.data.layouts.tally import Tally
from lab.data.rows import ARENA_PAIR, BadRow, Record, Row, quoted
from lab.data.shelf import Shelf
from lab.store.intake import Candidate, Document, Entry, NewVote

Items = Sequence[Entry | Document]


class Reading:
    def __init__(self, layout: Layout, columns: Columns, shelf: Shelf) -> None:
        self._layout, self._columns, self._shelf = layout, columns, shelf
        self._survey, self._options = columns.survey, columns.survey.options
        self._roles = {role: keys for role, keys in columns.roles.items() if role not in ("keep", "ignore")}
        self._reader, self.name = layout.read, layout.name
        if self._options.kind == "prompts" and "prompt" in self._roles:  # The answers need not be usable.
            self._roles = {r: keys for r, keys in self._roles.items() if r not in (*ANSWER_ROLES, "label")}
            self._reader = entries.answers
        if self._options.kind and not (self._options.kind == "responses" and layout.name == "unpaired"):
            self.name = self._options.kind
        elif self._options.source and layout.read is entries.demonstration:
            self.name = "responses"
        self._extras = extras.chosen(layout, columns)
        self.names = list(self._survey.names.values())
        self.is_sheet = layout.own and not layout.is_complete
        self.is_arena_sheet = ARENA_PAIR in self._survey.names
        if self.is_arena_sheet:
            self._extras = {ARENA_PAIR: ARENA_PAIR}
        self.unnamed = {judgements.UNNAMED}
        """The raters that stand for whoever filled the file in."""
        if len(columns.keys("winner")) == 1 and "rater" not in columns.roles:
            self.unnamed.update(columns.spelled(columns.keys("winner")))
        self._raters: dict[str, str] = {}
        self.tally = Tally(columns, {*self._extras, *(columns.spare() if layout.is_complete else ())})

    def read(self, rows: Iterable[Row]) -> Iterator[tuple[list[int], Items | BadRow]]:
        """What each row gives, or why it cannot be used. Rows that make one ranking come last, together."""
        scored = self._shelf.another()
        for row in rows:
            try:
                cells, items = self._read(row)
            except BadRow as error:
                yield [row.number], error
                continue
            if isinstance(items[0], rankings.Scored):
                self.tally.count(row.number, [], cells.notes)
                rankings.hold(scored, row.number, items[0])
            else:
                judgement = cells.get("winner" if cells.has("winner") else "label")
                self.tally.count(row.number, items, cells.notes, judgement)
                yield [row.number], items
        for numbers, entry, noted in rankings.gathered(scored, self._columns.codes):
            self.tally.count(numbers[0], [entry], noted)
            yield numbers, [entry]

    def roles(self) -> dict[str, list[str]]:
        """The columns that are read, by role, as the file spells them."""
        return {role: self._columns.spelled(keys) for role, keys in self._roles.items()}

    def _read(self, row: Row) -> tuple[Cells, Items]:
        written = self._survey.record(row)
        record = self._survey.expanded(written, self._columns.keys(*self._roles))
        names = self._survey.names
        by_role = {role: {names[key]: record.get(key) for key in keys} for role, keys in self._roles.items()}
        cells = Cells(record, by_role, self._columns.codes, self._shelf)
        self._clean(cells)
        split = row.split or (values.split(cells.get("split")) if cells.has("split") else None)
        if not split and not values.is_blank(cells.get("split")):
            raise BadRow(f"{cells.what('split')} is {quoted(cells.get('split'))}. Use train or test.")
        items = [self._reader(plain) for plain in self._layout.rewrite(cells)]
        if not items:
            raise BadRow("It has no turn of the user's. Add one or remove the row.")
        kept = extras.of(written, self._extras)
        items = [
            entry
            for one in items
            for entry in (
                self._entries(self._as_asked(one, kept, cells), cells) if isinstance(one, Entry) else [one]
            )
        ]
        return cells, [replace(item, split=split) for item in items] if split else items

    def _entries(self, entry: Entry, cells: Cells) -> list[Entry]:
        """With its tools. A log's or a demonstration's conversation also gives its earlier turns."""
        entry, options = agents.with_its_tools(entry, cells), self._options
        if self._layout.own:  # It may hold a call that a model botched.
            return [entry]
        agents.check(entry, cells)
        if entry.votes or cells.has("a") or (self.name == "prompts" and not options.kind):
            return [entry]
        like = next(iter(entry.responses), None)
        if not like and options.kind != "prompts":  # It ends with a result, so there is no last answer.
            imitated = self._reader is entries.demonstration and self.name != "responses"
            like = Candidate("", source=options.source or "import", demonstration=imitated)
        if earlier := list(agents.earlier_turns(entry, like)):
            cells.notes.add(notes.EACH_TURN)
        return [*earlier, entry]

    def _clean(self, cells: Cells) -> None:
        """Refuse media, take text out of any chat template, and note what will be dropped."""
        if not values.is_blank(media := cells.get("media")) and values.boolean(media) is None:
            raise BadRow(
                f"It has images or other media in {cells.what('media')}, and the lab stores only text. "
                'If the text makes sense without them, give that column the role "ignore".'
            )
        texts = [cells.by_role[role] for role in TEXT_ROLES if cells.has(role)]
        if any(values.has_reasoning(cell) for found in texts for cell in found.values()):
            cells.notes.add(notes.REASONING)
        if not self._layout.own and templates.has_markers(str(texts)):
            for found in texts:
                for name, cell in found.items():
                    if isinstance(cell, str) and (plain := templates.unwrapped(cell)) != cell:
                        found[name] = plain
                        cells.notes.add(notes.UNWRAPPED)
        if templates.has_markers(str([texts, cells.get("text")])):
            cells.notes.add(notes.MARKERS)

    def _as_asked(self, entry: Entry, kept: Record, cells: Cells) -> Entry:
        kind, source = self._options.kind, self._options.source
        if any("weight" in turn for turn in entry.prompt):
            cells.notes.add(notes.UNTRAINED)
        if kind == "prompts":
            return Entry(entry.prompt, columns=kept)
        if source or kind:  # These answers are not to be imitated.
            answers = (Candidate.of(one.answer, source or one.source) for one in entry.responses)
            entry = replace(entry, responses=tuple(answers))
        votes = entry.votes
        if kind and not self._options.mapped.keys() & {"chosen", "ranked", *JUDGEMENT_ROLES}:
            votes = tuple(vote for vote in votes if vote.label and len(vote.ranking[0]) == 1)
            if votes != entry.votes:
                cells.notes.add(notes.NOT_COMPARED)
        return replace(entry, votes=tuple(map(self._named, votes)), columns=kept)

    def _named(self, vote: NewVote) -> NewVote:
        rater = self._options.rater if self._options.rater and vote.rater in self.unnamed else vote.rater
        if not self._layout.is_complete:  # As "ana" and as "Ana", one person would count twice.
            rater = self._raters.setdefault(rater.casefold(), rater)
        return vote if rater == vote.rater else replace(vote, rater=rater)
