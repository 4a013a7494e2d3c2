"""A judge behind an OpenAI-compatible chat endpoint."""

import re
from collections.abc import Sequence
from functools import partial

from lab.inference.calls import Usage
from lab.inference.engine import Refusal, Reply
from lab.inference.remote import Call, RemoteModel
from lab.scoring.llm import REFUSED, Judgement, Question
from lab.types import Progress, user_turn


class RemoteChooser:
    def __init__(self, engine: RemoteModel) -> None:
        self._engine, self.replies = engine, engine.replies
        self.usage: Usage | None = engine.usage

    def choose(
        self, questions: Sequence[Question], options: Sequence[str], progress: Progress
    ) -> list[Judgement]:
        calls = [Call(q.key, q.about, {"messages": user_turn(q.text), "temperature": 0}) for q in questions]
        replies = self._engine.ask(calls, partial(progress, "Asking the judge"))
        return [self._read(reply, options) for reply in replies]

    def _read(self, reply: Reply, options: Sequence[str]) -> Judgement:
        if isinstance(reply, Refusal):
            return Judgement(None, REFUSED + reply.reason)
        # A template that opens the reasoning block itself leaves only the closing tag in the reply.
        text = reply.text.rpartition("</think>")[2].partition("<think>")[0].strip()
        if (choice := _choice(text, options)) is None:
            return Judgement(None, self._engine.endpoint.quote(reply.text))
        return Judgement(options.index(choice), self._engine.endpoint.without_key(" ".join(text.split())))


def _choice(reply: str, options: Sequence[str]) -> str | None:
    """The option that a reply ends or opens with, or else gives as its last verdict, or alone names."""
    reply = re.sub(r"[*_`#\"'\[\]()]", "", reply).strip()
    option = f"({'|'.join(options)})"
    if ending := re.search(rf"\bverdict:\s*(?:answer )?{option}\W*$", reply, re.IGNORECASE):
        return ending[1].upper()
    opening = rf"^\W*(?:answer\W+)?{option}(?!\w)(?! +\w)"
    headings = {found.upper() for found in re.findall(opening, reply, re.IGNORECASE | re.MULTILINE)}
    if (
        len(headings) == 1
        and (alone := re.match(opening, reply, re.IGNORECASE))
        and reply[alone.end() :][:1] != ":"
    ):
        return alone[1].upper()
    # In "A good answer would…" the letter is a word, and in "7 out of 9" the 9 is the scale.
    reply = re.sub(r"(^|[.!?]\s+)A (?!is\b|was\b|wins\b)(?=[a-z])|(out of |/)\d+", " ", reply)
    verdicts = re.findall(
        rf"\b{option} (?:wins|(?:is|was) (?:\w+ly |much |far |the )*(?:better|best|stronger|preferable))\b"
        r"|(?i:(?:\bI (?:prefer|choose|pick)|better(?: one| answer)? is"
        r"|(?:verdict|winner|grade|final answer)(?: is|:))"
        rf"\s+(?:answer )?){option}\b",
        reply,
    )
    if verdicts:
        return "".join(verdicts[-1])
    named = set(re.findall(rf"\b{option}\b", reply))
    return named.pop() if len(named) == 1 else None
