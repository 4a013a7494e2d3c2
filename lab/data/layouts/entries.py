"""From one row to what the store takes: one function per layout."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from lab.data.layouts import turns, values
from lab.data.layouts.columns import Columns, Record
from lab.data.rows import MAX_RESPONSES, BadRow, column_key, quoted
from lab.store.intake import Candidate, Document, Entry, NewVote
from lab.types import Label, Ranking, RaterKind

RowReader = Callable[[Record, Columns], Sequence[Entry | Document]]

_UNNAMED = "import"
_MODEL_JUDGE = re.compile(r"gpt|claude|gemini|llama|mistral|qwen", re.IGNORECASE)
_SAME = "The two answers are the same, so neither can be better. Change one or remove the row."


def document(row: Record, columns: Columns) -> list[Document]:
    return [Document(values.filled(columns.cell(row, "text"), columns.what("text")))]


def pair(row: Record, columns: Columns) -> list[Entry]:
    roles = ("chosen", "rejected")
    one, other = (columns.cell(row, role) for role in roles)
    if one == other and not values.is_blank(one):
        raise BadRow(_SAME)
    prompt, texts = turns.answers(row, columns, roles)
    chosen, rejected = (
        values.filled(text, columns.what(role)) for text, role in zip(texts, roles, strict=True)
    )
    if chosen == rejected:
        raise BadRow(_SAME)
    responses = [Candidate(chosen), Candidate(rejected)]
    # An Alpaca row may also have a reference answer. One that lost the vote is not worth imitating.
    reference = row.get("output") if columns.key("response") == "output" else None
    if isinstance(reference, str) and reference.strip() and reference != rejected:
        responses.append(Candidate(values.text(reference, '"output"'), demonstration=True))
    return [Entry(prompt, tuple(responses), (_vote(row, columns, values.FIRST[0]),))]


def side_by_side(row: Record, columns: Columns) -> list[Entry]:
    """Two answers, and the preference of each rater, if there are any yet.

    An empty answer is kept: it is what a model gave, and what the raters judged.
    """
    prompt, texts = turns.answers(row, columns, ("a", "b"))
    if not any(map(str.strip, texts)):
        raise BadRow("Both answers are empty. Fill them in or remove the row.")
    if texts[0] == texts[1]:
        raise BadRow(_SAME)
    sources = [row.get("model_a"), row.get("model_b")]
    responses = tuple(
        Candidate(text)
        if values.is_blank(source)
        else Candidate(text, source=values.text(source, "The model"))
        for text, source in zip(texts, sources, strict=True)
    )
    if columns.key("winner") == "annotations":
        return [Entry(prompt, responses, _annotations(row.get("annotations")))]
    keys = columns.roles.get("winner", [])
    votes = tuple(_winner_vote(row, columns, key) for key in keys if not values.is_blank(row.get(key)))
    return [Entry(prompt, responses, votes)]


def unpaired(row: Record, columns: Columns) -> list[Entry]:
    label = columns.cell(row, "label")
    good = values.boolean(values.filled(label, columns.what("label")))
    if good is None:
        raise BadRow(
            f"{columns.what('label')} is {quoted(label)}. Use true or false, 1 or 0, or good or bad."
        )
    if "response" in columns.roles:
        prompt, (text,) = turns.answers(row, columns, ("response",))
        answer = values.filled(text, columns.what("response"))
    else:
        prompt, last = turns.last_answer(row, columns)
        answer = values.filled(last, "The last answer")
    return [Entry(prompt, (Candidate(answer),), (_vote(row, columns, ((0,),), "good" if good else "bad"),))]


def answered(row: Record, columns: Columns) -> list[Entry]:
    """A prompt with a demonstration, a ranking, several answers to rate, or nothing more."""
    if not values.is_blank(instances := columns.cell(row, "instances")):
        return _instances(row, columns, instances)
    value = columns.cell(row, "response")
    if isinstance(value, list) and value and not values.is_chat(value):
        return [_several(row, columns, value)]
    if "response" not in columns.roles:
        prompt, answer = turns.last_answer(row, columns)
    else:
        prompt, (answer,) = turns.answers(row, columns, ("response",))
    if answer is None:
        return [Entry(prompt)]
    what = columns.what("response") if "response" in columns.roles else "The last answer"
    return [Entry(prompt, (Candidate(values.filled(answer, what), demonstration=True),))]


def prompt_alone(row: Record, columns: Columns) -> list[Entry]:
    return [Entry(turns.last_answer(row, columns)[0])]


def _several(row: Record, columns: Columns, listed: list[Any]) -> Entry:
    """Alpaca's `output` lists answers best first. Any other list is in no order, and is left to be rated."""
    if len(listed) > MAX_RESPONSES:
        raise BadRow(f"It has more than the limit of {MAX_RESPONSES} answers. Split the row.")
    what = f"An answer in {columns.what('response')}"
    texts = list(dict.fromkeys(values.filled(text, what) for text in listed))
    prompt = turns.prompt(turns.given(row, columns), row, columns)
    if columns.key("response") != "output":
        return Entry(prompt, tuple(map(Candidate, texts)))
    if len(listed) == 1:
        return Entry(prompt, (Candidate(texts[0], demonstration=True),))
    if len(texts) == 1:
        raise BadRow("Its answers are all the same, so none can be better. Change them or remove the row.")
    ranking = tuple((index,) for index in range(len(texts)))
    return Entry(prompt, tuple(map(Candidate, texts)), (_vote(row, columns, ranking),))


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


