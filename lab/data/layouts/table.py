"""The known layouts. A source has the first one whose columns it has, by their names or by `--map`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from lab.data.cells import codes, implicit, values
from lab.data.layouts import tools, votes
from lab.data.layouts.columns import Cells, Columns
from lab.data.layouts.entries import answers, best_first, demonstration, document, pair, sides
from lab.store.intake import Document, Entry


@dataclass(frozen=True)
class Layout:
    name: str
    read: Callable[[Cells], Entry | Document]
    roles: str
    """ROLE needs a column with one of its `names.USUAL`, ROLE=X,Y needs X or Y, and ROLE? may go without."""
    when: Callable[[Columns], object] = lambda columns: True
    """What the cells must be like, where names do not tell two layouts apart."""
    rewrite: Callable[[Cells], Iterable[Cells]] = lambda cells: [cells]
    codes: str = ""
    """What its winners' numbers mean."""
    own: bool = False
    """Whether the lab wrote it, so that its text is exact."""

    @property
    def is_complete(self) -> bool:
        """Whether any column that it does not name is the prompt's. People add others to a rating sheet."""
        return self.own and self.read is not sides


def _holding(role: str, test: Callable[[object], object]) -> Callable[[Columns], bool]:
    return lambda columns: columns.holds(role, test)


def _is_own(columns: Columns) -> bool:
    """An export starts with its kind's columns, and has conversations for prompts."""
    keys, own = list(columns.survey.names), columns.keys("prompt", "response", "source", "ended", "split")
    answered = len(own) == 2 and {"chosen", "completion", "response", "messages", "response_a"} & {*keys}
    return keys[: len(own)] == own and not answered and columns.holds("prompt", values.is_turns)


def _is_sheet(columns: Columns) -> bool:
    return {"prompt", "a", "b", "winner", "rater"} <= columns.survey.names.keys()


def _holds_its_prompt(columns: Columns) -> bool:
    """Whether two answers start with their prompt, and no other column might be the prompt instead."""
    survey, (one, other) = columns.survey, columns.keys("chosen", "rejected", "a", "b")
    if survey.mostly(one, lambda cell: values.ends_with_answer(cell) and len(cell) > 1):
        return True
    alike = sum(implicit.prompt_length(str(row.get(one)), str(row.get(other))) > 0 for row in survey.rows)
    prose = [key for key in columns.spare() if survey.mostly(key, values.is_sentence)]
    return survey.mostly(one, implicit.is_transcript) or (alike * 2 >= len(survey.rows) and not prose)


def _is_answered(columns: Columns) -> bool:
    return "response" in columns.roles or columns.holds("prompt", values.ends_with_answer)


def _is_scored(columns: Columns) -> bool:
    """A score beside a single answer may only say how well it was filtered, so it must be mapped."""
    order = columns.keys("score", "rank")
    if "a" in columns.roles:
        return len(order) == 2
    mapped = columns.survey.mapped.keys() & {"score", "rank"}
    return _is_answered(columns) and bool(mapped or columns.survey.mostly(order[0], values.is_several))


def _is_labelled(columns: Columns) -> bool:
    """Stars, classes and a copy of the answer are called labels too, so they must be mapped."""
    survey, cells = columns.survey, columns.survey.filled(columns.key("label"))
    plain = set(map(codes.label, cells)) <= {None, *codes.LABELS, -1, 0, 1}
    clear = plain and columns.holds("label", lambda cell: codes.label(cell) is not None)
    copied = cells == survey.filled(columns.key("response"))
    stated = "label" in survey.mapped or survey.options.codes is not None
    return _is_answered(columns) and (stated or (clear and not copied))


def _has_thumbs(columns: Columns) -> bool:
    signs = set(map(codes.label, columns.survey.filled(columns.key("label")))) == {1, -1}
    return _is_answered(columns) and (signs or columns.holds("label", codes.thumb))


def _is_log(columns: Columns) -> bool:
    """Whether the answers are a model's, to be rated and not imitated."""
    options, response = columns.survey.options, columns.key("response")
    of_an_api = columns.key("prompt").startswith(("request.", "body.")) or response == "response.output"
    several = columns.holds("response", lambda cell: values.is_several(cell) and len(cell) > 1)
    asked = bool(options.kind or options.source)
    return _is_answered(columns) and (asked or of_an_api or several or "choices." in response)


def _is_unanswered(columns: Columns) -> bool:
    return not columns.survey.names.keys() & {"chosen", "winner", "response", "completion", "output"}


_FROM_ZERO = "a=response_0,answer_0,output_0 b=response_1,answer_1,output_1"
_TICKS = "winner=winner_model_a+winner_model_b+winner_tie"
_NUMBERED = "prompt a=response1 b=response2"
_OPEN_WEBUI = "prompt=snapshot.chat.chat.messages label=data.rating rater?=user_id"
_THUMBS = "label=thumbs,thumb,feedback,user_feedback,rating,vote,reaction"

