"""From one row's cells to what the store takes: one function for each kind of row."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from lab.data.cells import calls, messages, nested, values
from lab.data.layouts import judgements, notes, rankings, turns
from lab.data.layouts.columns import Cells
from lab.data.rows import BadRow
from lab.store.intake import Candidate, Document, Entry, distinct
from lab.tools import first_misfit
from lab.types import Answer, Message


def document(cells: Cells) -> Document:
    return Document(values.filled(cells.get("text"), cells.what("text")))


def pair(cells: Cells) -> Entry:
    """Each chosen answer beats each rejected one, and nothing is said of two on the same side."""
    if cells.get("chosen") == cells.get("rejected") and not values.is_blank(cells.get("chosen")):
        raise _same(cells)
    prompt, said = turns.exchange(cells, "chosen", "rejected")
    chosen = len(turns.items(cells.get("chosen")))
    better = dict.fromkeys(_filled(turn, cells.what("chosen")) for turn in said[:chosen])
    worse = dict.fromkeys(_filled(turn, cells.what("rejected")) for turn in said[chosen:])
    if better.keys() & worse.keys():
        raise _same(cells)
    responses = [Candidate.of(answer) for answer in (*better, *worse)]
    pairs = product(range(len(better)), range(len(better), len(responses)))
    votes = tuple(judgements.vote(cells, ((one,), (other,))) for one, other in pairs)
    # An Alpaca row may also have a reference answer. One that lost the vote is not worth imitating.
    reference = cells.get("response")
    if isinstance(reference, str) and reference.strip() and Answer(reference) not in worse:
        responses.append(Candidate(values.text(reference, cells.what("response")), demonstration=True))
    return Entry(prompt, tuple(responses), votes)


def sides(cells: Cells) -> Entry:
    """Two answers, and any votes on them. An empty answer is kept: it is what the raters judged."""
    prompt, said = turns.exchange(cells, "a", "b")
    both = list(map(Answer.of, said))
    if len(both) != 2:
        raise BadRow("One of its two answers is a list. Give each as text.")
    if not any(answer.spelled.strip() for answer in both):
        raise BadRow("Both answers are empty. Fill them in or remove the row.")
    if both[0] == both[1]:
        raise _same(cells)
    sources = [values.source(cells.get(role)) for role in ("model_a", "model_b")]
    responses = tuple(map(Candidate.of, both, sources))
    votes = rankings.on_pair(cells, responses) if rankings.order(cells) else judgements.on_pair(cells)
    if not values.is_blank(cells.get("edit")):
        return _with_edit(cells, Entry(prompt, responses, votes))
    if not votes:
        cells.notes.add(notes.UNRATED)
    return Entry(prompt, responses, votes)


def _with_edit(cells: Cells, entry: Entry) -> Entry:
    """The edit goes on top of the row's vote. Beside no vote or several raters', it is a vote of its own."""
    edit = _edit(cells)
    if any((one.text.split(), one.calls) == (edit.text.split(), edit.calls) for one in entry.responses):
        raise BadRow(
            "Its edit is the same as one of the answers. Clear the edit, and name that as the winner."
        )
    others = list(entry.votes)
    own = others.pop() if len(others) == 1 else judgements.vote(cells, ((0, 1),))
    cells.notes.add(notes.EDITED)
    return Entry(
        entry.prompt,
        (*entry.responses, Candidate.of(edit, "edit", demonstration=True)),
        (*others, replace(own, ranking=((2,), *own.ranking), shown=(0, 1))),
    )


def _edit(cells: Cells) -> Answer:
    """Text, or where the answers call tools, a message as their cells hold."""
    cell, what = cells.get("edit"), cells.what("edit")
    if not (values.is_chat(cells.get("a")) and str(cell).lstrip().startswith(("[{", "{"))):
        return Answer(values.filled(cell, what))
    if not values.is_turns(given := nested.parsed(cell)):
        raise BadRow(f"{what} begins as a message does, but is not one in JSON. Correct it.")
    edit = _filled(messages.conversation(given, what)[-1], what)
    tools = [
        tool for tool in calls.definitions(cells.get("tools"), cells.what("tools")) if "function" in tool
    ]
    if problem := first_misfit(edit.calls, tools):
        raise BadRow(f"{problem} Correct the edit.")
    return edit


def answers(cells: Cells) -> Entry:
    """A prompt with any number of answers, which its scores rank, or its label calls good or bad."""
    prompt, said = turns.exchange(cells, "response")
    given = list(map(Answer.of, said))
    if len(given) > 1 or rankings.order(cells):  # An empty answer in a log is what the model gave.
        given = [_filled(turn, cells.what("response")) for turn in said]
    responses = _candidates(cells, given)
    if cells.has("label"):
        if len(given) != 1 or not given[0].spelled.strip():
            raise BadRow("It needs one answer for its label to judge. Give it one, or remove the row.")
        return Entry(prompt, tuple(responses), judgements.on_answer(cells))
    if responses and rankings.order(cells):
        return rankings.entry(cells, prompt, responses)
    return Entry(prompt, distinct(responses))


def best_first(cells: Cells) -> Entry:
    prompt, said = turns.exchange(cells, "ranked")
    ranked = dict.fromkeys(_filled(turn, cells.what("ranked")) for turn in said)
    if len(said) == 1:
        return Entry(prompt, tuple(Candidate.of(answer, demonstration=True) for answer in ranked))
    if len(ranked) == 1:
        raise _same(cells)
    ranking = tuple((index,) for index in range(len(ranked)))
    return Entry(prompt, tuple(map(Candidate.of, ranked)), (judgements.vote(cells, ranking),))


def demonstration(cells: Cells) -> Entry:
    """It ends with the last answer that is to be learned."""
    prompt, said = turns.exchange(cells, "response")
    if not said:
        return Entry(prompt)
    if len(said) > 1:
        raise BadRow("It has a list of answers, and most rows have one. Import it from a file of its own.")
    answer = said[0]
    while answer["role"] != "assistant" or "weight" in answer:
        if len(prompt) < 2:
            raise BadRow("Every answer has weight 0, so there is nothing to imitate. Import it as responses.")
        *prompt, answer = prompt
        cells.notes.add(notes.UNTRAINED)
    return Entry(prompt, (Candidate.of(_filled(answer, cells.what("response")), demonstration=True),))


def _filled(turn: Message, what: str) -> Answer:
    """An answer that calls a tool needs no text."""
    if "tool_calls" not in turn:
        values.filled(turn["content"], what)
    return Answer.of(turn)


def _candidates(cells: Cells, given: Sequence[Answer]) -> list[Candidate]:
    """The answers, each with the model that wrote it and whether it ended, where the row says."""
    sources, endings = (values.beside(cells.get(role), given) for role in ("source", "ended"))
    return [
        Candidate.of(replace(answer, ended=values.ended(ending)), values.source(source))
        for answer, source, ending in zip(given, sources, endings, strict=True)
    ]


def _same(cells: Cells) -> BadRow:
    if notes.REASONING in cells.notes:
        return BadRow(
            "The two answers differ only in their reasoning, which the lab does not compare. Write it into "
            "each answer's text, or import only the prompts."
        )
    return BadRow("The two answers are the same, so neither can be better. Change one or remove the row.")
