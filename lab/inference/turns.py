"""What local models and endpoints share in handling turns that call tools or reason."""

from dataclasses import replace

from lab.types import Answer, Conversation, ToolCall, digest

THINK, END_THINK = "<think>", "</think>"
_ID_LENGTH = 9
"""Mistral's templates take no other."""


def linked(prompt: Conversation, *, for_template: bool) -> Conversation:
    """With an id on every call, and that id and the tool's name on its result.

    A template gets each call's arguments as an object, and an endpoint gets them as text.
    """
    turns: Conversation = []
    waiting: list[tuple[str, ToolCall]] = []
    for index, turn in enumerate(prompt):
        turns.append(turn := turn.copy())
        if "tool_calls" in turn:
            calls = enumerate(Answer.of(turn).calls)
            waiting = [(call.id, _identified(call, (index, n), for_template)) for n, call in calls]
            turn["tool_calls"] = [call.to_dict() for _, call in waiting]
        elif turn["role"] == "tool" and waiting:
            named = (at for at, (id_, _) in enumerate(waiting) if id_ == turn.get("tool_call_id"))
            _, call = waiting.pop(next(named, 0))
            turn["tool_call_id"], turn["name"] = call.id, call.name
    return turns


def split_reasoning(answer: Answer, *, opened: bool = False) -> Answer:
    """With a <think> block at the start of its text as its reasoning. Tags further on are text.

    A template that opens the block itself leaves only the closing tag. `opened` says that it is known to.
    """
    thought, closed, text = answer.text.partition(END_THINK)
    if opened or thought.lstrip().startswith(THINK) or (closed and THINK not in thought):
        return replace(answer, text=text.lstrip(), reasoning=thought.strip().removeprefix(THINK).lstrip())
    return answer


def _identified(call: ToolCall, place: tuple[int, int], for_template: bool) -> ToolCall:
    usable = len(call.id) == _ID_LENGTH if for_template else bool(call.id)
    return replace(
        call,
        id=call.id if usable else digest(place, call.meaning)[:_ID_LENGTH],
        as_object=for_template and call.values is not None,
        blank="",
    )
