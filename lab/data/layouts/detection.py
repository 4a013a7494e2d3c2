"""Working out a source's layout from its first rows, or saying which `--map` would settle it."""

import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from lab.data.layouts import entries, extras, implicit, values, votes
from lab.data.layouts.columns import Columns, Record, assign, listing, record
from lab.data.rows import BadFile, BadRow, Row, column_key, quoted
from lab.store.intake import Candidate, Document, Entry

_PROMPT_ROLES = ("prompt", "system", "history", "split")
_VOTE_ROLES = (*_PROMPT_ROLES, "rater", "note")
_METADATA = re.compile(
    r"(^|_)(id|name|title|topic|category|tags?|source|author|date|time|created|url|domain)($|_)"
)


@dataclass(frozen=True)
class Layout:
    name: str
    columns: Columns
    read_row: entries.RowReader
    roles: Sequence[str]
    """The roles that `read_row` uses."""
    notes: list[str] = field(default_factory=list)
    prompts_only: bool = False
    source: str | None = None
    """Set if the answers are only answers, from this source unless it is empty."""
    left_out: Collection[str] = ()
    """The columns that are not kept with the prompt."""

    def read(self, row: Row) -> Sequence[Entry | Document]:
        cells = record(row.value, "text" if self.name == "text" else "prompt")
        unexpected = self.read_row is entries.answered and not self.prompts_only and "chosen" in cells
        if unexpected and "chosen" not in self.columns.names:
            raise BadRow("It is a pair, and the rows at the top are not. Import it from a file of its own.")
        items = self.read_row(cells, self.columns)
        if self.prompts_only:
            items = [Entry(item.prompt) for item in items if isinstance(item, Entry)]
        if self.source is not None:
            items = [self._as_responses(item, cells) for item in items if isinstance(item, Entry)]
        if self.name != "text" and (kept := extras.of(row.value, self.left_out)):
            items = [replace(item, columns=kept) for item in items if isinstance(item, Entry)]
        stated = self.columns.cell(cells, "split")
        split = row.split or (None if stated is None else values.split(stated))
        if not split and "split" in self.columns.mapped and not values.is_blank(stated):
            raise BadRow(f"{self.columns.what('split')} is {quoted(stated)}. Use train or test.")
        return [replace(item, split=split) for item in items] if split else items

    def _as_responses(self, entry: Entry, cells: Record) -> Entry:
        named = self.source or ("" if values.is_blank(cells.get("source")) else str(cells["source"]))
        ended = values.boolean(cells.get("ended")) is not False
        responses = [Candidate(r.text, ended, named or r.source) for r in entry.responses]
        return Entry(entry.prompt, tuple(responses), tuple(vote for vote in entry.votes if vote.label))

    def used(self) -> dict[str, list[str]]:
        """The columns read, by role, as the file spells them."""
        keys = {role: self.columns.roles.get(role, [role]) for role in self.roles}
        names = self.columns.names
        return {role: found for role in keys if (found := [names[key] for key in keys[role] if key in names])}


def detect(
    rows: Sequence[Row],
    mapped: Mapping[str, Sequence[str]],
    kind: str | None,
    spreadsheet: bool,
    source: str | None,
) -> Layout:
    sample, names = [], {}
    for row in rows:
        with suppress(BadRow):
            sample.append(cells := record(row.value, "text" if kind == "text" else "prompt"))
            header = row.value if isinstance(row.value, dict) else ()
            spelled = {column_key(name): str(name).strip() for name in header}
            names.update({key: spelled.get(key, key) for key in cells if key not in names})
    columns = assign(names, mapped, sample)
    if kind == "text" or "text" in mapped:
        return _text(_with_fallback(columns, "text", ("content", "document", "body")))
    layout = (_prompts if kind == "prompts" else _layout)(columns, sample, spreadsheet)
    if kind == "responses" or source or (kind is None and {"response", "source", "ended"} <= names.keys()):
        if layout.name in ("prompts", "text"):
            raise _needs(columns, "has no column that is clearly the answer", "response")
        roles = (*layout.roles, "ended", *(() if source else ("source",)))
        layout = replace(layout, name="responses", source=source or "", roles=roles)
    used = {"data", *(column_key(name) for listed in layout.used().values() for name in listed)}
    used.update(key for role in layout.roles for key in layout.columns.roles.get(role, ()))
    if layout.prompts_only:
        used.update(
            key for role in ("chosen", "rejected", "a", "b", "winner") for key in columns.roles.get(role, ())
        )
    left_out = extras.left_out(layout.columns, used, sample, layout.name != "prompts")
    layout = replace(layout, left_out=left_out)
    if kind == "prompts":
        return layout
    if idle := [role for role in mapped if role not in layout.roles]:
        raise BadFile(
            f"is read as {layout.name}, which has no use for --map {idle[0]}. Drop it, or map the rest."
        )
    return replace(
        layout, notes=[*layout.notes, *_rater_spellings(columns, sample), *_odd_splits(columns, sample)]
    )


