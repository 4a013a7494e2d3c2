"""Reasons to stop an import and ask. Names and cells are only suspected here: nothing is read by them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lab.data.cells import codes, nested, values
from lab.data.layouts import extras, judgements, matching, tools, turns
from lab.data.layouts.columns import Columns
from lab.data.layouts.options import ANSWER_ROLES, JUDGEMENT_ROLES, TEXT_ROLES, Options
from lab.data.layouts.survey import Survey
from lab.data.layouts.table import Layout
from lab.data.rows import listing

_METADATA = re.compile(
    r"(^|[_.])(id|idx|index|name|topic|category|tags?|source|author|date|time|url|domain|type|level|users|status"
    r"|fold|turn|row|num|count|unnamed:)($|_)"
)
_EXPLANATION = re.compile(
    r"reference|solution|truth|expected|gold|target|rubric|criteri|hint|keyword|answers?$|output|correct|reason"
    r"|rational|explan|justif|comment|note|critique|^edit$"
)
_CONTEXT = re.compile(r"(input|context|passage|document|article|option|choice)s?|(option_|choice_)?[c-j]")
_NUMBER = r"scores?|ratings?|rank(s|ing)?|rewards?|stars?|quality|helpful(ness)?|correctness|csat|grade"
_WORD = "labels?|correct|feedback|thumbs?|(up|down)?votes?|liked?|reaction|accepted|approved|good|bad|success"
_WINNER = re.compile(r"winn|wins|prefer|better|best|compar|choice|chosen|verdict|decision|pick")
_JUDGEMENT = re.compile(rf"(?<![a-z])({_NUMBER}|{_WORD}|verdict)(?![a-z]|_answer|_option)[^.]*(\.value)?$")
_RATER = re.compile(
    r"(rater|annotator|worker|labell?er|reviewer|evaluator|grader|voter|judge|ed_by)(_?id|_name)?$"
)
_PERSON = re.compile(r"(^|_)(user(name)?|e?_?mail|(?<!model_)name|who|person|participant|author|member)($|_)")
_LOGGED = {
    "timestamp",
    "created",
    "created_at",
    "latency",
    "latency_ms",
    "usage",
    "finish_reason",
    "trace_id",
}
_SHAPES = (("prompt", "a", "b"), ("prompt", "chosen", "rejected"), ("prompt", "response"), ("prompt",))
_MAY_BE = {"rater": "who voted", "prompt": "part of the prompt", "response": "answers"}


@dataclass(frozen=True)
class Question:
    problem: str
    """Worded to follow the source's name."""
    proposals: Sequence[Options]
    """Options that might settle it, with the likeliest first."""


def unknown_layout(survey: Survey) -> Question:
    """Proposes the columns of text, in their order, for the roles that have no column by name."""
    columns, options = Columns(survey, dict(survey.mapped)), survey.options
    for role in ("prompt", "chosen", "rejected", "response"):
        if role not in columns.roles and (found := matching.find(columns, role)):
            columns.roles[role] = found
    usual = [key for key in _unused(columns) if len(survey.filled(key)) * 2 > len(survey.rows)]
    texts = [key for key in usual if survey.mostly(key, _is_text) and not _METADATA.search(key)]
    prose = [
        key
        for key in texts
        if survey.mostly(key, lambda cell: values.is_sentence(cell, 3) or values.is_chat(cell))
    ]
    proposals = []
    for shape in [("text",)] if options.kind == "text" else _SHAPES:
        missing = [role for role in shape if role not in columns.roles]
        names = columns.spelled(prose if len(prose) >= len(missing) else texts)
        if 0 < len(missing) <= len(names) and columns.roles.keys() & {*ANSWER_ROLES} <= {*shape}:
            proposals.append(options.mapping(**dict(zip(missing, zip(names), strict=False))))
    using = f" that has a use for {listing(survey.mapped)}" if survey.mapped else ""
    if len(survey.names) == 1 and "column_1" not in survey.names:
        using += ' (if its first row is no header, map the prompt to "column 1")'
    return Question(f"is in no known layout{using}", proposals)


