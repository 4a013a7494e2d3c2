"""From one row to what the store takes: one function per layout."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from lab.data.layouts import cleaning, judgements, label_studio, notes, rankings, turns, values
from lab.data.layouts.columns import Columns, Record
from lab.data.rows import BadRow
from lab.store.intake import Candidate, Document, Entry

RowReader = Callable[[Record, Columns], Sequence[Entry | Document]]


def document(row: Record, columns: Columns) -> list[Document]:
    return [Document(values.filled(columns.cell(row, "text"), columns.what("text")))]


def pair(row: Record, columns: Columns) -> list[Entry]:
    roles = ("chosen", "rejected")
    cells = one, other = [columns.cell(row, role) for role in roles]
    if one == other and not values.is_blank(one):
        raise _same(cells)
    if any(map(values.is_several, cells)):
        return [_every_pair(row, columns, cells)]
    prompt, texts = turns.two_answers(row, columns, roles)
    chosen, rejected = (
        values.filled(text, columns.what(role)) for text, role in zip(texts, roles, strict=True)
    )
    if chosen == rejected:
        raise _same(cells)
    responses = [Candidate(chosen), Candidate(rejected)]
    # An Alpaca row may also have a reference answer. One that lost the vote is not worth imitating.
    reference = columns.cell(row, "response")
    if isinstance(reference, str) and reference.strip() and reference != rejected:
        responses.append(Candidate(values.text(reference, '"output"'), demonstration=True))
    return [Entry(prompt, tuple(responses), (judgements.vote(row, columns, ((0,), (1,))),))]


def side_by_side(row: Record, columns: Columns) -> list[Entry]:
    """Two answers, and the preference of each rater, if there are any yet.

    An empty answer is kept: it is what a model gave, and what the raters judged.
    """
    prompt, texts = turns.two_answers(row, columns, ("a", "b"))
    if not any(map(str.strip, texts)):
        raise BadRow("Both answers are empty. Fill them in or remove the row.")
    if texts[0] == texts[1]:
        raise _same([columns.cell(row, "a"), columns.cell(row, "b")])
    sources = [values.source(columns.cell(row, role)) for role in ("model_a", "model_b")]
    responses = tuple(Candidate(text, source=source) for text, source in zip(texts, sources, strict=True))
    if columns.key("winner").partition(".")[0] == label_studio.COLUMN:
        votes = label_studio.votes(row, columns, texts)
    elif columns.order:
        votes = rankings.on_pair(row, columns, texts)
    else:
        votes = judgements.on_pair(row, columns, texts)
    if not votes and "winner" in columns.roles:
        columns.notes.judged("unrated")
    return [Entry(prompt, responses, votes)]


def unpaired(row: Record, columns: Columns) -> list[Entry]:
    prompt, text = turns.one_answer(row, columns)
    answers = rankings.candidates(row, columns, [text])
    return [Entry(prompt, tuple(answers), judgements.on_answer(row, columns, text))]


def answered(row: Record, columns: Columns, *, imitate: bool = True, best_first: bool = False) -> list[Entry]:
    """A prompt with a demonstration, with answers to rate or in order, or with nothing more."""
    if not values.is_blank(instances := columns.cell(row, "instances")):
        return _instances(row, columns, instances)
    if values.is_several(columns.cell(row, "response")):
        return rankings.listed(row, columns, best_first=best_first)
    prompt, answer = turns.exchange(row, columns)
    if answer is None:
        return [Entry(prompt)]
    if not imitate:  # An empty answer in a log is what the model gave.
        return [Entry(prompt, tuple(rankings.candidates(row, columns, [answer["content"]])))]
    while answer["role"] != "assistant" or "weight" in answer:  # It ends with the last answer to learn.
        if len(prompt) < 2:
            raise BadRow("Every answer has weight 0, so there is nothing to imitate. Add --as responses.")
        *prompt, answer = prompt
        columns.notes.count(notes.UNTRAINED)
    text = values.filled(answer["content"], columns.what("response"))
    return [Entry(prompt, (Candidate(text, demonstration=True),))]


def _same(cells: Sequence[Any]) -> BadRow:
    if cells[0] != cells[1] and any(map(cleaning.has_reasoning, cells)):
        return BadRow(
            "The two answers differ only in their reasoning, which the lab does not store. Write it into "
            "each answer's text, or take only the prompts with --as prompts."
        )
    return BadRow("The two answers are the same, so neither can be better. Change one or remove the row.")


def _every_pair(row: Record, columns: Columns, cells: Sequence[Any]) -> Entry:
    """Each chosen answer beats each rejected one, and nothing is said of two on the same side."""
    (prompt, better), (_, worse) = (
        turns.each_answer(row, columns, cell if values.is_several(cell) else [cell], role)
        for cell, role in zip(cells, ("chosen", "rejected"), strict=True)
    )
    if set(better) & set(worse):
        raise BadRow("An answer is both chosen and rejected. Remove it from one list.")
    index = {text: number for number, text in enumerate(dict.fromkeys([*better, *worse]))}
    pairs = product(dict.fromkeys(better), dict.fromkeys(worse))
    votes = [judgements.vote(row, columns, ((index[one],), (index[other],))) for one, other in pairs]
    return Entry(prompt, tuple(map(Candidate, index)), tuple(votes))


def _instances(row: Record, columns: Columns, instances: Any) -> list[Entry]:
    """Self-Instruct: one instruction, with several inputs and their outputs."""
    if not isinstance(instances, list) or not all(isinstance(instance, dict) for instance in instances):
        raise BadRow('"instances" is not a list of objects with an input and an output. Correct it.')
    entries = []
    for instance in instances:
        prompt = turns.prompt(turns.given({**row, "input": instance.get("input")}, columns), row, columns)
        output = instance.get("output")
        texts = [] if values.is_blank(output) else [values.text(output, '"output"')]
        entries.append(Entry(prompt, tuple(Candidate(text, demonstration=True) for text in texts)))
    return entries
