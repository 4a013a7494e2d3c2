"""Which column plays which role: as the user maps them, and otherwise by name."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lab.data.layouts import label_studio, nested, values
from lab.data.layouts.columns import TEXT_ROLES, Columns, Record, expanded, listing, mostly, record
from lab.data.rows import BadFile, Row, column_key, quoted

_STEMS = ("conversation", "response", "answer", "output", "completion", "option", "reply")


def _sides(letter: str, digit: str) -> list[str]:
    return [f"{stem}{end}" for stem in _STEMS for end in (f"_{letter}", digit, f"_{digit}")]


# For each role, the names that it goes by, the likeliest first.
_NAMES = {
    "prompt": [
        *("prompt", "messages", "conversations", "conversation", "instruction", "question", "query"),
        *("problem", "prompts", "input", "context", "snapshot.chat.chat.messages"),
    ],
    "chosen": ["chosen", "chosen_messages", "chosen_response", "response_chosen", "preferred_output"],
    "rejected": [
        *("rejected", "rejected_messages", "rejected_response", "response_rejected", "non_preferred_output")
    ],
    "a": [*_sides("a", "1"), "a", "left"],
    "b": [*_sides("b", "2"), "b", "right"],
    "winner": ["winner", label_studio.COLUMN],
    "response": [
        *("completion", "response", "output", "answer", "responses", "completions"),
        *("choices.message", "answers.answer", "answers.response"),
    ],
    "label": ["label", "kto_tag", "data.rating"],
    "text": ["text"],
    "ranking": ["ranking"],
}
# What is said of an answer or a vote. The fields beside a nested answer count too.
_DETAILS = {
    "score": ["scores", "score", "overall_score", "rewards", "reward", "ratings", "rating"],
    "rank": ["rank", "ranks"],
    "source": ["model", "models", "model_id", "model_name", "generator"],
    "ended": ["ended", "finish_reason", "stop_reason"],
    "media": ["images", "image", "image_url", "image_path", "videos", "video", "audios", "audio"],
    "turn": ["turn"],
    "judged": ["meta.message_id"],
    "id": ["message_id", "id"],
    "parent": ["parent_id", "parent_message_id"],
    "role": ["role"],
}
# These are often left out of a row, so they are looked for even when the first rows lack them.
_OPTIONAL = {
    "system": ["system", "system_prompt", "request.instructions"],
    "history": ["history"],
    "instances": ["instances"],
    "rater": [
        *("rater", "annotator", "judge", "evaluator", "reviewer", "labeler", "labeller", "worker"),
        *("rater_id", "annotator_id", "worker_id", "workerid", "your_name"),
    ],
    "note": ["note", "notes", "comment"],
    "split": ["split"],
    "tools": ["tools", "functions"],
    **{role: [role] for role in ("model_a", "model_b", "tstamp")},
}
_WRAPPERS = {"data", "fields", "input", "inputs", "output", "outputs", "request", "response", "body"}
"""Objects whose fields count as columns."""
_INSIDE = ("choices", "body", "message", "content", "text", "value")
_LISTS = {"history", "responses", "ranking", "shown", "instances", "annotations", "completions", "answers"}
_TOO_COMMON = {"a", "b", "left", "right"}  # They are also what a winner column holds.
_MOST_FIELDS = 200
# How the lab's exports begin. Any columns after these are a prompt's extra ones.
_OWN_RESPONSES = ["prompt", "response", "source", "ended", "split"]
_OWN_SHEET = ["prompt", "a", "b", "winner", "rater", "split"]


def header_names(mapped: Mapping[str, Sequence[str]]) -> set[str]:
    """The names by which a reader can tell a header from a title."""
    usual = {name for names in _NAMES.values() for name in names} - _TOO_COMMON
    return usual | {column_key(name) for names in mapped.values() for name in names}


def assign(
    rows: Sequence[Row], mapped: Mapping[str, Sequence[str]], scalar_column: str
) -> tuple[Columns, list[Record]]:
    """The columns with their roles, and the rows by column and field."""
    sample = [record(row.value, scalar_column) for row in rows]
    names = _spellings(rows, sample)
    extra = _own_extras(list(names), sample)
    encoded = [] if scalar_column == "text" else _encoded(names.keys() - (extra or ()), mapped, sample)
    sample = [expanded(row, encoded, ()) for row in sample]
    names |= _fields(names, sample) | label_studio.questions(sample)
    roles = {role: [_find(name, role, names, sample) for name in listed] for role, listed in mapped.items()}
    taken = [key for keys in roles.values() for key in keys]
    names |= {key: key for key in taken if key not in names}
    sample = [expanded(row, (), [key for key in names if "." in key]) for row in sample]
    free = [key for key in names if not any(nested.overlap(key, other) for other in (*taken, *(extra or ())))]
    columns = Columns(names, roles, set(mapped), encoded, own=extra is not None)
    _by_name(columns, free, sample)
    return columns, sample


def usual(columns: Columns, names: Sequence[str]) -> list[str]:
    """The first column with one of these names, if there is one."""
    return _named(names, list(columns.names))[:1]


def names_its_sources(columns: Columns) -> bool:
    """Whether it has the columns of the lab's export of responses, in any order."""
    return set(_OWN_RESPONSES[:4]) <= columns.names.keys()


