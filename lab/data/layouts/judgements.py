"""From a row's winner or label to votes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lab.data.layouts import codes, nested, notes, values
from lab.data.layouts.codes import Code, Codes
from lab.data.layouts.columns import Columns, Record
from lab.data.rows import BadFile, BadRow, column_key, quoted
from lab.store.intake import NewVote
from lab.types import Label, Ranking, RaterKind

UNNAMED = "import"
PREFERENCES: dict[str, tuple[Ranking, Label | None]] = {
    "a": (((0,), (1,)), None),
    "b": (((1,), (0,)), None),
    "tie": (((0, 1),), None),
    "both_bad": (((0, 1),), "bad"),
}
_OUTCOMES = {"a": "first won", "b": "second won", "tie": "tied", "both_bad": "tied as both bad"}
_MODEL_JUDGE = re.compile(r"gpt|claude|gemini|llama|mistral|qwen", re.IGNORECASE)


def vote(
    row: Record, columns: Columns, ranking: Ranking, label: Label | None = None, rater: Any = None
) -> NewVote:
    """A vote with the row's rater, note and time."""
    kind: RaterKind = "person"
    if rater is None and not values.is_blank(rater := columns.cell(row, "rater")):
        rater = rater[0] if isinstance(rater, list) else rater
        if columns.key("rater") == "judge" and _MODEL_JUDGE.match(str(rater).strip()):
            kind = "scorer"
    name = "" if values.is_blank(rater) else values.text(rater, "The rater").strip()
    note = columns.cell(row, "note")
    note = values.text(note, columns.what("note")) if isinstance(note, str) else ""
    created = values.timestamp(columns.cell(row, "tstamp"), '"tstamp"')
    return NewVote(ranking, name or UNNAMED, kind, (), label, note, created=created)


def on_pair(row: Record, columns: Columns, texts: Sequence[str]) -> tuple[NewVote, ...]:
    """One vote for each rater who has judged the pair."""
    votes = []
    for key, value, rater in _winners(row, columns):
        code, way = winner_code(value, row, columns)
        if not (meaning := _meaning(code, columns)):
            raise BadRow(
                f'"{columns.spelled(key)}" is {quoted(value)}. Use a or b, 1 or 2, left or right, 0 or tie, '
                "or say what it means with --winner-codes."
            )
        note_winner(columns, meaning, "one column for each outcome" if columns.one_hot else way, value, texts)
        votes.append(replace(vote(row, columns, *PREFERENCES[meaning], rater), shown=(0, 1)))
    return tuple(votes)


def note_winner(columns: Columns, meaning: str, way: str, value: Any, texts: Sequence[str]) -> None:
    example = ""
    if meaning in ("a", "b") and not columns.notes.example:
        better, worse = texts if meaning == "a" else texts[::-1]
        example = f"{quoted(value)} means that {quoted(better, 60)} beats {quoted(worse, 60)}"
    columns.notes.judged(_OUTCOMES[meaning], way, example)


def on_answer(row: Record, columns: Columns, text: str) -> tuple[NewVote, ...]:
    """Good or bad, or no vote if the label is blank or in the middle of its scale."""
    if values.is_blank(value := columns.cell(row, "label")):
        columns.notes.count(notes.UNJUDGED)
        return ()
    code = columns.codes.word(value) or codes.label(value)
    if not (meaning := _meaning(code, columns)):
        raise BadRow(
            f"{columns.what('label')} is {quoted(value)}. Use true or false, 1 or 0, or good or bad, or say "
            "what it means, as in --winner-codes good=pass,bad=fail."
        )
    way = columns.codes.description if columns.codes.stated or isinstance(code, float) else "words"
    return labelled(vote(row, columns, ((0,),)), columns, meaning, way, value, text)


def labelled(
    blank: NewVote, columns: Columns, meaning: str | None, way: str, value: Any, text: str
) -> tuple[NewVote, ...]:
    if meaning not in ("good", "bad"):
        columns.notes.count(notes.UNJUDGED)
        return ()
    example = "" if columns.notes.example else f"{quoted(value)} means that {quoted(text, 60)} is {meaning}"
    columns.notes.judged(meaning, way, example)
    return (replace(blank, label="good" if meaning == "good" else "bad"),)


def winner_code(value: Any, row: Record, columns: Columns) -> tuple[Code | None, str]:
    """What the cell says, and in which way."""
    if stated := columns.codes.word(value):
        return stated, columns.codes.description
    key = column_key(str(value)[:200])
    for role in ("a", "b"):
        if key == nested.last(columns.key(role)) and not key.isdigit():
            return role, "words"
    if key not in ("a", "b", "0", "1", "2") and (
        side := _side_holding(value, row, columns, "model_a", "model_b")
    ):
        return side, "model names"  # Before words, since "model-1" may be the second.
    if (code := codes.side(value)) is not None:
        return code, "words" if isinstance(code, str) else columns.codes.description
    return _side_holding(value, row, columns, "a", "b"), "the better answer's text"


