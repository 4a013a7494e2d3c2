"""Answers that scores or ranks put in order: in one row's list, in a tree of replies, or over many rows."""

import io
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean
from typing import IO, Any

from lab.data.layouts import codes, judgements, notes, turns, values
from lab.data.layouts.codes import Code, Codes
from lab.data.layouts.columns import Columns, Record
from lab.data.rows import MAX_RESPONSES, BadRow, quoted
from lab.store.intake import Candidate, Entry, NewVote
from lab.types import Conversation, digest


@dataclass(frozen=True)
class Scored(Entry):
    """One answer, to be ranked among its prompt's others once every row is read. Its vote names the rater."""

    score: float | None = None


class Shelf:
    """Values by key, on disk, for rows that make sense only with others. Only their places are in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.places: dict[str, list[int]] = defaultdict(list)

    def add(self, key: str, value: Any) -> None:
        self.places[key].append(self._file.seek(0, io.SEEK_END))
        pickle.dump(value, self._file)

    def get(self, key: str) -> Iterator[Any]:
        for place in self.places.get(key, ()):
            self._file.seek(place)
            yield pickle.load(self._file)


def listed(row: Record, columns: Columns, *, best_first: bool = False) -> list[Entry]:
    """A list of answers, ranked by the scores beside it or by its order, or else left to be rated."""
    cell = columns.cell(row, "response")
    if not isinstance(cell, list) or not cell or values.is_chat(cell):
        cell = [cell]
    prompt, texts = turns.each_answer(row, columns, cell, "response")
    answers = candidates(row, columns, texts)
    if columns.order:
        return [_entry(prompt, answers, scores(row, columns, cell), row, columns)]
    responses = tuple({answer.text: answer for answer in answers}.values())
    if not best_first:
        return [Entry(prompt, responses)]
    if len(texts) == 1:
        return [Entry(prompt, (Candidate(texts[0], demonstration=True),))]
    if len(responses) == 1:
        raise BadRow("Its answers are all the same, so none can be better. Change them or remove the row.")
    columns.notes.count(notes.BEST_FIRST)
    ranking = tuple((index,) for index in range(len(responses)))
    return [Entry(prompt, responses, (judgements.vote(row, columns, ranking),))]


def scored(row: Record, columns: Columns) -> list[Scored]:
    return [_scored(*turns.one_answer(row, columns), row, columns)]


def tree(row: Record, columns: Columns) -> list[Entry]:
    """A message with its `replies`, as OpenAssistant's trees have. Each user's turn is a prompt."""

    def walk(node: Any, before: Conversation) -> Iterator[Entry]:
        path = before + values.conversation([node], columns.what("prompt"))
        replies = node.get("replies") or []
        if not isinstance(replies, list) or not all(isinstance(reply, dict) for reply in replies):
            raise BadRow('"replies" is not a list of messages. Correct it.')
        kept = [reply for reply in replies if not values.boolean(reply.get("deleted"))]
        if len(kept) < len(replies):
            columns.notes.count(notes.DELETED)
        if path[-1]["role"] == "user":
            said = (turns.answer(reply, "A reply")[1]["content"] for reply in kept)
            answers = [Candidate(values.filled(text, "A reply")) for text in said]
            ranks = [_score(reply.get("rank"), "rank", columns) if columns.order else None for reply in kept]
            yield _entry(turns.prompt(path, row, columns), answers, ranks, row, columns)
        for reply in kept:
            yield from walk(reply, path)

    if not (entries := list(walk(columns.cell(row, "prompt"), []))):
        raise BadRow("It has no user's turn. Add one or remove the row.")
    return entries


def message(shelf: Shelf, row: Record, columns: Columns) -> list[Entry]:
    """A tree with one message per row, each naming its parent, which comes before it."""
    if values.boolean(row.get("deleted")):
        raise BadRow("It is marked as deleted.")
    parent = columns.cell(row, "parent")
    before = [] if values.is_blank(parent) else next(shelf.get(str(parent)), None)
    if before is None:
        raise BadRow(f"Its parent {quoted(parent)} is not in an earlier row that was read. Put that first.")
    turn = {"role": columns.cell(row, "role"), "content": columns.cell(row, "text")}
    path = before + values.conversation([turn], columns.what("text"))
    shelf.add(str(columns.cell(row, "id")), path)
    if path[-1]["role"] != "assistant":
        return [Entry(turns.prompt(path, row, columns))]
    text = values.filled(path[-1]["content"], columns.what("text"))
    return [_scored(turns.prompt(before, row, columns), text, row, columns)]


class Gathering:
    """Holds scored rows back, and gives each prompt's as one ranking for each rater."""

    def __init__(self, shelf: Shelf, columns: Columns) -> None:
        self._shelf, self._columns = shelf, columns
        self._scores: Counter[Code] = Counter()

    def add(self, number: int, entry: Scored) -> None:
        self._shelf.add(digest(entry.prompt, entry.split, entry.votes[0].rater), (number, entry))
        if entry.score is not None:
            self._scores[entry.score] += 1

    def entries(self) -> Iterator[tuple[list[int], Entry]]:
        """Each entry, after the numbers of its rows."""
        columns = self._columns
        scale = columns.codes if columns.codes.stated else codes.scale(self._scores)
        for key in self._shelf.places:
            rows = self._shelf.get(key)
            while group := list(islice(rows, MAX_RESPONSES)):
                numbers, held = [number for number, _ in group], [entry for _, entry in group]
                answers = [entry.responses[0] for entry in held]
                given = [entry.score for entry in held]
                responses, votes = _ranked(answers, given, held[0].votes[0], columns, scale)
                columns.notes.end_row(numbers[0])
                yield numbers, Entry(held[0].prompt, responses, votes, held[0].split, held[0].columns)