def _spellings(rows: Sequence[Row], sample: Sequence[Record]) -> dict[str, str]:
    names: dict[str, str] = {}
    for row, cells in zip(rows, sample, strict=True):
        for key, name in zip(cells, row.value if isinstance(row.value, dict) else cells, strict=True):
            names.setdefault(key, str(name).strip())
    return names


def _fields(names: Mapping[str, str], sample: Sequence[Record]) -> dict[str, str]:
    """The commonest fields inside the columns. Objects that are keyed by id could give any number."""
    found = Counter(path for row in sample for key in row for path in {*nested.fields(row[key], names[key])})
    commonest = sorted(found, key=lambda path: (-found[path], path))[:_MOST_FIELDS]
    return {column_key(path): path for path in sorted(commonest)}


def _own_extras(keys: list[str], sample: Sequence[Record]) -> list[str] | None:
    """The extra columns of one of the lab's own exports, or None for any other file."""
    if {"responses", "ranking"} <= set(keys) or set(_OWN_SHEET[:5]) <= set(keys):
        return []
    if keys[:5] == _OWN_RESPONSES:
        return keys[5:]
    answers = {"chosen", "completion", "response", "messages", *_NAMES["a"]}
    chat = mostly(sample, "prompt", lambda cell: values.is_turns(nested.parsed(cell)))
    return keys[2:] if keys[:2] == ["prompt", "split"] and chat and not answers & set(keys) else None


def _encoded(
    keys: Collection[str], mapped: Mapping[str, Sequence[str]], sample: Sequence[Record]
) -> list[str]:
    """The columns of lists or objects written as text. A prompt or an answer that is JSON stays text."""
    named = {
        role: [*map(column_key, mapped.get(role, ())), *names] for role, names in (_NAMES | _OPTIONAL).items()
    }
    texts = {key for role in (*TEXT_ROLES, "text", "system", "note", "rater") for key in named[role]}
    texts = {*texts, *_sides("0", "0")} - _LISTS
    parsed = [
        {key: nested.parsed(row[key]) for key in keys if isinstance(row.get(key), str)} for row in sample
    ]
    # In an arena's sheet, the prompt may list the user's turns, and each side its answers to them.
    lists = {role for role in ("prompt", "a") for key in named[role] if mostly(parsed, key, values.is_texts)}
    by_turn = len(lists) == 2

    def holds(key: str) -> bool:
        if key in texts:
            return mostly(parsed, key, _is_message) or (by_turn and mostly(parsed, key, values.is_several))
        cells = [
            row[key] for row in parsed if key in row and (row[key] == [] or not values.is_blank(row[key]))
        ]
        return sum(not isinstance(cell, str) for cell in cells) * 2 >= len(cells) > 0

    return list(filter(holds, keys))


def _is_message(value: Any) -> bool:
    """Or a list of them, or an API's request or response that holds some."""
    if isinstance(value, dict):
        held = (nested.lookup(value, path) for path in ("messages", "choices.message", "output"))
        value = next((inner[::-1] for inner in held if isinstance(inner, list)), value)
    turn = value[0] if isinstance(value, list) and value else value
    spoken = values.role(turn) or (turn is not value and values.is_turns(turn))  # Alone, it may be any JSON.
    return bool(spoken and turn.keys() & {"content", "value"})


