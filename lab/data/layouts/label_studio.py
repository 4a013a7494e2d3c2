"""The annotations in Label Studio's JSON export of a pairwise project."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from lab.data.layouts import codes, judgements, notes, values
from lab.data.layouts.columns import Columns, Record
from lab.data.rows import BadRow, column_key
from lab.store.intake import NewVote

COLUMN = "annotations"


def questions(sample: Sequence[Record]) -> dict[str, str]:
    """Each pairwise question as a column, such as annotations.better, so that `--map winner` can pick one."""
    names = []
    for row in sample:
        with suppress(BadRow):
            results = [r for annotation in _objects(row.get(COLUMN)) for r in _pairwise(annotation)]
            names += [f"{COLUMN}.{result['from_name']}" for result in results if result.get("from_name")]
    return {column_key(name): name for name in names}


def votes(row: Record, columns: Columns, texts: Sequence[str]) -> tuple[NewVote, ...]:
    """A task that has no annotations yet is left to be rated."""
    question = columns.key("winner").partition(".")[2]
    found = []
    for annotation in _objects(row.get(COLUMN)):
        if values.boolean(annotation.get("was_cancelled")):
            columns.notes.count(notes.UNSUBMITTED)
            continue
        results = _pairwise(annotation)
        if annotation.get("result") and not results:
            raise BadRow('An annotation has no "pairwise" result. Export a pairwise project.')
        picked = [r.get("value") for r in results if question in ("", column_key(str(r.get("from_name"))))]
        if len(picked) > 1:
            raise BadRow("An annotation answers several questions. Pick one with --map winner=QUESTION.")
        for value in judgements.listed(picked):
            if (meaning := columns.codes.word(value) or codes.side(value)) not in codes.WINNERS:
                raise BadRow('An annotation has no "pairwise" result of left or right. Correct it.')
            judgements.note_winner(columns, str(meaning), "left or right", value, texts)
            found.append(_vote(annotation, str(meaning)))
    return tuple(found)


def _vote(annotation: dict[str, Any], meaning: str) -> NewVote:
    who = annotation.get("completed_by")
    who = who.get("email") or who.get("id") if isinstance(who, dict) else who
    rater = judgements.UNNAMED if values.is_blank(who) else values.text(who, '"completed_by"')
    ranking, label = judgements.PREFERENCES[meaning]
    return NewVote(
        ranking,
        f"annotator-{rater}" if rater.isdigit() else rater,
        shown=(0, 1),
        label=label,
        seconds=values.number(annotation.get("lead_time"), '"lead_time"'),
        created=values.timestamp(annotation.get("created_at"), '"created_at"'),
    )


def _pairwise(annotation: dict[str, Any]) -> list[dict[str, Any]]:
    return [result for result in _objects(annotation.get("result")) if result.get("type") == "pairwise"]


def _objects(value: Any) -> list[dict[str, Any]]:
    if values.is_blank(value):
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise BadRow('"annotations" is not as Label Studio writes it. Export the project as JSON.')
    return value
