"""Unused columns that would change what a file means. The import stops, and names the flags to give."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from lab.data.layouts import codes, judgements, naming, nested, notes, values
from lab.data.layouts.columns import Columns, Record, expanded, mostly
from lab.data.rows import BadFile, column_key, quoted

_METADATA = re.compile(
    r"(^|_)(id|name|title|topic|category|tags?|source|author|date|time|created|url|domain)($|_)"
    r"|^(idx|index|fold|turn|row|column_1|unnamed:_0)$"
)
_SCORE = re.compile(
    r"(?<![a-z])(scores?|ratings?|rank(s|ing)?|rewards?|stars?|quality|helpful(ness)?|correct(ness)?|labels?|csat"
    r"|feedback|thumbs?|(up|down)?votes?|liked?|reaction|accepted|approved|good|bad|verdict)(?![a-z])"
)
_ANSWER_KEY = re.compile(r"correct_(answer|option|choice)|truth$")
_WINNER = re.compile(r"winn|wins|prefer|better|best|compar|choice|chosen|verdict|vote|label|decision|pick")
_RATER = re.compile(
    r"(\w+_)?(rater|annotator|worker|labell?er|reviewer|evaluator|grader|voter|judge|participant)(_?(id|name|email))?"
    r"|(rated|voted|judged|graded|reviewed|labell?ed|annotated|completed|submitted)_by"
)
_PERSON = re.compile(r"(^|_)(user(name)?|e?_?mail|name|who|person|author|member|expert|by)($|_)")
_REFERENCE = re.compile(
    r"reference|solution|truth|expected|gold|target|rubric|criteri|hint|keyword|level|type"
)
_LOGGED = re.compile(r"^(timestamp|created(_at)?|latency\w*|usage|finish_reason|(request|trace|session)_id)$")
_NEXT = {"a": "b", "0": "1", "1": "2"}
_CONTEXT = ("input", "context", "passage", "document", "article", "text")


def needs(columns: Columns, problem: str, *roles: str) -> BadFile:
    flags = " ".join(f"--map {role}=COLUMN" for role in roles)
    if roles == ("prompt",) and not (columns.has("chosen") or columns.has("a") or columns.has("response")):
        flags += ", and any answers with --map chosen=COLUMN --map rejected=COLUMN (or a, b and winner)"
    if len(columns.names) > 1 and all(re.fullmatch(r"column_\d+", key) for key in columns.names):
        problem = "has no header, so its columns are numbered. Add a row of names at the top, or map them"
        flags = flags.replace("prompt=COLUMN", "'prompt=column 1'")
    elif len(columns.names) == 1 and roles == ("prompt",):
        flags = f"{columns.flag('prompt', *columns.names)}, or if that is no header, --map 'prompt=column 1'"
    return BadFile(f"{problem}. Its columns are {naming.visible(columns.names)}. Say which with {flags}.")


def prose(columns: Columns, sample: Sequence[Record]) -> list[str]:
    """The columns with no role that hold sentences, and are not named as what a prompt is checked by."""
    spare = [key for key in nested.outermost(columns.without("text").spare()) if not _REFERENCE.search(key)]
    return [key for key in spare if not _METADATA.search(key) and mostly(sample, key, _is_sentence)]


def check_no_winner(columns: Columns, sample: Sequence[Record]) -> None:
    """For two answers per row."""
    spare = columns.spare()
    scores = [key for key in spare if _is_judgement(key) and mostly(sample, key, _is_number)]
    for first in scores:
        second = re.sub(r"(?<![a-z])a(?![a-z])|[01]", lambda found: _NEXT[found[0]], first)
        if second != first and second in scores and not re.search("label|vote", first):
            raise _unused(columns, [first, second], "scores", columns.flag("score", first, second))
    if not (likely := likely_winners(columns, sample)):
        return
    flags = columns.flag("winner", *likely[:8])
    if re.search("los[es]|wors[et]|reject", likely[0]):
        raise _unused(columns, likely[:1], "the loser", f"{flags} --winner-codes a=b,b=a,a=2,b=1")
    try:
        if takes_zero_for_a_tie(columns.given(winner=likely), sample):
            flags += f". That takes 0 for a tie. {notes.FROM_ZERO}"
    except BadFile as unclear:
        flags += f". The file {unclear}"
    raise BadFile(f"has two answers per row, but no column that is clearly the winner. Try: {flags}")


def takes_zero_for_a_tie(columns: Columns, sample: Sequence[Record]) -> bool:
    documented = judgements.with_winner_codes(columns, sample).codes is codes.DOCUMENTED
    return documented and judgements.winners_in(sample, columns)[0] > 0


def likely_winners(columns: Columns, sample: Sequence[Record]) -> list[str]:
    def reads(cell: Any) -> bool:
        listed = judgements.listed(cell)
        return all(columns.codes.word(one) or codes.side(one) in (*codes.WINNERS, 0, 1, 2) for one in listed)

    def short(cell: Any) -> bool:
        return all(
            not isinstance(one, dict | list) and len(str(one)) <= 40 for one in judgements.listed(cell)
        )

    spare = [key for key in columns.spare() if not _METADATA.search(nested.last(key)) or "better" in key]
    found = [key for key in spare if mostly(sample, key, short if _WINNER.search(key) else reads)]
    return [key for key in found if not re.search(r"\.(users|status)$|^num_|count|strength|reason", key)]


def is_thumbs(key: str, sample: Sequence[Record]) -> bool:
    """Whether the column is named as feedback, and holds up and down, or 1 and -1."""
    if not _is_judgement(key):
        return False
    return mostly(sample, key, codes.thumb) or judgements.labels_in(sample, key).keys() == {1, -1}


def check_no_judgement(columns: Columns, sample: Sequence[Record]) -> None:
    """For answers that would be demonstrations, in order or unrated, because no column judges them."""
    check_no_listed_winner(columns, sample)
    found = {}
    for key in columns.spare():
        if mostly(sample, key, _judges if _is_judgement(key) else codes.thumb):
            read = codes.label if _is_judgement(key) else codes.thumb
            seen = {read(one) for row in sample for one in judgements.listed(row.get(key))}
            labels = seen <= {*codes.LABELS, None, -1, 0, 1} and not mostly(sample, key, values.is_several)
            if seen - {"good", "neutral", None}:
                found[key] = "rank" if "rank" in key else "label" if labels else "score"
    for key, role in found.items():
        flags = f"{columns.flag(role, key)}, or --as responses to add the answers unrated"
        raise _unused(columns, list(found), "a judgement of the answers", flags)


def late_judgement_check(columns: Columns, sample: Sequence[Record]) -> Callable[[Record], None]:
    """Feedback is sparse, so the first rows may have none, or only praise."""
    worded = {key for key in columns.spare() if mostly(sample, key, lambda cell: not _judges(cell))}

    def check(row: Record) -> None:
        if names := {key: columns.spelled(key) for key in row if _is_judgement(key)}:
            fields = {path: path for key in names for path in map(column_key, nested.fields(row[key], key))}
            names = {key: name for key, name in (names | fields).items() if key not in worded}
            check_no_judgement(replace(columns, names=names), [expanded(dict(row), (), fields)])

    return check


def check_no_listed_winner(columns: Columns, sample: Sequence[Record]) -> None:
    """For a list of answers, with a column that picks one."""
    if mostly(sample, key := columns.key("response"), values.is_several):
        picks = [pick for pick in likely_winners(columns, sample) if _WINNER.search(pick)]
        for pick in (pick for pick in picks if not mostly(sample, pick, values.is_several)):
            sides = f"{columns.flag('a', f'{key}.0')} {columns.flag('b', f'{key}.1')}"
            flags = f"{sides} {columns.flag('winner', pick)} for lists of two, or else --as responses"
            raise _unused(columns, [pick], "the winner", flags)


def like_a_log(columns: Columns) -> list[str]:
    """A note, for demonstrations that come with a model's name and a time or a cost."""
    spare = columns.spare()
    return [notes.LIKE_A_LOG] if "model" in spare and any(map(_LOGGED.search, spare)) else []


