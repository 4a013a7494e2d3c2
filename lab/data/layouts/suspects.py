"""Unused columns that might change what a file means. A suspect only stops an import, and is not read."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lab.data.cells import codes, nested, values
from lab.data.layouts import extras, judgements, matching, tools
from lab.data.layouts.columns import Columns
from lab.data.layouts.options import JUDGEMENT_ROLES, TEXT_ROLES

METADATA = re.compile(
    r"(^|[_.])(id|idx|index|name|topic|category|tags?|source|author|date|time|url|domain|type|level|users"
    r"|status|fold|turn|row|num|count|unnamed:)($|_)"
)
_EXPLANATION = re.compile(
    r"reference|solution|truth|expected|gold|target|rubric|criteri|hint|keyword|answers?$|output|correct"
    r"|reason|rational|explan|justif|comment|note|critique|generation|candidate|^edit$"
)
_CONTEXT = re.compile(r"((input|context|passage|document|article|option|choice)s?|(option_)?[c-j])(\..*)?")
_OWN_NAME = r"(?<![a-z])({})(?![a-z]|_answer|_option)[^.]*(\.value)?$"  # Not a record's id or version
_RANK = re.compile(_OWN_NAME.format("rank(s|ing)?"))
_SCORES = "scores?|ratings?|rewards?|stars?|quality|helpfulness|correctness|csat|grade"
_LABELS = "labels?|correct|helpful|feedback|thumbs?|(up|down)?votes?|liked?|reaction|accepted|approved"
_SCORE = re.compile(_OWN_NAME.format(_SCORES))
_LABEL = re.compile(_OWN_NAME.format(f"{_LABELS}|verdict|good|bad|success"))
_WINNER = re.compile(r"(winn|wins|prefer|better|best|compar|choice|chosen|decision|pick)[^.]*$")
_RATER = re.compile(r"(rater|annotator|worker|labell?er|reviewer|evaluator|grader|voter|ed_by)(_?id|_name)?$")
_PERSON = re.compile(r"(^|_)(user(name)?|e?_?mail|(?<!model_)name|who|person|participant|author|member)($|_)")


@dataclass(frozen=True)
class Suspect:
    what: str
    roles: tuple[str, ...]
    """The roles to try such a column in."""
    test: Callable[[Columns, str], object]
    otherwise: str = "ignore"


def is_text(cell: Any) -> bool:
    plain = isinstance(cell, str) and codes.side(cell) is None
    return plain or values.is_chat(cell) or values.is_texts(cell)


def _is_an_answer(columns: Columns, key: str) -> bool:
    """Half of a pair, by its name."""
    if columns.keys("chosen", "a") or columns.survey.options.kind:
        return False
    return any(key in matching.find(columns, role) for role in ("chosen", "rejected", "a", "b"))


def _could_judge(columns: Columns, key: str) -> bool:
    """Whether the answers have no judgement, and the column has marks that are not all good."""
    survey = columns.survey
    answered = columns.keys("a", "response") or columns.holds("prompt", values.ends_with_answer)
    if not answered or survey.options.kind or columns.keys("chosen", "ranked", *JUDGEMENT_ROLES):
        return False
    said = [one for cell in survey.filled(key) for one in judgements.listed(cell)]
    brief = sum(not values.is_sentence(one) or codes.side(one) is not None for one in said) * 2 >= len(said)
    return brief and not set(map(codes.label, said)) <= {"good", "neutral"}


def _judging(name: re.Pattern[str]) -> Callable[[Columns, str], object]:
    return lambda columns, key: name.search(key) and _could_judge(columns, key)


def _is_a_verdict(columns: Columns, key: str) -> bool:
    survey, several = columns.survey, "a" in columns.roles or columns.holds("response", values.is_several)
    named = _LABEL.search(key) or (several and _WINNER.search(key))
    sided = "a" in columns.roles and not METADATA.search(key) and survey.mostly(key, tools.names_a_side)
    return bool(named or sided or survey.mostly(key, codes.thumb)) and _could_judge(columns, key)


def _is_a_rater(columns: Columns, key: str) -> bool:
    """Of votes that name nobody, where two people's would pass for repeats, or cancel out."""
    voted = columns.keys("chosen", "ranked", *JUDGEMENT_ROLES) and not columns.survey.options.kind
    named = _RATER.search(key) or (_PERSON.search(key) and columns.varies(key, *TEXT_ROLES))
    return bool(voted and named and "rater" not in columns.roles)


def _is_context(columns: Columns, key: str) -> bool:
    """A passage or the options: by its name, or as prose that is not named as anything else."""
    survey = columns.survey
    harmless = (
        any(name.search(key) for name in (METADATA, _EXPLANATION, extras.OF_AN_ANSWER)) and key != "text"
    )
    beside = nested.parent(key) in ("", nested.parent(columns.key("prompt")))
    text = beside and not harmless and survey.mostly(key, is_text)
    # A word or two is part of the prompt too, if nothing else tells the rows' prompts apart.
    tells_apart = text and not columns.keys("chosen", *JUDGEMENT_ROLES) and columns.varies(key, "prompt")
    prose = tells_apart or (text and survey.mostly(key, lambda cell: values.is_sentence(cell, 5)))
    named = _CONTEXT.fullmatch(key) and columns.is_spare(key.partition(".")[0])
    asked = columns.keys("prompt", "chosen", "a") and not survey.mostly(key, values.is_chat)
    return bool(asked and (named or prose)) and not columns.repeats(key)


SUSPECTS = (
    Suspect("an answer", ("response",), _is_an_answer, "keep"),
    Suspect("the answers' ranks", ("rank",), _judging(_RANK)),
    Suspect("the answers' scores", ("score", "label", "winner"), _judging(_SCORE)),
    Suspect("a judgement of the answers", ("winner", "label", "score"), _is_a_verdict),
    Suspect("who voted", ("rater",), _is_a_rater),
    Suspect("part of the prompt, or an answer", ("prompt", "response"), _is_context, "keep"),
)
