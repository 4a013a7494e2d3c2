"""Finding a source's layout in the table, and giving its columns their roles."""

import fnmatch

from lab.data.cells import calls, codes, nested, values
from lab.data.layouts import judgements, names, table
from lab.data.layouts.columns import Columns
from lab.data.layouts.options import TEXT_ROLES, Options
from lab.data.layouts.survey import Survey
from lab.data.layouts.table import Layout
from lab.data.rows import column_key

_OF_A_VOTE = "rater? note? tstamp? status?"
# The roles that come with another, in any layout but the lab's own.
_DETAILS = {
    **dict.fromkeys(("chosen", "ranked"), _OF_A_VOTE),
    **dict.fromkeys(("label", "score", "rank"), f"{_OF_A_VOTE} source? ended?"),
    "a": f"{_OF_A_VOTE} edit? model_a? model_b?",
}
_OF_A_PROMPT = "system? history? media? tools?"


def header_names(options: Options) -> set[str]:
    """The names by which a reader can tell a header from a title."""
    usual = {name for role in (*TEXT_ROLES, "text", "label") for name in names.USUAL[role].split()}
    given = {column_key(name) for listed in options.mapped.values() for name in listed}
    sides = {"a", "b", "left", "right"}  # A winner's cells hold these too.
    return usual - sides | {"winner", "annotations"} | given


def match(survey: Survey) -> tuple[Layout, Columns] | None:
    by_kind = {"text": [table.TEXT], "prompts": [*table.LAYOUTS[:-1], table.PROMPTS_IN_TEXT]}
    for layout in by_kind.get(survey.options.kind or "", table.LAYOUTS):
        if (columns := _with_roles(layout, survey)) and layout.when(columns):
            columns.codes = survey.options.codes or _codes(layout, columns)
            return layout, columns
    return None


def find(columns: Columns, role: str, usual: str = "") -> list[str]:
    """The spare column that has one of the role's names. One beside the answer or the winner comes first."""
    survey, found = columns.survey, []
    near = nested.parent(columns.key("winner") or columns.key("response"))
    for name in usual.split(",") if usual else names.USUAL[role].split():
        if "+" in name and all(part in survey.names and columns.is_spare(part) for part in name.split("+")):
            return name.split("+")
        for alias in fnmatch.filter(survey.aliases, name) if "*" in name else [name]:
            found += [key for key in survey.aliases.get(alias, ()) if "*." in name or columns.is_spare(key)]
    found.sort(key=lambda key: (not nested.overlap(nested.parent(key), near), not survey.filled(key)))
    return [key for key in found if _suits(key, role, survey)][:1]


def _with_roles(layout: Layout, survey: Survey) -> Columns | None:
    """None unless every role that the layout needs has a column, and it has a use for every mapped one."""
    wanted, options = _wanted(layout), survey.options
    if survey.mapped.keys() - wanted.keys() - {"keep", "ignore"}:
        return None
    columns = Columns(survey, dict(survey.mapped))
    for role in filter(wanted.__contains__, names.USUAL):
        needed, fixed = wanted[role]
        dropped = options.kind and role in ("winner", "score", "rank")  # It wants no comparisons.
        if role == "source" and options.kind and not options.source:  # In a log, it says what answered.
            fixed = ",".join([*names.USUAL[role].split(), "source"])
        if role in survey.mapped:
            key, own = columns.key(role), fixed.replace("+", ",").split(",")
            if needed and fixed and role != "text" and not any(nested.overlap(key, name) for name in own):
                return None
        elif not dropped and (found := find(columns, role, fixed)):
            columns.roles[role] = found
        elif needed:
            return None
    if "prompt" in columns.roles and "prompt" not in survey.mapped and not layout.is_complete:
        _complete_prompt(columns, whole="response" in wanted)
    return columns


def _wanted(layout: Layout) -> dict[str, tuple[bool, str]]:
    """Whether each role is needed, and the names that the layout fixes for it."""
    items = layout.roles.split()
    details = [_OF_A_PROMPT, *(_DETAILS.get(item.partition("=")[0].rstrip("?"), "") for item in items)]
    if not layout.is_complete and layout.name != "text":
        items = " ".join(details).split() + items
    parts = (item.partition("=") for item in ("split?", *items))
    return {role.rstrip("?"): (not role.endswith("?"), fixed) for role, _, fixed in parts}


def _suits(key: str, role: str, survey: Survey) -> bool:
    if role == "options":
        return survey.mostly(key, values.is_options)
    if not survey.filled(key):
        return role != "response"  # That one is waiting to be filled in.
    if role == "edit":  # A column of yes and no only says whether there was one.
        return any(values.boolean(cell) is None for cell in survey.filled(key))
    if role == "tools":
        return any(map(calls.could_be_tools, survey.filled(key)))
    if role == "split":
        return any(map(values.split, survey.filled(key)))
    return role not in TEXT_ROLES or key in survey.leaves or not survey.mostly(key, values.is_structured)


def _complete_prompt(columns: Columns, *, whole: bool) -> None:
    """Alpaca's `input` and Dolly's `context` belong to the prompt, and a `whole` conversation replaces it."""
    survey, first = columns.survey, columns.key("prompt")
    name, answered = nested.last(first), columns.keys("chosen", "a", "response", "ranked")
    for part in ("input", "context"):
        key = first.removesuffix(name) + part
        if key in survey.names and columns.is_spare(key) and not survey.mostly(key, values.is_structured):
            beside_prompt = (name, part) == ("prompt", "input") and answered and not columns.repeats(key)
            if name in ("instruction", "question") or beside_prompt:
                columns.roles["prompt"].append(key)
    if whole and not answered and survey.mostly("messages", values.is_chat):
        columns.roles["prompt"] = ["messages"]


def _codes(layout: Layout, columns: Columns) -> codes.Codes:
    if layout.codes:
        return codes.parse(layout.codes)
    if "label" in columns.roles:
        return codes.of_labels(judgements.numbers(columns))
    return codes.of_sides(judgements.numbers(columns), columns.key("a"), columns.key("b"))
