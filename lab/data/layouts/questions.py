"""Reasons to stop an import and ask, each with options that might settle it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lab.data.cells import codes, values
from lab.data.layouts import judgements, matching, suspects, tools, turns
from lab.data.layouts.columns import Columns
from lab.data.layouts.options import Options
from lab.data.layouts.survey import Survey
from lab.data.layouts.table import Layout
from lab.data.rows import listing

_SHAPES = (("prompt", "a", "b"), ("prompt", "chosen", "rejected"), ("prompt", "response"), ("prompt",))
_SCALES: Sequence[tuple[float, float]] = ((0, 1), (-1, 1), (1, 5), (1, 10), (0, 100))
_LOGGED = re.compile(r"timestamp|created(_at)?|latency\w*|usage|finish_reason|(request|trace|session)_id")


@dataclass(frozen=True)
class Question:
    problem: str
    """Worded to follow the source's name."""
    proposals: Sequence[Options]
    """With the likeliest first."""


def unknown_layout(survey: Survey) -> Question:
    problem = "is in no known layout"
    if survey.mapped:
        problem += f" that has a use for {listing(survey.mapped)}"
    elif len(survey.names) == 1:
        problem += ' (if its first row is no header, map the prompt to "column 1")'
    return Question(problem, list(_texts_in_order(survey)))


def about(layout: Layout, columns: Columns) -> Iterator[Question]:
    survey, options = columns.survey, columns.survey.options
    if columns.key("winner") == "annotations" and len(asked := survey.label_studio_questions()) > 1:
        proposals = [options.mapping(winner=[name]) for name in asked]
        yield Question(f"asks {len(asked)} questions of each pair, and one must be the winner", proposals)
    if not str(columns.codes) and layout.rewrite is not tools.ticks:
        yield from _of_codes(columns)
    if not layout.is_complete:
        root = "data." if layout.rewrite in tools.WITH_COLUMNS_OF_THEIR_OWN else ""
        yield from _of_unused(columns, [key for key in columns.unused() if key.startswith(root)])
    if options.codes and not columns.keys(*(["winner"] if options.codes.of_winners else ["label", "score"])):
        yield Question("has no judgement that these winner codes explain", [replace(options, codes=None)])
    if layout.name in ("prompts", "text") and (options.source or options.kind == "responses"):
        yield Question("has no column that is named as an answer", list(_texts_in_order(survey)))
    if not options.kind and not options.source:
        yield from _of_the_kind(layout, columns)


def _of_codes(columns: Columns) -> Iterator[Question]:
    """For judgements that are numbers, or labels that are two words of the file's own."""
    held = sorted({values.keyword(cell) for cell in columns.survey.filled(columns.key("label"))})
    worded = columns.holds("winner", lambda cell: isinstance(codes.side(cell), str))  # Any number is a slip.
    if not worded and (numbers := sorted(judgements.numbers(columns))):
        held, codings = [f"{number:g}" for number in numbers], _codings(numbers, "label" in columns.roles)
    elif len(held) == 2 and not all(map(codes.label, held)) and all(map(str.isalpha, held)):
        codings = [f"good={good},bad={bad}" for good, bad in (held, held[::-1])]
    else:
        return
    shown = ", ".join(held) if len(held) < 8 else f"numbers from {held[0]} to {held[-1]}"
    where = listing(columns.spelled(columns.keys("winner", "label")))
    proposals = [replace(columns.survey.options, codes=codes.parse(coding)) for coding in codings]
    yield Question(f"has {shown} in {where}, which can be read in more than one way", proposals)


def _codings(numbers: list[float], of_labels: bool) -> list[str]:
    low, high = numbers[0], numbers[-1]
    if of_labels:
        scales = [(start, end) for start, end in _SCALES if start <= low and high <= end][:2] or [(low, high)]
        marks = [(f"{start:g}", f"{(start + end) / 2:g}", f"{end:g}") for start, end in scales]
        return [f"good={half}..{end},bad={start}..{half},neutral={half}" for start, half, end in marks]
    middle = f"{0 if low < 0 else 0.5 if high <= 1 else (low + high) / 2:g}"
    if set(numbers) <= {0, 1, 2}:
        return ["a=0,b=1,tie=2", "a=1,b=0,tie=2", "a=1,b=2,tie=0"]
    return [
        f"a=..{middle},b={middle}..,tie={middle}",
        f"a={middle}..,b=..{middle},tie={middle}",
        "a=1,b=2,tie=3",
    ]