def _odd_splits(columns: Columns, sample: Sequence[Record]) -> list[str]:
    stated = (columns.cell(row, "split") for row in sample)
    odd = next((value for value in stated if not values.is_blank(value) and not values.split(value)), None)
    if odd is None or "split" in columns.mapped:
        return []
    return [f"{columns.what('split')} holds {quoted(odd)}, which is neither train nor test, so is ignored."]


def _rater_spellings(columns: Columns, sample: Sequence[Record]) -> list[str]:
    """One person under two spellings would count twice towards a majority."""
    first_spelling: dict[str, str] = {}
    for row in sample:
        if isinstance(name := columns.cell(row, "rater"), str):
            first = first_spelling.setdefault(values.keyword(name), name.strip())
            if first != name.strip():
                return [
                    f"{quoted(first)} and {quoted(name.strip())} are spelled apart, so they are two raters."
                ]
    return []


def _layout(columns: Columns, sample: Sequence[Record], spreadsheet: bool) -> Layout:
    has, mapped = columns.has, set(columns.mapped)
    if has("ranking") and has("prompt") and columns.key("response") == "responses":
        roles = ["response" if role == "responses" else role for role in votes.COLUMNS]
        return Layout("votes", columns, votes.read_escaped if spreadsheet else votes.read, roles)
    # What the user mapped counts for more than what the names suggest.
    if mapped & {"a", "b", "winner"}:
        return _side_by_side(columns, sample)
    if mapped & {"chosen", "rejected"} or ("response" not in mapped and (has("chosen") or has("rejected"))):
        return _pairs(columns, sample)
    if "response" not in mapped and (has("a") or has("b") or columns.key("winner") == "winner"):
        return _side_by_side(columns, sample)
    if not has("prompt"):
        if has("text") and not has("response") and not mapped - {"split"}:
            return _text(columns)
        raise _needs(columns, "has no column that is clearly the prompt", "prompt")
    whole = _mostly(sample, columns.key("prompt"), _ends_with_answer)
    labelled = "label" in mapped or _mostly(
        sample, columns.key("label"), lambda v: values.boolean(v) is not None
    )
    if labelled and (has("response") or whole):
        return Layout("unpaired", columns, entries.unpaired, (*_VOTE_ROLES, "response", "label"))
    return _answered(columns, sample, whole)


def _text(columns: Columns) -> Layout:
    if not columns.has("text"):
        raise _needs(columns, "has no column that is clearly the text", "text")
    return Layout("text", columns, entries.document, ("text", "split"))


def _prompts(columns: Columns, sample: Sequence[Record], spreadsheet: bool) -> Layout:
    if not (columns.has("chosen") or columns.has("a")):
        columns = _with_fallback(columns, "prompt", ("text",))
    if columns.has("prompt") and not columns.has("instances"):
        return Layout("prompts", columns, entries.prompt_alone, _PROMPT_ROLES, prompts_only=True)
    return replace(_layout(columns, sample, spreadsheet), name="prompts", prompts_only=True)


def _with_fallback(columns: Columns, role: str, usual: Sequence[str]) -> Columns:
    found = [key for key in usual if key in columns.names]
    return (
        columns
        if columns.has(role) or not found
        else replace(columns, roles={**columns.roles, role: found[:1]})
    )


def _pairs(columns: Columns, sample: Sequence[Record]) -> Layout:
    if missing := [role for role in ("chosen", "rejected") if not columns.has(role)]:
        raise _needs(columns, f"has no column that is clearly the {missing[0]} answer", *missing)
    chosen, prompt = columns.key("chosen"), columns.key("prompt")
    chat = _mostly(sample, chosen, values.is_chat)
    if _mostly(sample, chosen, implicit.is_transcript):
        name = "hh-rlhf"
    elif not prompt:
        _check_implicit(columns, sample, ("chosen", "rejected"))
        name = "trl-implicit"
    elif chosen == "preferred_output":
        name = "openai"
    else:
        by_prompt = {"instruction": "alpaca-pairs", "question": "orca", "conversations": "sharegpt"}
        name = {**by_prompt, "context": "colossalchat"}.get(prompt, "trl-conversational" if chat else "trl")
    reference = ("response",) if columns.key("response") == "output" else ()
    return Layout(name, columns, entries.pair, (*_VOTE_ROLES, "chosen", "rejected", *reference))


