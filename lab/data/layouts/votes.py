"""The lab's own layout: one vote per row, with everything that is known about it."""

from typing import Any

from lab.data.layouts import values
from lab.data.layouts.columns import Columns, Record
from lab.data.rows import MAX_RESPONSES, BadRow, quoted
from lab.store.intake import Candidate, Entry, NewVote
from lab.types import Thread, Vote, user_turn

COLUMNS = (
    "prompt",
    "responses",
    "ranking",
    "shown",
    "label",
    "rater",
    "kind",
    "note",
    "seconds",
    "created",
    "split",
)


def row_of(thread: Thread, vote: Vote) -> Record:
    """`ranking` and `shown` hold indices in the row's own `responses`."""
    responses = [thread.responses[response] for response in sorted({*vote.responses, *vote.shown})]
    index_of = {response.id: index for index, response in enumerate(responses)}
    return {
        "prompt": thread.prompt.messages,
        "responses": [
            {"text": r.text, "ended": r.ended, "source": r.source, "demonstration": r.demonstration}
            for r in responses
        ],
        "ranking": [[index_of[response] for response in tier] for tier in vote.ranking],
        "shown": [index_of[response] for response in vote.shown],
        "label": vote.label,
        "rater": vote.rater,
        "kind": vote.kind,
        "note": vote.note,
        "seconds": vote.seconds,
        "created": vote.created,
        "split": thread.prompt.split,
    }


def read(row: Record, columns: Columns) -> list[Entry]:
    given, what = columns.cell(row, "prompt"), columns.what("prompt")
    prompt = (
        values.conversation(given, what) if values.is_chat(given) else user_turn(values.filled(given, what))
    )
    listed = row.get("responses")
    if not isinstance(listed, list) or not 0 < len(listed) <= MAX_RESPONSES:
        raise BadRow(f'"responses" must be a list of 1 to {MAX_RESPONSES} answers. Correct it.')
    responses = tuple(map(_response, listed))
    if len({response.text for response in responses}) < len(responses):
        raise BadRow('Two of its "responses" are the same. Remove one, and renumber "ranking".')
    return [Entry(prompt, responses, (_vote(row, len(responses)),))]


def _response(value: Any) -> Candidate:
    fields = value if isinstance(value, dict) else {"text": value}
    return Candidate(
        values.text(fields.get("text"), "A response"),
        ended=values.boolean(fields.get("ended")) is not False,
        source=values.text(fields.get("source") or "import", "A response's source"),
        demonstration=bool(values.boolean(fields.get("demonstration"))),
    )


def _vote(row: Record, responses: int) -> NewVote:
    tiers = row.get("ranking")
    if not isinstance(tiers, list) or not tiers or not all(isinstance(tier, list) and tier for tier in tiers):
        raise BadRow('"ranking" must list tiers of indices, best first, as in [[1], [0, 2]]. Correct it.')
    ranked = iter(_indices([index for tier in tiers for index in tier], responses, "ranking"))
    label, kind = row.get("label") or None, row.get("kind") or "person"
    if label not in (None, "good", "bad"):
        raise BadRow(f'"label" is {quoted(label)}. Use good or bad, or leave it empty.')
    if kind not in ("person", "scorer"):
        raise BadRow(f'"kind" is {quoted(kind)}. Use person or scorer.')
    return NewVote(
        ranking=tuple(tuple(next(ranked) for _ in tier) for tier in tiers),
        rater=values.text(row.get("rater") or "import", '"rater"'),
        kind="scorer" if kind == "scorer" else "person",
        shown=_indices(row.get("shown") or [], responses, "shown"),
        label=label,
        note=values.text(row.get("note") or "", '"note"'),
        seconds=values.number(row.get("seconds"), '"seconds"'),
        created=values.timestamp(row.get("created"), '"created"'),
    )


def _indices(listed: Any, responses: int, column: str) -> tuple[int, ...]:
    valid = {str(index): index for index in range(responses)}
    indices = [str(index) for index in listed] if isinstance(listed, list) else [""]
    if len(set(indices)) < len(indices) or not set(indices) <= valid.keys():
        raise BadRow(
            f'"{column}" must hold indices from 0 to {responses - 1}, each at most once. Correct it.'
        )
    return tuple(valid[index] for index in indices)
