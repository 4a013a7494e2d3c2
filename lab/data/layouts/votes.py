"""The lab's own layout: one vote per row, with everything that is known about it."""

from pydantic import ConfigDict, TypeAdapter, ValidationError

from lab.data.cells import calls, messages, values
from lab.data.layouts import turns
from lab.data.layouts.columns import Cells
from lab.data.rows import MAX_RESPONSES, BadRow, Record
from lab.store.intake import Candidate, Entry, NewVote, distinct
from lab.types import Thread, ToolCall, Vote, user_turn

_DETAILS = ("label", "rater", "kind", "note", "seconds", "created")
COLUMNS = ("prompt", "responses", "ranking", "shown", *_DETAILS, "split")
_CONFIG = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)
_ROW = TypeAdapter(tuple[tuple[Candidate, ...], NewVote], config=_CONFIG)


def row_of(thread: Thread, vote: Vote) -> Record:
    """`ranking` and `shown` hold indices in the row's own `responses`."""
    responses = [thread.responses[response] for response in sorted({*vote.responses, *vote.shown})]
    index_of = {response.id: index for index, response in enumerate(responses)}
    return {
        "prompt": thread.prompt.messages,
        "responses": [
            {**r.answer.to_dict(), "source": r.source, "demonstration": r.demonstration} for r in responses
        ],
        "ranking": [[index_of[response] for response in tier] for tier in vote.ranking],
        "shown": [index_of[response] for response in vote.shown],
        **{name: getattr(vote, name) for name in _DETAILS},
        "split": thread.prompt.split,
    }


def read(cells: Cells) -> Entry:
    given, what = cells.get("prompt"), cells.what("prompt")
    prompt = (
        messages.conversation(given, what) if values.is_chat(given) else user_turn(values.filled(given, what))
    )
    row = {key: cell for key, cell in cells.row.items() if cell not in (None, "")}
    row["created"] = values.timestamp(row.get("created"), '"created"')
    listed = list(map(_response, turns.items(row.get("responses"))))
    try:
        responses, vote = _ROW.validate_python((listed, row))
    except ValidationError as error:
        fault = error.errors()[0]
        column = fault["loc"][1] if fault["loc"][0] else "responses"
        raise BadRow(f'"{column}" is not as the lab writes it: {fault["msg"]}. Correct it.') from None
    if len(distinct(responses)) < len(responses) or len(responses) > MAX_RESPONSES:
        raise BadRow(f'"responses" must be at most {MAX_RESPONSES} different answers. Correct it.')
    ranked = [index for tier in vote.ranking for index in tier or [-1]] or [-1]
    for column, indices in {"ranking": ranked, "shown": vote.shown}.items():
        if len(set(indices) & set(range(len(responses)))) < len(indices):
            raise BadRow(f'"{column}" must hold indices from 0 to {len(responses) - 1}, each at most once.')
    return Entry(prompt, responses, (vote,))


def _response(given: object) -> Record:
    if not isinstance(given, dict):
        return {"text": given}
    made = calls.made_in({"tool_calls": given.get("calls")}, None, '"responses"')
    return given | {"calls": tuple(map(ToolCall.of, made))}