def _vote(
    row: Record,
    columns: Columns,
    ranking: Ranking,
    label: Label | None = None,
    shown: tuple[int, ...] = (),
    rater: str | None = None,
) -> NewVote:
    kind: RaterKind = "person"
    if rater is None and not values.is_blank(named := columns.cell(row, "rater")):
        rater = values.text(named[0] if isinstance(named, list) else named, columns.what("rater")).strip()
        if columns.key("rater") == "judge" and _MODEL_JUDGE.match(rater):
            kind = "scorer"
    note = columns.cell(row, "note")
    note = values.text(note, columns.what("note")) if isinstance(note, str) else ""
    created = values.timestamp(row.get("tstamp"), '"tstamp"')
    return NewVote(ranking, rater or _UNNAMED, kind, shown, label, note, created=created)


def _winner_vote(row: Record, columns: Columns, key: str) -> NewVote:
    value = row[key]
    by_name = {columns.key("a"): values.FIRST, columns.key("b"): values.SECOND}
    preference = by_name.get(column_key(str(value)[:200])) or values.preference(value)
    if preference is None:
        raise BadRow(
            f'"{columns.spelled(key)}" is {quoted(value)}. Use a or b, 1 or 2, left or right, 0 or tie.'
        )
    # A column for each rater is named after them.
    own = len(columns.roles["winner"]) > 1 or (key != "winner" and not columns.has("rater"))
    rater = values.text(columns.spelled(key), "A column's name") if own else None
    return _vote(row, columns, *preference, shown=(0, 1), rater=rater)


def _annotations(annotations: Any) -> tuple[NewVote, ...]:
    """Label Studio's pairwise results. A task that has none yet is left to be rated."""
    votes = []
    for annotation in _objects(annotations):
        if values.boolean(annotation.get("was_cancelled")):
            continue
        results = _objects(annotation.get("result"))
        preferences = [values.preference(r.get("value")) for r in results if r.get("type") == "pairwise"]
        if results and not (preferences and all(preferences)):
            raise BadRow(
                'An annotation has no "pairwise" result of left or right. Export a pairwise project.'
            )
        who = annotation.get("completed_by")
        who = who.get("email") or who.get("id") if isinstance(who, dict) else who
        rater = _UNNAMED if values.is_blank(who) else values.text(who, '"completed_by"')
        votes += [
            NewVote(
                ranking,
                f"annotator-{rater}" if rater.isdigit() else rater,
                shown=(0, 1),
                label=label,
                seconds=values.number(annotation.get("lead_time"), '"lead_time"'),
                created=values.timestamp(annotation.get("created_at"), '"created_at"'),
            )
            for ranking, label in filter(None, preferences)
        ]
    return tuple(votes)


def _objects(value: Any) -> list[dict[str, Any]]:
    if values.is_blank(value):
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise BadRow('"annotations" is not as Label Studio writes it. Export the project as JSON.')
    return value