def check_no_rater(columns: Columns, sample: Sequence[Record]) -> None:
    """For votes that name nobody, where two people's would pass for repeats, or cancel out."""
    spare = [key for key in columns.spare() if mostly(sample, key, lambda cell: len(str(cell)) <= 80)]
    judged = columns.keys(("prompt", "chosen", "rejected", "a", "b", "response"))
    people = varying([key for key in spare if _PERSON.search(key) and "model" not in key], judged, sample)
    for key in [*(key for key in spare if _RATER.fullmatch(nested.last(key))), *people][:1]:
        raise _unused(columns, [key], "who voted", columns.flag("rater", key))


def check_whole_prompt(columns: Columns, sample: Sequence[Record]) -> None:
    """Rows that differ only outside their prompt would become one prompt."""
    parts = [key for key in columns.spare() if key in _CONTEXT and mostly(sample, key, _is_sentence)]
    parts = [key for key in parts if key != "text" or not columns.keys(("chosen", "a", "response"))]
    for key in varying(parts, columns.keys(["prompt"]), sample)[:1]:
        joined = [part for part in columns.keys(["prompt"]) if part in columns.names]
        raise _unused(columns, [key], "part of the prompt", columns.flag("prompt", *joined, key))


def check_not_questions(columns: Columns, sample: Sequence[Record]) -> None:
    """For text that would be stored for pretraining."""
    numbered = columns.names.keys() & {"question_id", "prompt_id"}

    def asks(cell: Any) -> bool:
        return len(text := str(cell).rstrip()) < 500 and bool(numbered or text.endswith(("?", "？")))

    if mostly(sample, columns.key("text"), asks):
        raise BadFile(
            f"has what look like questions in {columns.what('text')}. Add --as prompts to take them as "
            "prompts, or --as text if they are text for pretraining."
        )


def varying(keys: Sequence[str], by: Sequence[str], sample: Sequence[Record]) -> list[str]:
    """The columns that mostly differ between rows that are the same in the columns `by`."""
    groups = defaultdict(list)
    for row in sample if keys and by else ():
        groups[tuple(sorted(repr(row.get(key)) for key in by))].append(row)
    repeated = [rows for rows in groups.values() if len(rows) > 1]
    return [
        key
        for key in keys
        if sum(len({repr(row.get(key)) for row in rows}) > 1 for rows in repeated) * 2 > len(repeated)
    ]


def _unused(columns: Columns, keys: Sequence[str], what: str, flags: str) -> BadFile:
    names = " and ".join(quoted(columns.spelled(key)) for key in keys[:6])
    return BadFile(
        f"has {names}, which would not be used, and look{'s' * (len(keys) == 1)} like {what}. Add {flags}. "
        f"If that is wrong, add {columns.flag('ignore', *keys)}"
    )


@lru_cache(maxsize=4096)
def _is_judgement(key: str) -> bool:
    return bool(_SCORE.search(key)) and not _ANSWER_KEY.search(key)


def _judges(cell: Any) -> bool:
    return all(codes.label(one) is not None for one in judgements.listed(cell))


def _is_sentence(value: Any) -> bool:
    return values.is_chat(value) or (isinstance(value, str) and (" " in value.strip() or not value.isascii()))


def _is_number(value: Any) -> bool:
    return codes.number(value) is not None