def candidates(row: Record, columns: Columns, texts: Sequence[str]) -> list[Candidate]:
    """The answers, each with the model that wrote it and whether it ended, where the row says."""
    sources, endings = (values.beside(columns.cell(row, role), texts) for role in ("source", "ended"))
    return [
        Candidate(text, values.ended(ending), values.source(source))
        for text, source, ending in zip(texts, sources, endings, strict=True)
    ]


def scores(row: Record, columns: Columns, answers: Sequence[Any]) -> list[float | None]:
    """One for each answer, and higher is better. Several columns give their mean."""
    by_column = []
    for key in columns.keys([columns.order]):
        cell = [None] * len(answers) if values.is_blank(cell := row.get(key)) else cell
        if len(cell := cell if isinstance(cell, list) else [cell]) != len(answers):
            raise BadRow(f'"{columns.spelled(key)}" must hold one number for each answer. Correct it.')
        by_column.append([_score(value, key, columns) for value in cell])
    given = [[s for column in by_column if (s := column[i]) is not None] for i in range(len(answers))]
    return [fmean(found) if found else None for found in given]


def on_pair(row: Record, columns: Columns, texts: Sequence[str]) -> tuple[NewVote, ...]:
    """Two answers, and a column with the score of each."""
    given = [_score(row.get(key), key, columns) for key in columns.roles[columns.order]]
    blank = replace(judgements.vote(row, columns, ()), shown=(0, 1))
    return _ranked(list(map(Candidate, texts)), given, blank, columns)[1]


def _score(value: Any, key: str, columns: Columns) -> float | None:
    if values.is_blank(value):
        return None
    if (amount := codes.number(value) if not isinstance(value, bool) else float(value)) is None:
        what = quoted(columns.spelled(key))
        raise BadRow(f"{what} is {quoted(value)}, which is not a number. Correct it, or empty it.")
    return -amount if columns.order == "rank" else amount


def _scored(prompt: Conversation, text: str, row: Record, columns: Columns) -> Scored:
    blank = judgements.vote(row, columns, ())
    answers = tuple(candidates(row, columns, [text]))
    return Scored(prompt, answers, (blank,), score=scores(row, columns, answers)[0])


def _entry(
    prompt: Conversation,
    answers: Sequence[Candidate],
    given: Sequence[float | None],
    row: Record,
    columns: Columns,
) -> Entry:
    if len(answers) > MAX_RESPONSES:
        raise BadRow(turns.TOO_MANY)
    return Entry(prompt, *_ranked(answers, given, judgements.vote(row, columns, ()), columns))


def _ranked(
    answers: Sequence[Candidate],
    given: Sequence[float | None],
    blank: NewVote,
    columns: Columns,
    scale: Codes | None = None,
) -> tuple[tuple[Candidate, ...], tuple[NewVote, ...]]:
    """The distinct answers and their ranking. Where none beats another, the scale says if they are good."""
    responses = tuple({answer.text: answer for answer in answers}.values())
    by_text = defaultdict(list)
    for answer, score in zip(answers, given, strict=True):
        if score is not None:
            by_text[answer.text].append(score)
    by_score = defaultdict(list)
    for index, response in enumerate(responses):
        if response.text in by_text:
            by_score[fmean(by_text[response.text])].append(index)
    tiers = tuple(tuple(by_score[score]) for score in sorted(by_score, reverse=True))
    by_rank = columns.order == "rank"
    votes: list[NewVote] = []
    if len(by_text) > 1:
        example = ""
        if len(tiers) > 1 and not columns.notes.example:
            best, worst = (
                f"{quoted(responses[by_score[score][0]].text, 60)} ({abs(score) if by_rank else score:g})"
                for score in (max(by_score), min(by_score))
            )
            example = f"{best} beats {worst}"
        way = "lower is better" if by_rank else "higher is better"
        columns.notes.judged("rankings" if len(tiers) > 1 else "ties", way, example)
        votes.append(replace(blank, ranking=tiers))
    if len(tiers) == 1 and scale and not by_rank:
        (score,) = by_score
        for index in tiers[0]:
            lone, text = replace(blank, ranking=((index,),)), responses[index].text
            votes += judgements.labelled(
                lone, columns, scale.meaning(score), scale.description, f"{score:g}", text
            )
    if responses and (not votes or len(by_text) < len(responses)):
        columns.notes.count(notes.UNJUDGED)
    return responses, tuple(votes)
