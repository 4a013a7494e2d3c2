"""Settling a source's layout, or refusing it with options that have been tried on its rows."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from lab.data.layouts import matching, questions
from lab.data.layouts.columns import Columns
from lab.data.layouts.options import Options, check_map
from lab.data.layouts.questions import Question
from lab.data.layouts.reading import Reading
from lab.data.layouts.survey import Survey
from lab.data.layouts.table import Layout
from lab.data.layouts.tally import gist
from lab.data.rows import BadFile, BadRow, Row, quoted
from lab.data.shelf import Shelf
from lab.errors import LabError
from lab.progress import counted

_MOST_HINTS = 3
_MOST_QUESTIONS = 3
"""How many questions in a row one hint may answer."""
_SHOWN_COLUMNS = 12


@dataclass(frozen=True)
class Hint:
    options: Options
    """All that the import needs, with what the user gave."""
    result: str
    """What they make of a row, such as 'in row 2, "Yes" beats "No"'."""


class UnclearFile(LabError):
    """A source that could mean several things, with a look at it and the options for each meaning."""

    def __init__(
        self, question: str, hints: Sequence[Hint], first_row: Mapping[str, str] | None = None
    ) -> None:
        self.question, self.hints, self.first_row = question, hints, first_row or {}
        cells = ", ".join(f"{name}: {cell}" for name, cell in self.first_row.items())
        shown = f" Its first row has {cells}." if cells else ""
        offers = " Or with ".join(f"{hint.options} ({hint.result})." for hint in hints)
        super().__init__(f"{question}{shown} Import it with {offers or '--map ROLE=COLUMN for each column.'}")


def settle(name: str, sample: Sequence[Row], options: Options) -> tuple[Layout, Columns]:
    survey = Survey(sample, options)
    if not isinstance(found := _match(survey), Question):
        return found
    row = survey.rows[0]
    keys = [key for key in survey.leaves if row.get(key) is not None][:_SHOWN_COLUMNS]
    cells = {quoted(survey.names[key]): quoted(row[key], 60) for key in keys}
    hints = {str(hint.options): hint for hint in _hints(sample, found, _MOST_QUESTIONS)}
    raise UnclearFile(f"{name} {found.problem}.", list(hints.values()), cells)


def whose_votes(name: str, votes: int, options: Options) -> UnclearFile:
    """For votes with no rater's name, which differ from earlier ones that had none either."""
    hints = [
        Hint(replace(options, rater="NAME"), "if they are another person's, so that both count"),
        Hint(replace(options, replace=True), "if they correct the earlier ones"),
    ]
    problem = f"{name} names no rater, and would replace {counted(votes, 'vote')} that named none either."
    return UnclearFile(problem, hints)


def _match(survey: Survey) -> tuple[Layout, Columns] | Question:
    if not (found := matching.match(survey)):
        return questions.unknown_layout(survey)
    return next(questions.about(*found), found)


def _hints(sample: Sequence[Row], question: Question, depth: int) -> Iterator[Hint]:
    """The first proposals that work, and the last one, which is often to leave a column out."""
    likely = (hint for options in question.proposals[:-1] for hint in _tried(sample, options, depth))
    yield from islice(likely, _MOST_HINTS)
    for options in question.proposals[-1:]:
        yield from islice(_tried(sample, options, depth), _MOST_HINTS if len(question.proposals) == 1 else 1)


def _tried(sample: Sequence[Row], options: Options, depth: int) -> Iterator[Hint]:
    """The options if they read most of the rows, with answers to any further question that they raise."""
    try:
        found = _match(Survey(sample, replace(options, mapped=check_map(options.mapped))))
    except (BadFile, LabError):
        return
    if isinstance(found, Question):
        yield from _hints(sample, found, depth - 1) if depth else ()
        return
    read = Reading(*found, Shelf(io.BytesIO())).read(sample)
    usable = [(numbers, items[0]) for numbers, items in read if not isinstance(items, BadRow)]
    if sum(len(numbers) for numbers, _ in usable) * 2 >= len(sample):
        numbers, item = next((one for one in usable if getattr(one[1], "votes", ())), usable[0])
        yield Hint(options, f"in row {numbers[0]}, {gist(item)}")