def _find(name: str, role: str, names: Mapping[str, str], sample: Sequence[Record]) -> str:
    """A mapped column: by its name, its path, or the end of its path if no other ends so."""
    key = column_key(name)
    if key in names or ("." in key and any(nested.lookup(row, key) is not None for row in sample)):
        return key
    ending = [path for path in names if path.endswith(f".{key}")]
    if len(found := _named([key], ending) or ending) == 1:
        return found[0]
    raise BadFile(f"has no column {quoted(name)} for --map {role}. Its columns are {visible(names)}.")


def visible(names: Mapping[str, str]) -> str:
    """The columns, with the fields of those that hold objects."""
    parents = set(map(nested.parent, names))
    shallow = sorted((key for key in names if key not in parents), key=lambda key: key.count("."))
    return listing(names[key] for key in shallow)


def _named(names: Sequence[str], keys: Sequence[str], near: Sequence[str] = ()) -> list[str]:
    """The keys that go by these names, the likeliest first, after any such fields in `near`."""
    wrapped = [key for key in keys if "." in key and set(nested.parent(key).split(".")) <= _WRAPPERS]
    found = [key for name in names for key in near if nested.last(key) == name]
    for name in names:
        found += [name] * (name in keys) + [key for key in wrapped if nested.last(key) == name]
    return found


def _by_name(columns: Columns, free: list[str], sample: Sequence[Record]) -> None:
    roles = columns.roles
    filled = {key for key in free if any(not values.is_blank(row.get(key)) for row in sample)}

    def take(role: str, present: Sequence[str]) -> None:
        if role not in roles and present:
            roles[role] = [next((key for key in present if key in filled), present[0])]

    for zero in _named(_sides("0", "0"), free)[:1]:  # Answers that are counted from 0
        if (one := f"{zero[:-1]}1") in free and not roles.keys() & {"a", "b"}:
            roles.update(a=[zero], b=[one])
    for role, names in _NAMES.items():
        take(role, _named(names, free))
    if "turns" in free and mostly(sample, "turns", values.is_texts):
        take("prompt", ["turns"])
    for role in roles.keys() & TEXT_ROLES if not columns.own else ():
        roles[role] = [_inside(key, role, columns, sample) for key in roles[role]]
    answer = columns.key("response")
    near = [key for key in columns.names if "." in key and answer.startswith(f"{nested.parent(key)}.")]
    for role, names in _DETAILS.items():
        take(role, _named(names, free, near))
    if "judged" in roles:  # Elsewhere the user is as often the one who asked, or who wrote the answer.
        take("rater", _named(["user_id"], free))
    for role, names in _OPTIONAL.items():
        take(role, _named(names, free) or ([] if names[0] in columns.names else names[:1]))
    if "prompt" in roles and "prompt" not in columns.mapped:
        _complete_prompt(columns, free, sample)


def _inside(key: str, role: str, columns: Columns, sample: Sequence[Record]) -> str:
    """Where a column holds objects, the field that holds the text."""

    def holds_fields(cell: Any) -> bool:
        return not values.is_chat(cell) and (isinstance(cell, dict) or role != "prompt")

    fields = [path for path in columns.names if nested.parent(path) == key]
    named = [path for name in (*_NAMES[role], *_INSIDE) for path in fields if nested.last(path) == name]
    found = named or fields * (len(fields) == 1 and role in columns.mapped)
    return _inside(found[0], role, columns, sample) if found and mostly(sample, key, holds_fields) else key


def _complete_prompt(columns: Columns, free: Collection[str], sample: Sequence[Record]) -> None:
    """Alpaca's `input` and Dolly's `context` belong to the prompt; a whole conversation replaces it."""
    roles, first = columns.roles, columns.key("prompt")
    name, alone = nested.last(first), not roles.keys() & {"chosen", "a", "response"}
    parts = [first.removesuffix(name) + part for part in ("input", "context")]
    if name not in ("instruction", "question"):
        # Beside "prompt", an input is as often a copy of it, or a column for a reward function.
        cells = [(row.get(first), row[parts[0]]) for row in sample if not values.is_blank(row.get(parts[0]))]
        lacking = sum(isinstance(text, str) and str(part).strip() not in text for text, part in cells)
        parts = parts[:1] if name == "prompt" and lacking * 2 > len(cells) and not alone else []
    for key in parts:
        structured = any(isinstance(row.get(key), list | dict) for row in sample)
        if not structured and (key in free or key not in columns.names):
            roles["prompt"].append(key)
    if alone and "messages" in free and any(values.is_chat(row.get("messages")) for row in sample):
        roles["prompt"] = ["messages"]
