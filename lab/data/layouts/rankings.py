"""Answers that scores or ranks put in order, in one row or over many."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean
from typing import Any

from lab.data.cells import codes, values
from lab.data.cells.codes import Codes
from lab.data.layouts import judgements, notes
from lab.data.layouts.columns import Cells
from lab.data.rows import MAX_RESPONSES, BadRow, quoted
from lab.data.shelf import Shelf
from lab.store.intake import Candidate, Entry, NewVote, distinct
from lab.types import Conversation, Label, digest


@dataclass(frozen=True)
class Scored(Entry):
    """One answer, to be ranked among its prompt's others once every row is read. Its vote names the rater."""

    score: float | None = None


def order(cells: Cells) -> str:
    """The role that ranks the answers, if any."""
    return "score" if cells.has("score") else "rank" if cells.has("rank") else ""


def entry(cells: Cells, prompt: Conversation, answers: Sequence[Candidate]) -> Entry:
    """Several columns of scores give their mean."""
    by_column = []
    for name, cell in cells.each(order(cells)).items():
        if values.is_blank(cell):
            cell = [None] * len(answers)
        listed = cell if isinstance(cell, list) else [cell]
        if len(listed) != len(answers):
            raise BadRow(f"{quoted(name)} must hold one number for each answer. Correct it.")
        by_column.append([_score(value, name, cells) for value in listed])
    given = [[score for score in column if score is not None] for column in zip(*by_column, strict=True)]
    scores, blank = [fmean(found) if found else None for found in given], judgements.vote(cells, ())
    if not values.is_several(cells.get("response")):
        return Scored(prompt, tuple(answers), (blank,), score=scores[0])
    return Entry(prompt, *_ranked(answers, scores, blank, cells.notes))


def on_pair(cells: Cells, answers: Sequence[Candidate]) -> tuple[NewVote, ...]:
    """Two answers, and a column with the score of each."""
    scores = [_score(cell, name, cells) for name, cell in cells.each(order(cells)).items()]
    return _ranked(answers, scores, replace(judgements.vote(cells, ()), shown=(0, 1)), set())[1]


def hold(shelf: Shelf, number: int, entry: Scored) -> None:
    shelf.add(digest(entry.prompt, entry.split, entry.votes[0].rater), (number, entry))


def gathered(shelf: Shelf, scale: Codes) -> Iterator[tuple[list[int], Entry, set[str]]]:
    """The held rows as one ranking for each prompt and rater, between their numbers and their notes."""
    for rows in map(shelf.get, shelf.places):
        while group := list(islice(rows, MAX_RESPONSES)):
            numbers, held = zip(*group, strict=True)
            first, noted = held[0], set[str]()
            answers, scores = [one.responses[0] for one in held], [one.score for one in held]
            responses, votes = _ranked(answers, scores, first.votes[0], noted, scale)
            yield list(numbers), Entry(first.prompt, responses, votes, first.split, first.columns), noted


def _score(value: Any, name: str, cells: Cells) -> float | None:
    """Higher is better."""
    amount = codes.quantity(value, quoted(name))
    return -amount if amount and order(cells) == "rank" else amount


def _ranked(
    answers: Sequence[Candidate],
    scores: Sequence[float | None],
    blank: NewVote,
    noted: set[str],
    scale: Codes | None = None,
) -> tuple[tuple[Candidate, ...], tuple[NewVote, ...]]:
    """The distinct answers and their ranking. Where none beats another, the codes may call them good."""
    responses = distinct(answers)
    by_key, by_score = defaultdict(list), defaultdict(list)
    for answer, score in zip(answers, scores, strict=True):
        if score is not None:
            by_key[answer.answer.key].append(score)
    for index, response in enumerate(responses):
        if given := by_key.get(response.answer.key):
            by_score[fmean(given)].append(index)
    tiers = tuple(tuple(by_score[score]) for score in sorted(by_score, reverse=True))
    votes = [replace(blank, ranking=tiers)] if len(by_key) > 1 else []
    if len(tiers) == 1 and scale and (meaning := scale.meaning(max(by_score), float)) in ("good", "bad"):
        label: Label = "good" if meaning == "good" else "bad"
        votes += [replace(blank, ranking=((index,),), label=label) for index in tiers[0]]
    if not votes or len(by_key) < len(responses):
        noted.add(notes.UNJUDGED)
    return responses, tuple(votes)