def about(layout: Layout, columns: Columns) -> Iterator[Question]:
    survey, options, unused = columns.survey, columns.survey.options, _unused(columns)
    if columns.key("winner") == "annotations" and len(asked := survey.label_studio_questions()) > 1:
        proposals = [options.mapping(winner=[name]) for name in asked]
        yield Question(f"asks {len(asked)} questions of each pair, and one must be the winner", proposals)
    if not str(columns.codes) and layout.rewrite is not tools.ticks:
        yield from _of_codes(columns)
    parts = _prompt_parts(layout, columns)
    roles = {
        key: found
        for key in unused
        if not layout.is_complete and (found := _may_be(key, layout, columns, parts))
    }
    if roles:
        yield _of_columns(columns, roles)
    if options.codes and not columns.keys(*(["winner"] if options.codes.of_winners else ["label", "score"])):
        yield Question(
            "has no judgement that these winner codes could explain", [replace(options, codes=None)]
        )
    if layout.name in ("prompts", "text") and (options.source or options.kind == "responses"):
        yield replace(unknown_layout(survey), problem="has no column that is named as an answer")
    if options.kind or options.source:
        return
    if layout.name == "text" and "text" not in survey.mapped and columns.holds("text", _is_question):
        kinds = [replace(options, kind=kind) for kind in ("prompts", "text")]
        yield Question('has what look like questions in "text"', kinds)
    as_responses = replace(options, kind="responses")
    if (layout.name, columns.key("response")) == ("responses", "output") and columns.holds(
        "response", values.is_texts
    ):
        yield Question(
            'has lists in "output", which may be best first or in no order',
            [options.mapping(response=[], ranked=["output"]), as_responses],
        )
    if layout.name in ("sft", "alpaca", "sharegpt") and "model" in unused and _LOGGED & {*unused}:
        proposals = [as_responses, options.mapping(ignore=["model"])]
        yield Question("looks like a log of a model's answers, which may not be worth imitating", proposals)


def _of_codes(columns: Columns) -> Iterator[Question]:
    """For judgements with no coding that are numbers, or labels that are two words of the file's own."""
    words = sorted({values.keyword(cell) for cell in columns.survey.filled(columns.key("label"))})
    worded = columns.holds("winner", lambda cell: isinstance(codes.side(cell), str))  # Any number is a slip.
    if not worded and (numbers := sorted(judgements.numbers(columns))):
        words, codings = [f"{number:g}" for number in numbers], _codings(numbers, "label" in columns.roles)
    elif len(words) == 2 and not all(map(codes.label, words)) and all(map(str.isalpha, words)):
        codings = [f"good={good},bad={bad}" for good, bad in (words, words[::-1])]
    else:
        return
    held = ", ".join(words) if len(words) < 8 else f"numbers from {words[0]} to {words[-1]}"
    where = listing(columns.spelled(columns.keys("winner", "label")))
    proposals = [replace(columns.survey.options, codes=codes.parse(coding)) for coding in codings]
    yield Question(f"has {held} in {where}, which can be read in more than one way", proposals)


def _codings(numbers: list[float], of_labels: bool) -> list[str]:
    low, high = numbers[0], numbers[-1]
    middle = f"{0 if low < 0 else 0.5 if high <= 1 else (low + high) / 2:g}"
    if of_labels:
        return [f"good={middle}..,bad=..{middle},neutral={middle}"]
    if set(numbers) <= {0, 1, 2}:
        return ["a=0,b=1,tie=2", "a=1,b=0,tie=2", "a=1,b=2,tie=0"]
    halves = [f"a=..{middle},b={middle}..,tie={middle}", f"a={middle}..,b=..{middle},tie={middle}"]
    return [*halves, "a=1,b=2,tie=3"] if {1, 2} < {*numbers} and low == 1 else halves


def _of_columns(columns: Columns, suspects: dict[str, tuple[str, ...]]) -> Question:
    """Of the first suspect and those like it: each role for them all, then for each, and last no role."""
    survey, options, roles = columns.survey, columns.survey.options, next(iter(suspects.values()))
    names = columns.spelled(keys := [key for key in suspects if suspects[key] == roles])
    proposals: list[Options] = []
    if roles == ("winner",) and "a" not in columns.roles:  # It picks one from a list.
        listed = survey.names.get(columns.key("response"))
        options = options.mapping(a=[f"{listed}.0"], b=[f"{listed}.1"], response=[])
    for role in roles:
        if role == "response":
            proposals += unknown_layout(survey).proposals
        elif role == "prompt":
            lettered = filter(
                turns.LETTERED.fullmatch, survey.names if turns.LETTERED.fullmatch(keys[0]) else ()
            )
            parts = dict.fromkeys([*columns.keys("prompt"), *lettered, *keys, *columns.keys("options")])
            proposals.append(options.mapping(prompt=columns.spelled(parts)))
        else:
            proposals += [options.mapping(**{role: group}) for group in (names, *zip(names[:8]))]
    if roles == ("winner",) and re.search("los[es]|wors[et]", keys[0]):
        proposals = [replace(one, codes=codes.parse("a=b,b=a,a=2,b=1")) for one in proposals]
    unread = survey.options.mapping(**{"keep" if "prompt" in roles or keys == ["label"] else "ignore": names})
    what = " or ".join(dict.fromkeys(_MAY_BE.get(role, "a judgement of the answers") for role in roles))
    return Question(f"has {listing(names)}, which would not be used and may be {what}", [*proposals, unread])


