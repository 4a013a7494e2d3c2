"""Working out a source's layout from its first rows, or saying which flags would settle it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from lab.data.layouts import (
    cleaning,
    codes,
    doubts,
    entries,
    implicit,
    judgements,
    label_studio,
    naming,
    nested,
    notes,
    rankings,
    values,
    votes,
)
from lab.data.layouts.columns import TEXT_ROLES, Columns, Record, mostly
from lab.data.layouts.doubts import needs
from lab.data.layouts.extras import Extras
from lab.data.layouts.layout import Layout, Options
from lab.data.rows import BadFile, BadRow, Row, quoted

_PROMPT_ROLES = ("prompt", "system", "history", "split", "media", "tools")
_VOTE_ROLES = (*_PROMPT_ROLES, "rater", "note", "tstamp")
_ANSWER_ROLES = ("response", "source", "ended", "judged")
_ORDER = ("score", "rank")
_WINNER = re.compile(
    r"(responses\.)?((overall_|human_|user_)?(preference|preferred|better|best|comparison|choice|verdict|vote)"
    r"(_(response|answer|output|model))?(_id)?|which_.*(better|best|prefer)\W*|chosen)(\.responses|\.value)?"
)
_LOG = re.compile(r"^(request|body|snapshot)\.|^response\.output$|(^|\.)choices\.")
_NOT_IMITATED = partial(entries.answered, imitate=False)


def detect(rows: Sequence[Row], options: Options, spreadsheet: bool, shelf: rankings.Shelf) -> Layout:
    kind, mapped = options.kind, options.mapped
    columns, sample = naming.assign(rows, mapped, "text" if kind == "text" else "prompt")
    columns = replace(columns, codes=options.coding or columns.codes)
    if kind:  # The user wants no comparisons, unless they have named the column.
        columns = columns.without(*{"winner", *_ORDER} - mapped.keys())
    for row in sample:
        cleaning.unwrap(row, columns)
    if kind == "text" or ("text" in mapped and kind != "responses" and not options.source):
        layout = _text(_with_fallback(columns, "text", ("content", "document", "body")))
    elif kind == "prompts":
        layout = _prompts(columns, sample, options, shelf)
    else:
        layout = _layout(columns, sample, options, shelf)
        _check(layout, sample, options)
    columns = layout.columns
    answers = kind != "prompts" and layout.name != "prompts"
    of_a_tool = layout.name == "label-studio" or columns.has("parent") or columns.has("judged")
    joined = [notes.JOINED] * (columns.keys(["prompt"]) == ["prompt", "input"] and "prompt" not in mapped)
    return replace(
        layout,
        name=kind if kind == "responses" and layout.name != "unpaired" else layout.name,
        notes=[*layout.notes, *joined, *_rater_spellings(columns, sample), *_odd_splits(columns, sample)],
        options=options,
        extras=Extras(columns, sample, answers=answers, only_fields=of_a_tool),
        escaped=spreadsheet and columns.own,
    )


def _check(layout: Layout, sample: Sequence[Record], options: Options) -> None:
    """Everything that the user said must have a use, and no column that matters may go without one."""
    columns, read_as = layout.columns, f"is read as {layout.name}, which has no use for"
    if idle := [role for role in options.mapped if role not in columns.roles]:
        raise BadFile(f"{read_as} --map {idle[0]}. Drop it, or map the rest.")
    if options.coding:
        roles = ("winner",) if options.coding.meanings <= set(codes.WINNERS) else ("label", "score")
        if not columns.keys(roles):
            raise BadFile(f"{read_as} these --winner-codes. Drop them, or add --map {roles[0]}=COLUMN.")
    if layout.name in ("prompts", "text") and (options.source or options.kind):
        raise needs(columns, "has no column that is clearly the answer", "response")
    if columns.own:
        return
    doubts.check_whole_prompt(columns, sample)
    one_vote_a_row = len(columns.keys(["winner"])) == 1 or columns.one_hot
    voted = one_vote_a_row or columns.keys(("chosen", "label", *_ORDER))
    if voted and not columns.has("rater") and layout.name != "label-studio" and not options.kind:
        doubts.check_no_rater(columns, sample)


def _layout(columns: Columns, sample: Sequence[Record], options: Options, shelf: rankings.Shelf) -> Layout:
    has, mapped = columns.has, set(columns.mapped)
    if has("ranking") and has("prompt") and columns.key("response") == "responses":
        details = {key: [key] for key in ("shown", "kind", "seconds", "created")}
        roles = (*_VOTE_ROLES, *details, "response", "ranking", "label")
        return Layout("votes", columns.given(**details).only(roles), votes.read)
    # What the user mapped counts for more than what the names suggest.
    if mapped & {"a", "b", "winner"} or ("chosen" not in mapped and _chosen_is_a_side(columns, sample)):
        return _side_by_side(columns, sample, options)
    if mapped & {"chosen", "rejected"} or ("response" not in mapped and (has("chosen") or has("rejected"))):
        return _pairs(columns, sample)
    if "response" not in mapped and (has("a") or has("b") or columns.key("winner") == "winner"):
        return _side_by_side(columns, sample, options)
    if has("parent") and has("id") and has("role") and not has("prompt"):
        columns = _with_fallback(columns, "text", ("content",))
        roles = (*_PROMPT_ROLES, "source", columns.order, "id", "parent", "role", "text")
        return Layout("message-tree", columns.only(roles), partial(rankings.message, shelf))
    if not has("prompt"):
        if has("text") and not has("response") and not mapped - {"split", "keep", "ignore"}:
            doubts.check_not_questions(columns, sample)
            return _text(columns)
        raise needs(columns, "has no column that is clearly the prompt", "prompt")
    if mostly(sample, columns.key("prompt"), lambda cell: isinstance(cell, dict) and "replies" in cell):
        ranks = {} if options.kind else {"rank": [f"{columns.key('prompt')}.replies.rank"]}
        return Layout("message-tree", columns.only(_VOTE_ROLES).given(**ranks), rankings.tree)
    return _answered(columns, sample, options)


def _text(columns: Columns) -> Layout:
    if not columns.has("text"):
        raise needs(columns, "has no column that is clearly the text", "text")
    return Layout("text", columns.only(("text", "split")), entries.document)


def _prompts(columns: Columns, sample: Sequence[Record], options: Options, shelf: rankings.Shelf) -> Layout:
    if not (columns.has("chosen") or columns.has("a") or columns.has("parent")):
        columns = _with_fallback(columns, "prompt", ("text",))
    if not columns.has("prompt") or columns.has("instances"):
        return replace(_layout(columns, sample, options, shelf), name="prompts", notes=())
    # The answers and their judgements are not the prompt's columns, but a reference answer is.
    answers = [key for key in columns.keys((*TEXT_ROLES[1:], "rater", "ranking")) if key != "answer"]
    return Layout("prompts", columns.only(_PROMPT_ROLES).ignoring(*answers, "winner"), _NOT_IMITATED)


def _with_fallback(columns: Columns, role: str, usual: Sequence[str]) -> Columns:
    found = naming.usual(columns, usual)
    return columns if columns.has(role) or not found else columns.given(**{role: found})


def _pairs(columns: Columns, sample: Sequence[Record]) -> Layout:
    if not columns.has("chosen") and mostly(sample, columns.key("prompt"), _ends_with_answer):
        columns = columns.without("prompt").given(chosen=columns.roles["prompt"])
    if missing := [role for role in ("chosen", "rejected") if not columns.has(role)]:
        raise needs(columns, f"has no column that is clearly the {missing[0]} answer", *missing)
    chosen, prompt = columns.key("chosen"), columns.key("prompt")
    chat = mostly(sample, chosen, values.is_chat)
    if mostly(sample, chosen, implicit.is_transcript):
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
    return Layout(name, columns.only((*_VOTE_ROLES, "chosen", "rejected", *reference)), entries.pair)


def _check_implicit(columns: Columns, sample: Sequence[Record], roles: Sequence[str]) -> None:
    """With no prompt column the answers must hold the prompt, not merely open with the same word."""
    first = columns.key(roles[0])
    if mostly(sample, first, lambda value: isinstance(value, list) and len(value) > 1):
        return
    alike = 0
    for row in sample:
        with suppress(BadRow):
            implicit.split_texts(*(values.filled(columns.cell(row, role), "") for role in roles))
            alike += 1
    if alike * 2 < len(sample) or doubts.prose(columns, sample):
        raise needs(columns, "has no column that is clearly the prompt", "prompt")


def _side_by_side(columns: Columns, sample: Sequence[Record], options: Options) -> Layout:
    if missing := [role for role in ("a", "b") if not columns.has(role)]:
        doubts.check_no_listed_winner(columns.without("winner"), sample)
        raise needs(columns, "does not clearly have both answers", *missing)
    if not columns.has("prompt") and not mostly(sample, columns.key("a"), implicit.is_transcript):
        _check_implicit(columns, sample, ("a", "b"))
    roles = (*_VOTE_ROLES, "a", "b", "model_a", "model_b", "turn")
    if (order := columns.order) in columns.mapped and "winner" not in columns.mapped:
        if len(columns.roles[order]) != 2:
            raise BadFile(f"has two answers per row, so it needs --map {order} twice: for a, then for b.")
        return Layout("scores", columns.only((*roles, order)), entries.side_by_side)
    columns = columns.only((*roles, "winner"))
    if not columns.has("winner") and not options.kind:
        columns = _with_winner(columns, sample)
    if not columns.has("winner"):
        return Layout("responses", columns, entries.side_by_side, [] if options.kind else [notes.NO_WINNER])
    winner = columns.key("winner")
    if winner.partition(".")[0] == label_studio.COLUMN:
        if winner == label_studio.COLUMN and len(questions := label_studio.questions(sample)) > 1:
            flags = " or ".join(columns.flag("winner", key) for key in questions)
            raise BadFile(f"asks {len(questions)} questions of each pair. Say which is the winner: {flags}")
        return Layout("label-studio", columns, entries.side_by_side)
    # Argilla lists each question's raters, and whether they submitted, beside its answers.
    for role, ends in {"rater": ("users", "user_id"), "status": ("status",)}.items():
        beside = [f"{path}.{end}" for path in (winner, nested.parent(winner)) for end in ends]
        if role not in columns.mapped and (found := [key for key in beside if key in columns.names]):
            columns = columns.given(**{role: found[:1]})
    name = "arena" if columns.key("a") == "conversation_a" else "winner"
    return Layout(name, judgements.with_winner_codes(columns, sample), entries.side_by_side)


def _with_winner(columns: Columns, sample: Sequence[Record]) -> Columns:
    """With the column that is clearly the winner though it has another name, if there is one."""
    likely = doubts.likely_winners(columns, sample)
    outcomes = [key for key in columns.spare() if codes.side(nested.last(key)) in codes.WINNERS]
    if judgements.is_one_hot(outcomes, sample):
        return columns.given(winner=outcomes)
    named = [key for key in likely if _WINNER.fullmatch(key)] or (likely if columns.codes.stated else [])
    if len(named) == 1 and not doubts.takes_zero_for_a_tie(columns.given(winner=named), sample):
        return columns.given(winner=named)
    doubts.check_no_winner(columns, sample)
    return columns


def _answered(columns: Columns, sample: Sequence[Record], options: Options) -> Layout:
    """One answer per row, a list of them, or none."""
    response = columns.key("response")
    if response and all(values.is_blank(row.get(response)) for row in sample):
        columns = columns.without("response").ignoring(response)  # It is waiting to be filled in.
    label = columns.key("label")
    copied = label and columns.has("response") and all(row.get(label) == row.get(response) for row in sample)
    if copied and "label" not in columns.mapped:
        columns = columns.without("label").given(keep=[*columns.keys(["keep"]), label])  # It is a class.
    whole = mostly(sample, columns.key("prompt"), _ends_with_answer)
    if whole or columns.has("response") or columns.has("instances"):
        if naming.names_its_sources(columns) or (
            options.kind and not (options.source or columns.has("source"))
        ):
            columns = columns.given(source=naming.usual(columns, ["source"]))
        return _judged(columns, sample, options) or _unjudged(columns, sample, options)
    if not columns.mapped and not columns.own and len(doubts.prose(columns, sample)) > 1:
        problem = "has prompts, and other text that may be answers. To take only the prompts add --as prompts"
        raise needs(columns, problem, "chosen", "rejected")
    return Layout("prompts", columns.only((*_PROMPT_ROLES, "instances")), entries.answered)


def _judged(columns: Columns, sample: Sequence[Record], options: Options) -> Layout | None:
    """Answers with scores or labels. A score beside one answer may only say how well it was filtered."""
    roles = (*_VOTE_ROLES, *_ANSWER_ROLES)
    several = mostly(sample, columns.key("response"), values.is_several)
    order = columns.order
    if order in columns.mapped or (several and mostly(sample, columns.key(order), values.is_several)):
        return Layout(
            "scores", columns.only((*roles, order)), rankings.listed if several else rankings.scored
        )
    if label := _label(columns, sample, options):
        columns = judgements.with_label_codes(columns.given(label=[label]).only((*roles, "label")), sample)
        return Layout("unpaired", columns, entries.unpaired)
    return None


def _unjudged(columns: Columns, sample: Sequence[Record], options: Options) -> Layout:
    """A log's answers and most lists are to be rated, and other answers are demonstrations."""
    prompt, response = columns.key("prompt"), columns.key("response")
    several = mostly(sample, response, values.is_several)
    logged = _LOG.search(prompt) or _LOG.search(response) or naming.names_its_sources(columns)
    reader = partial(entries.answered, best_first=response == "output")
    if logged or options.kind or options.source or (several and response != "output"):
        columns = columns.only((*_PROMPT_ROLES, *_ANSWER_ROLES, "instances"))
        layout = Layout("responses", columns, _NOT_IMITATED)
    elif several:
        layout = Layout("alpaca-ranking", columns.only((*_VOTE_ROLES, "response")), reader)
    else:
        usual = {"instruction": "alpaca"} if response else {"conversations": "sharegpt"}
        name = "self-instruct" if columns.has("instances") else usual.get(prompt, "sft")
        columns = columns.only((*_PROMPT_ROLES, "response", "instances"))
        layout = Layout(name, columns, reader, doubts.like_a_log(columns))
    if options.kind or columns.own:
        return layout
    doubts.check_no_judgement(layout.columns, sample)
    return replace(layout, check_row=doubts.late_judgement_check(layout.columns, sample))


