"""From one row's cells to what the store takes: one function for each kind of row."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from lab.data.cells import values
from lab.data.layouts import judgements, notes, rankings, turns
from lab.data.layouts.columns import Cells
from lab.data.rows import BadRow
from lab.store.intake import Candidate, Document, Entry


def document(cells: Cells) -> Document:
    return Document(values.filled(cells.get("text"), cells.what("text")))


def pair(cells: Cells) -> Entry:
    """Each chosen answer beats each rejected one, and nothing is said of two on the same side."""
    if cells.get("chosen") == cells.get("rejected") and not values.is_blank(cells.get("chosen")):
        raise _same(cells)
    prompt, said = turns.exchange(cells, "chosen", "rejected")
    chosen = len(turns.items(cells.get("chosen")))
    better = {values.filled(answer["content"], cells.what("chosen")): None for answer in said[:chosen]}
    worse = {values.filled(answer["content"], cells.what("rejected")): None for answer in said[chosen:]}
    if better.keys() & worse.keys():
        raise _same(cells)
    responses = [Candidate(text) for text in (*better, *worse)]
    pairs = product(range(len(better)), range(len(better), len(responses)))
    votes = tuple(judgements.vote(cells, ((one,), (other,))) for one, other in pairs)
    # An Alpaca row may also have a reference answer. One that lost the vote is not worth imitating.
    if isinstance(reference := cells.get("response"), str) and reference.strip() and reference not in worse:
        responses.append(Candidate(values.text(reference, cells.what("response")), demonstration=True))
    return Entry(prompt, tuple(responses), votes)


def sides(cells: Cells) -> Entry:
    """Two answers, and any votes on them. An empty answer is kept: it is what the raters judged."""
    prompt, said = turns.exchange(cells, "a", "b")
    texts = [answer["content"] for answer in said]
    if len(texts) != 2:
        raise BadRow("One of its two answers is a list. Give each as text.")
    if not any(map(str.strip, texts)):
        raise BadRow("Both answers are empty. Fill them in or remove the row.")
    if texts[0] == texts[1]:
        raise _same(cells)
    sources = [values.source(cells.get(role)) for role in ("model_a", "model_b")]
    responses = tuple(Candidate(text, source=source) for text, source in zip(texts, sources, strict=True))
    votes = rankings.on_pair(cells, responses) if rankings.order(cells) else judgements.on_pair(cells)
    if not values.is_blank(cells.get("edit")):
        return _with_edit(cells, Entry(prompt, responses, votes))
    if not votes:
        cells.notes.add(notes.UNRATED)
    return Entry(prompt, responses, votes)


def _with_edit(cells: Cells, entry: Entry) -> Entry:
    """The edit goes on top of the row's vote. Beside no vote or several raters', it is a vote of its own."""
    text = values.filled(cells.get("edit"), cells.what("edit"))
    if any(one.text.split() == text.split() for one in entry.responses):
        raise BadRow(
            "Its edit is the same as one of the answers. Clear the edit, and name that as the winner."
        )
    others = list(entry.votes)
    own = others.pop() if len(others) == 1 else judgements.vote(cells, ((0, 1),))
    cells.notes.add(notes.EDITED)
    return Entry(
        entry.prompt,
        (*entry.responses, Candidate(text, source="edit", demonstration=True)),
        (*others, replace(own, ranking=((2,), *own.ranking), shown=(0, 1))),
    )


def answers(cells: Cells) -> Entry:
    """A prompt with any number of answers, which its scores rank, or its label calls good or bad."""
    prompt, said = turns.exchange(cells, "response")
    texts = [answer["content"] for answer in said]
    if len(texts) > 1 or rankings.order(cells):  # An empty answer in a log is what the model gave.
        texts = [values.filled(text, cells.what("response")) for text in texts]
    responses = _candidates(cells, texts)
    if cells.has("label"):
        if len(texts) != 1 or not texts[0].strip():
            raise BadRow("It needs one answer for its label to judge. Give it one, or remove the row.")
        return Entry(prompt, tuple(responses), judgements.on_answer(cells))
    if responses and rankings.order(cells):
        return rankings.entry(cells, prompt, responses)
    return Entry(prompt, tuple({response.text: response for response in responses}.values()))


def best_first(cells: Cells) -> Entry:
    prompt, said = turns.exchange(cells, "ranked")
    texts = dict.fromkeys(values.filled(answer["content"], cells.what("ranked")) for answer in said)
    if len(said) == 1:
        return Entry(prompt, tuple(Candidate(text, demonstration=True) for text in texts))
    if len(texts) == 1:
        raise _same(cells)
    ranking = tuple((index,) for index in range(len(texts)))
    return Entry(prompt, tuple(map(Candidate, texts)), (judgements.vote(cells, ranking),))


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
    return Entry(
        prompt, (Candidate(values.filled(answer["content"], cells.what("response")), demonstration=True),)
    )


def _candidates(cells: Cells, texts: Sequence[str]) -> list[Candidate]:
    """The answers, each with the model that wrote it and whether it ended, where the row says."""
    sources, endings = (values.beside(cells.get(role), texts) for role in ("source", "ended"))
    return [
        Candidate(text, values.ended(ending), values.source(source))
        for text, source, ending in zip(texts, sources, endings, strict=True)
    ]


def _same(cells: Cells) -> BadRow:
    if notes.REASONING in cells.notes:
        return BadRow(
            "The two answers differ only in their reasoning, which the lab does not store. Write it into "
            "each answer's text, or import only the prompts."
        )
    return BadRow("The two answers are the same, so neither can be better. Change one or remove the row.")