def _of_unused(columns: Columns, unused: Sequence[str]) -> Iterator[Question]:
    for suspect in suspects.SUSPECTS:
        if keys := [key for key in unused if suspect.test(columns, key)]:
            names = columns.spelled(keys)
            proposals = [options for role in suspect.roles for options in _in_role(columns, role, keys)]
            proposals.append(columns.survey.options.mapping(**{suspect.otherwise: names}))
            yield Question(
                f"has {listing(names)}, which would not be used and may be {suspect.what}", proposals
            )


def _in_role(columns: Columns, role: str, keys: Sequence[str]) -> Iterator[Options]:
    """The columns together in the role, and then each alone."""
    survey, options, names = columns.survey, columns.survey.options, columns.spelled(keys)
    if role == "response":
        yield from _texts_in_order(survey)
    elif role == "prompt":  # With a third lettered column, A and B are options too.
        lettered = list(filter(turns.LETTERED.fullmatch, survey.names))
        parts = [*columns.keys("prompt"), *(lettered if keys[0] in lettered else ()), *keys]
        yield options.mapping(prompt=columns.spelled(dict.fromkeys(parts + columns.keys("options"))))
    else:
        if role == "winner" and columns.holds("response", values.is_several):  # It picks one of a list.
            listed = survey.names[columns.key("response")]
            options = options.mapping(a=[f"{listed}.0"], b=[f"{listed}.1"], response=[])
        if role == "winner" and re.search("los[es]|wors[et]", keys[0]):
            options = replace(options, codes=codes.parse("a=b,b=a,a=2,b=1"))
        alone = [[name] for name in names[:8] if len(names) > 1]
        yield from (options.mapping(**{role: group}) for group in (names, *alone))


def _texts_in_order(survey: Survey) -> Iterator[Options]:
    """The columns of text, in the file's order, in the roles that have no column by name."""
    columns = Columns(survey, dict(survey.mapped))
    for role in ("prompt", "chosen", "rejected", "response"):
        if role not in columns.roles and (found := matching.find(columns, role)):
            columns.roles[role] = found
    usual = [key for key in columns.unused() if len(survey.filled(key)) * 2 > len(survey.rows)]
    texts = [
        key for key in usual if survey.mostly(key, suspects.is_text) and not suspects.METADATA.search(key)
    ]
    prose = [key for key in texts if survey.mostly(key, lambda cell: len(str(cell).split()) > 2)]
    for shape in [("text",)] if survey.options.kind == "text" else _SHAPES:
        missing = [role for role in shape if role not in columns.roles]
        names = columns.spelled(prose if len(prose) >= len(missing) else texts)
        if 0 < len(missing) <= len(names) and not columns.keys(
            *{"chosen", "rejected", "response"} - {*shape}
        ):
            yield survey.options.mapping(**{role: [name] for role, name in zip(missing, names, strict=False)})


def _of_the_kind(layout: Layout, columns: Columns) -> Iterator[Question]:
    options, unused = columns.survey.options, columns.unused()
    prompts, responses, text = (replace(options, kind=kind) for kind in ("prompts", "responses", "text"))
    asks = columns.holds(
        "text", lambda cell: len(str(cell)) < 500 and str(cell).rstrip().endswith(("?", "？"))
    )
    if layout.name == "text" and asks and "text" not in options.mapped:
        yield Question('has what look like questions in "text"', [prompts, text])
    outputs = columns.key("response") == "output" and columns.holds("response", values.is_texts)
    if layout.name == "responses" and outputs:
        ranked = options.mapping(response=[], ranked=["output"])
        yield Question('has lists in "output", which may be best first or in no order', [ranked, responses])
    if layout.name in ("sft", "alpaca", "sharegpt") and "model" in unused and any(map(_LOGGED.match, unused)):
        proposals = [responses, options.mapping(ignore=["model"])]
        yield Question("looks like a log of a model's answers, which may not be worth imitating", proposals)
