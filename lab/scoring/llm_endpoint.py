"""A judge behind an OpenAI-compatible chat endpoint."""

import logging
import re
from collections.abc import Sequence
from contextlib import closing

from lab.errors import LabError
from lab.inference.client import ChatClient
from lab.types import Progress, user_turn

KEY_VARIABLE = "LAB_JUDGE_API_KEY"
_MAX_UNREADABLE = 0.2


class Endpoint:
    def __init__(self, url: str, model: str, timeout_seconds: float = 60) -> None:
        self._client = ChatClient(url, model, KEY_VARIABLE, timeout_seconds)

    def choose(
        self, questions: Sequence[str], options: Sequence[str], progress: Progress
    ) -> list[list[float]]:
        replies = []
        with closing(self._client.complete([user_turn(q) for q in questions], temperature=0)) as answers:
            for answer in answers:
                replies.append(answer.text)
                progress("Asking the judge", len(replies), len(questions))
        choices = [_choice(reply, options) for reply in replies]
        if unreadable := [reply for reply, choice in zip(replies, choices, strict=True) if choice is None]:
            trouble = (
                f"The judge at {self._client.url} gave no choice in {len(unreadable)} of {len(replies)} "
                f"replies, such as: {self._client.quote(unreadable[0])}."
            )
            if len(unreadable) > _MAX_UNREADABLE * len(replies):
                raise LabError(f"{trouble} Use a model that follows instructions.")
            logging.getLogger(__name__).warning("%s Those count as no opinion.", trouble)
        return [
            [1 / len(options) if choice is None else float(choice == option) for option in options]
            for choice in choices
        ]


def _choice(reply: str, options: Sequence[str]) -> str | None:
    """The option that a reply picks: by opening with it alone, or else by naming no other."""
    reply = re.sub(r"<think>.*?(</think>|$)", "", reply, flags=re.DOTALL).strip()
    option = f"({'|'.join(options)})"
    if alone := re.match(rf"\W*(?:answer\W+)?{option}(?!\w)(?! +\w)", reply, flags=re.IGNORECASE):
        return alone[1].upper()
    # In "A good answer would…" the letter is a word, and in "7 out of 9" the 9 is the scale.
    reply = re.sub(r"(^|[.!?]\s+)A (?!is\b|was\b|wins\b)(?=[a-z])|(out of |/)\d+", " ", reply)
    named = set(re.findall(rf"\b{option}\b", reply))
    return named.pop() if len(named) == 1 else None