def _label(columns: Columns, sample: Sequence[Record], options: Options) -> str:
    """The column that clearly says good or bad. One with other numbers may be a class, and must be mapped."""
    key = columns.key("label")
    if "label" in columns.mapped or (key and options.coding):
        return key
    clear = mostly(sample, key, lambda cell: codes.label(cell) in (*codes.LABELS, -1, 0, 1))
    if clear and codes.scale(judgements.labels_in(sample, key)) is codes.BINARY:
        return key
    spare = [] if columns.own else columns.without("label", *_ORDER).spare()
    thumbs = [key for key in spare if doubts.is_thumbs(key, sample)]
    return thumbs[0] if len(thumbs) == 1 else ""


def _chosen_is_a_side(columns: Columns, sample: Sequence[Record]) -> bool:
    """With a third option it is a multiple-choice question, whose answers are the letters themselves."""
    stem = columns.key("b")[:-1]
    two = columns.has("a") and columns.has("b") and not columns.names.keys() & {f"{stem}c", f"{stem}3"}
    return two and mostly(sample, columns.key("chosen"), lambda cell: codes.side(cell) in ("a", "b", 0, 1, 2))


def _ends_with_answer(value: Any) -> bool:
    turns = value.get("messages", [value]) if isinstance(value, dict) else value
    return values.is_turns(turns) and isinstance(turns, list) and values.role(turns[-1]) == "assistant"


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