def _may_be(key: str, layout: Layout, columns: Columns, parts: Sequence[str]) -> tuple[str, ...]:
    """The roles that an unused column might have."""
    kind = columns.survey.options.kind
    judged, paired = columns.keys("chosen", "ranked", *JUDGEMENT_ROLES), columns.keys("chosen", "a")
    if (
        not kind
        and not paired
        and any(key in matching.find(columns, role) for role in ("chosen", "rejected", "a", "b"))
    ):
        return ("response", "prompt")
    if (
        not kind
        and not judged
        and layout.name not in ("prompts", "text", "multiple-choice")
        and _judges(key, columns)
    ):
        numeric = re.search(_NUMBER, key) and not _WINNER.search(key)
        return (
            ("winner",)
            if (paired and not numeric) or _WINNER.search(key)
            else ("rank",)
            if "rank" in key
            else ("score", "label")
        )
    if layout.name == "text" or layout.rewrite in tools.WITH_COLUMNS_OF_THEIR_OWN:
        return ()
    unnamed = judged and not kind and not columns.keys("rater") and len(columns.keys("winner")) != 2
    if unnamed and (_RATER.search(key) or (_PERSON.search(key) and columns.varies(key, *TEXT_ROLES))):
        return ("rater",)
    if key in parts:
        return ("prompt", "response") if layout.name == "prompts" and not kind else ("prompt",)
    return ("response",) if key == "winner" and not kind else ()


def _judges(key: str, columns: Columns) -> bool:
    """By its name or its cells. A column that calls every answer good changes nothing."""
    survey, several = columns.survey, "a" in columns.roles or columns.holds("response", values.is_several)
    named = _JUDGEMENT.search(key) or (several and _WINNER.search(nested.last(key)))
    brief = survey.mostly(
        key, lambda cell: not any(values.is_sentence(one) for one in judgements.listed(cell))
    )
    sided = "a" in columns.roles and not _METADATA.search(key) and survey.mostly(key, tools.names_a_side)
    all_good = "a" not in columns.roles and set(map(codes.label, survey.filled(key))) <= {"good", "neutral"}
    return not all_good and bool((named and brief) or sided or survey.mostly(key, codes.thumb))


def _prompt_parts(layout: Layout, columns: Columns) -> list[str]:
    """Passages and options, by their names, their length, or their telling equal prompts apart."""
    survey, unused, beside = columns.survey, _unused(columns), ("", nested.parent(columns.key("prompt")))
    texts = [key for key in unused if nested.parent(key) in beside and survey.mostly(key, _is_text)]
    harmless = (_METADATA, _EXPLANATION, extras.OF_AN_ANSWER)
    texts = [key for key in texts if key == "text" or not any(name.search(key) for name in harmless)]
    short, long = (
        [key for key in texts if survey.mostly(key, partial(values.is_sentence, words=n))] for n in (2, 6)
    )
    found = {*long, *(short if layout.name == "prompts" and len(short) > 1 else ())}
    found |= {
        key for key in unused if _CONTEXT.fullmatch(root := key.partition(".")[0]) and columns.is_spare(root)
    }
    if not columns.keys("rater", "chosen", *JUDGEMENT_ROLES):
        found |= {key for key in texts if columns.varies(key, "prompt")}
    return [key for key in found if not survey.mostly(key, values.is_chat) and not columns.repeats(key)]


def _unused(columns: Columns) -> list[str]:
    return [key for key in columns.survey.leaves if columns.is_spare(key) and columns.survey.filled(key)]


def _is_text(cell: Any) -> bool:
    plain = isinstance(cell, str) and codes.side(cell) is None
    return plain or values.is_chat(cell) or values.is_texts(cell)


def _is_question(cell: Any) -> bool:
    return len(text := str(cell).rstrip()) < 500 and text.endswith(("?", "？"))