TEXT = Layout("text", document, "text=text,content,document,body")
PROMPTS_IN_TEXT = Layout("prompts", answers, "prompt=text")
LAYOUTS = (
    Layout("votes", votes.read, "prompt responses ranking tools?", own=True),
    Layout("responses", answers, "prompt response source=source ended tools?", _is_own, own=True),
    Layout("prompts", answers, "prompt split tools?", _is_own, own=True),
    Layout("winner", sides, "prompt a=a b=b winner", _is_sheet, own=True),
    Layout("multiple-choice", answers, "prompt options reference", _is_unanswered),
    # Two answers, with a winner as some tool or dataset gives it
    Layout("label-studio", sides, "prompt a b winner=annotations", rewrite=tools.label_studio),
    Layout("arena", sides, "prompt? a=conversation_a b winner turn?", rewrite=tools.judged_turn),
    Layout("winner", sides, f"prompt a b {_TICKS}", rewrite=tools.ticks),
    Layout("winner", sides, "prompt a b winner", tools.has_a_column_per_outcome, tools.ticks),
    Layout("winner", sides, "prompt a b winner=chosen", _holding("winner", tools.names_a_side)),
    # PandaLM, HelpSteer 3 and SHP
    Layout("winner", sides, f"{_NUMBERED} winner=annotator1+annotator2+annotator3", codes="a=1,b=2,tie=0"),
    Layout("winner", sides, f"{_NUMBERED} winner=overall_preference", codes="a=-3..-1,b=1..3,tie=0"),
    Layout("winner", sides, "prompt=history a=human_ref_a b=human_ref_b winner=labels", codes="a=1,b=0"),
    # A chosen and a rejected answer
    Layout("hh-rlhf", pair, "prompt? chosen rejected", _holding("chosen", implicit.is_transcript)),
    Layout("openai", pair, "prompt chosen=preferred_output rejected"),
    Layout("alpaca-pairs", pair, "prompt=instruction chosen rejected response?=output"),
    Layout("orca", pair, "prompt=question chosen rejected"),
    Layout("sharegpt", pair, "prompt=conversations chosen rejected"),
    Layout("colossalchat", pair, "prompt=context chosen rejected"),
    Layout("trl-conversational", pair, "prompt chosen rejected", _holding("chosen", values.is_chat)),
    Layout("trl", pair, "prompt chosen rejected response?=output"),
    Layout("trl-implicit", pair, "chosen rejected", _holds_its_prompt),
    Layout("trl-implicit", pair, "chosen=messages,conversations rejected", _holds_its_prompt),
    # Any other two answers
    Layout("winner", sides, f"prompt {_FROM_ZERO} winner"),
    Layout("winner", sides, "prompt a b winner"),
    Layout("winner", sides, "prompt a b winner=label", _holding("winner", tools.names_a_side)),
    Layout("winner", sides, "a b winner", _holds_its_prompt),
    Layout("scores", sides, "prompt a b score", _is_scored),
    Layout("scores", sides, "prompt a b rank", _is_scored),
    Layout("responses", sides, f"prompt {_FROM_ZERO}"),
    Layout("responses", sides, "prompt a b"),
    Layout("responses", sides, "a b", _holds_its_prompt),
    # One answer or a list of them, with a judgement
    Layout("message-tree", answers, "prompt rater?", _holding("prompt", tools.is_tree), tools.tree),
    Layout("message-tree", answers, "id parent role text=text,content rank? score?", rewrite=tools.message),
    Layout("alpaca-ranking", best_first, "prompt ranked"),
    Layout("scores", answers, "prompt response? score", _is_scored),
    Layout("scores", answers, "prompt response? rank", _is_scored),
    Layout("unpaired", answers, _OPEN_WEBUI, rewrite=tools.open_webui),
    Layout("unpaired", answers, "prompt=prompt.raw response label=success"),  # promptfoo's results
    Layout("unpaired", answers, "prompt response? label", _is_labelled),
    Layout("unpaired", answers, f"prompt response? {_THUMBS}", _has_thumbs),
    # With none
    Layout("self-instruct", demonstration, "prompt instances", rewrite=tools.instances),
    Layout("responses", answers, "prompt response? source? ended?", _is_log),
    Layout("alpaca", demonstration, "prompt=instruction response"),
    Layout("sharegpt", demonstration, "prompt=conversations", _is_answered),
    Layout("sft", demonstration, "prompt response?", _is_answered),
    Layout("prompts", answers, "prompt"),
    Layout("text", document, "text"),
)
