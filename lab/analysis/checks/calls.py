"""Whether a model uses its tools soundly. It does not ask whether a call's values are the right ones."""

from collections.abc import Sequence
from typing import NamedTuple

from lab.openings import conversation_numbers
from lab.tools import first_misfit
from lab.types import Answer, Conversation, Regression, as_question, tools_of


class Attempt(NamedTuple):
    prompt: Conversation
    answer: Answer
    expected: bool
    """Whether the log called a tool at this prompt."""

    @property
    def fault(self) -> str | None:
        if not self.answer.calls:
            return "It calls no tool, where the log did." if self.expected else None
        called = next((turn for turn in reversed(self.prompt) if turn["role"] != "tool"), self.prompt[-1])
        if self.answer.calls == Answer.of(called).calls and not self.expected:
            return "It repeats the call whose result it has just read."
        return first_misfit(self.answer.calls, tools_of(self.prompt))

    @property
    def shown(self) -> str:
        return "\n\n".join(filter(None, [self.answer.spelled, self.fault]))


def soundness(
    before: Sequence[Attempt], after: Sequence[Attempt]
) -> tuple[list[list[bool]], list[Regression], list[int]]:
    """Each model's results, their texts and their conversations, wherever the log or either model called.

    Both would pass on any other prompt, which would only water a loss down.
    """
    units = conversation_numbers([one.prompt for one in before])
    kept = [
        (one, other, unit)
        for one, other, unit in zip(before, after, units, strict=True)
        if one.expected or one.answer.calls or other.answer.calls
    ]
    sound = [[not one.fault for one, _, _ in kept], [not other.fault for _, other, _ in kept]]
    texts = [Regression(as_question(one.prompt), one.shown, other.shown) for one, other, _ in kept]
    return sound, texts, [unit for _, _, unit in kept]