def _side_holding(value: Any, row: Record, columns: Columns, *roles: str) -> str | None:
    first, second = (str(columns.cell(row, role)).strip() == str(value).strip() for role in roles)
    return None if first == second else "a" if first else "b"


def with_winner_codes(columns: Columns, sample: Sequence[Record]) -> Columns:
    """The columns, with the coding that the first rows' winners fit."""
    columns = replace(columns, one_hot=is_one_hot(columns.roles["winner"], sample))
    settled = columns.codes.stated or columns.one_hot
    return columns if settled else replace(columns, codes=_fit(columns, winners_in(sample, columns)))


def winners_in(sample: Sequence[Record], columns: Columns) -> Counter[Code]:
    cells = [
        (cell, row) for row in sample for key in columns.roles["winner"] for cell in listed(row.get(key))
    ]
    return Counter(code for cell, row in cells if (code := winner_code(cell, row, columns)[0]) is not None)


def with_label_codes(columns: Columns, sample: Sequence[Record]) -> Columns:
    seen = labels_in(sample, columns.key("label"))
    return columns if columns.codes.stated else replace(columns, codes=_fit(columns, seen))


def labels_in(sample: Sequence[Record], key: str) -> Counter[Code]:
    return Counter(code for row in sample if (code := codes.label(row.get(key))) is not None)


def check_coding(columns: Columns) -> None:
    """Once every row is read: the coding that fitted the first rows must fit them all."""
    if columns.codes.stated or not (seen := columns.notes.seen):
        return
    first, whole = columns.codes, _fit(columns, seen)
    if any(first.meaning(code) not in (None, whole.meaning(code)) for code in seen):
        raise BadFile(
            f"has judgements that read as {first.description} in its first rows, but as {whole.description} "
            f"in all of them. Say which with --winner-codes {whole.flag} or --winner-codes {first.flag}"
        )


def is_one_hot(keys: Sequence[str], sample: Sequence[Record]) -> bool:
    """Whether each column is named for an outcome, such as winner_model_a, and is ticked where it holds."""
    outcomes = [codes.side(nested.last(key)) for key in keys]
    rows = [
        ticks for row in sample if (ticks := [t for key in keys if (t := _ticked(row.get(key))) is not False])
    ]
    return {"a", "b"} <= set(outcomes) <= set(codes.WINNERS) and rows.count([True]) * 2 >= len(rows) > 0


def listed(cell: Any) -> list[Any]:
    """The winners in a cell, which may hold one for each rater."""
    found = [_selected(item) for item in (cell if isinstance(cell, list) else [cell])]
    return [item for item in found if not values.is_blank(item)]


def _selected(value: Any) -> Any:
    if isinstance(value, dict) and "selected" in value:  # Label Studio's
        return "tie" if value["selected"] == "none" else value["selected"]
    return value


def _ticked(cell: Any) -> bool | None:
    return False if values.is_blank(cell) else values.keyword(cell) in ("x", "✓") or values.boolean(cell)


def _meaning(code: Code | None, columns: Columns) -> str | None:
    if code is not None:
        columns.notes.seen[code] += 1
    return columns.codes.meaning(code)


def _fit(columns: Columns, seen: Counter[Code]) -> Codes:
    if "winner" not in columns.roles:
        return codes.of_labels(seen, columns.what("label"))
    ends = "".join(re.findall(r"(?<!\d)\d$", columns.key("a")) + re.findall(r"(?<!\d)\d$", columns.key("b")))
    return codes.of_winners(seen, columns.what("winner"), ends if ends in ("01", "10") else "")


def _winners(row: Record, columns: Columns) -> Iterator[tuple[str, Any, Any]]:
    """Each winner in the row, after its column, and with its rater unless that is the row's own."""
    keys = columns.roles.get("winner", [])
    if columns.one_hot:
        ticked = [key for key in keys if _ticked(row.get(key)) is not False]
        if len(ticked) > 1 or not all(_ticked(row[key]) for key in ticked):
            raise BadRow(f"Only one of {columns.what('winner')} can be 1, and the rest 0. Correct them.")
        yield from ((key, columns.spelled(key), None) for key in ticked)
        return
    for key in keys:
        # A column for each rater is named after them.
        own = len(keys) > 1 or (key != "winner" and not columns.has("rater"))
        rater, cell = columns.spelled(key) if own else None, row.get(key)
        if not isinstance(cell, list) or not cell:
            yield from ((key, value, rater) for value in listed(cell))
            continue
        raters, states = (values.beside(columns.cell(row, role), cell) for role in ("rater", "status"))
        for number, (item, who, state) in enumerate(zip(cell, raters, states, strict=True), 1):
            if state in ("draft", "discarded"):
                columns.notes.count(notes.UNSUBMITTED)
                continue
            several = len(cell) > 1 and not isinstance(columns.cell(row, "rater"), list)
            name = f"{columns.spelled(key)}-{number}" if several else rater or who
            yield from ((key, value, name) for value in listed(item))