def _check_implicit(columns: Columns, sample: Sequence[Record], roles: Sequence[str]) -> None:
    """With no prompt column the answers must hold the prompt, not merely open with the same word."""
    first = columns.key(roles[0])
    if _mostly(sample, first, lambda value: isinstance(value, list) and len(value) > 1):
        return
    alike = 0
    for row in sample:
        with suppress(BadRow):
            implicit.split_texts(*(values.filled(columns.cell(row, role), "") for role in roles))
            alike += 1
    if alike * 2 < len(sample) or _prose(columns, sample):
        raise _needs(columns, "has no column that is clearly the prompt", "prompt")


def _side_by_side(columns: Columns, sample: Sequence[Record]) -> Layout:
    if missing := [role for role in ("a", "b") if not columns.has(role)]:
        raise _needs(columns, "does not clearly have both answers", *missing)
    if not columns.has("prompt") and not _mostly(sample, columns.key("a"), implicit.is_transcript):
        _check_implicit(columns, sample, ("a", "b"))
    notes = []
    judged = [
        any(not values.is_blank(row.get(key)) for key in columns.roles.get("winner", ())) for row in sample
    ]
    if columns.has("winner") and not all(judged):
        notes.append("Rows with no winner are added to be rated.")
    if not columns.has("winner"):
        maybe = [*columns.spare(), *columns.roles.get("label", [])]
        if likely := [key for key in maybe if _mostly(sample, key, values.preference) and not _is_index(key)]:
            flags = " ".join(f"--map {shlex.quote('winner=' + columns.spelled(key))}" for key in likely[:8])
            raise BadFile(f"has two answers per row, but no column that is clearly the winner. Try: {flags}")
        notes.append("No column says which answer won, so the answers are added to be rated.")
    seen = {str(row.get(key)).removesuffix(".0") for row in sample for key in columns.roles.get("winner", ())}
    if seen - {"None", ""} == {"0", "1"}:
        notes.append("The winners are all 0 or 1. Here 0 is a tie and 1 is the first answer.")
    by_column = {"annotations": "label-studio", "conversation_a": "arena"}
    name = by_column.get(columns.key("winner")) or by_column.get(columns.key("a"), "winner")
    roles = (*_VOTE_ROLES, "a", "b", "winner", "model_a", "model_b", "tstamp")
    return Layout(name if columns.has("winner") else "responses", columns, entries.side_by_side, roles, notes)


def _answered(columns: Columns, sample: Sequence[Record], whole: bool) -> Layout:
    response = columns.key("response")
    if _mostly(sample, response, lambda value: isinstance(value, list) and not values.is_chat(value)):
        name = "alpaca-ranking" if response == "output" else "responses"
    elif columns.has("instances"):
        name = "self-instruct"
    elif any(not values.is_blank(row.get(response)) for row in sample):
        name = "alpaca" if columns.key("prompt") == "instruction" else "sft"
    else:
        # An answer column that is wholly empty is waiting to be filled in.
        columns = replace(
            columns, roles={role: keys for role, keys in columns.roles.items() if role != "response"}
        )
        name = ("sharegpt" if columns.key("prompt") == "conversations" else "sft") if whole else "prompts"
    if name == "prompts" and not columns.mapped and len(_prose(columns, sample)) > 1:
        problem = "has prompts, and other text that may be answers. To take only the prompts add --as prompts"
        raise _needs(columns, problem, "chosen", "rejected")
    roles = _VOTE_ROLES if name == "alpaca-ranking" else _PROMPT_ROLES
    return Layout(name, columns, entries.answered, (*roles, "response", "instances"))


def _mostly(sample: Sequence[Record], key: str, test: Callable[[Any], object]) -> bool:
    filled = [row[key] for row in sample if key in row and not values.is_blank(row[key])]
    return bool(filled) and sum(bool(test(value)) for value in filled) * 2 >= len(filled)


def _ends_with_answer(value: Any) -> bool:
    with suppress(BadRow):
        return values.is_chat(value) and values.conversation(value, "")[-1]["role"] == "assistant"
    return False


def _is_index(key: str) -> bool:
    return key in ("idx", "index", "fold", "turn", "row", "column_1") or bool(_METADATA.search(key))


def _prose(columns: Columns, sample: Sequence[Record]) -> list[str]:
    """The columns with no role that hold sentences."""

    def is_sentence(value: Any) -> bool:
        return values.is_chat(value) or (
            isinstance(value, str) and (" " in value.strip() or not value.isascii())
        )

    spare = [*columns.spare(), *columns.roles.get("text", [])]
    return [key for key in spare if not _METADATA.search(key) and _mostly(sample, key, is_sentence)]


def _needs(columns: Columns, problem: str, *roles: str) -> BadFile:
    flags = " ".join(f"--map {role}=COLUMN" for role in roles)
    if roles == ("prompt",) and not (columns.has("chosen") or columns.has("a") or columns.has("response")):
        flags += ", and any answers with --map chosen=COLUMN --map rejected=COLUMN (or a, b and winner)"
    return BadFile(f"{problem}. Its columns are {listing(columns.names.values())}. Say which with {flags}.")
