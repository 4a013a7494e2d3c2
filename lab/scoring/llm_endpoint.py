"""A judge behind an OpenAI-compatible chat endpoint."""

import logging
import re
from collections.abc import Sequence
from contextlib import closing

from lab.errors import LabError
from lab.inference.client import ChatClient, Refusal
from lab.store.judgements import Judgements
from lab.types import Progress, user_turn

KEY_VARIABLE = "LAB_JUDGE_API_KEY"
_MAX_UNREADABLE = 0.2
_FEW = 8


class Endpoint:
    def __init__(
        self,
        url: str,
        model: str,
        timeout_seconds: float = 60,
        api_version: str | None = None,
        stored: Judgements | None = None,
    ) -> None:
        self._client = ChatClient(url, model, KEY_VARIABLE, timeout_seconds, api_version)
        self._stored = stored

    def choose(
        self, questions: Sequence[str], options: Sequence[str], progress: Progress
    ) -> list[list[float] | None]:
        replies, refusals = self._ask(questions, progress)
        choices = {question: _choice(reply, options) for question, reply in replies.items()}
        if refusals:
            counts = f"{len(refusals)} of {len(questions)}"
            trouble = f"The judge refused {counts} questions, such as with: {refusals[0].reason}."
            _report(trouble, fatal=not replies and len(refusals) >= _FEW)
        if unreadable := [replies[question] for question, choice in choices.items() if choice is None]:
            trouble = (
                f"The judge gave no choice in {len(unreadable)} of {len(replies)} replies, such as: "
                f"{self._client.quote(unreadable[0])}."
            )
            _report(trouble, fatal=len(unreadable) > _MAX_UNREADABLE * len(replies))
        return [
            [float(choice == option) for option in options] if (choice := choices.get(q)) else None
            for q in questions
        ]

    def _ask(self, questions: Sequence[str], progress: Progress) -> tuple[dict[str, str], list[Refusal]]:
        """Each reply is stored as it comes. A refusal is not, since it costs nothing and may not last."""
        replies, refusals = self._stored.replies(questions) if self._stored else {}, []
        new = [question for question in questions if question not in replies]
        with closing(self._client.complete([user_turn(q) for q in new], temperature=0)) as answers:
            for done, (index, answer) in enumerate(answers, 1):
                if isinstance(answer, Refusal):
                    refusals.append(answer)
                else:
                    replies[new[index]] = answer.text
                    if self._stored:
                        self._stored.add(new[index], answer.text)
                progress("Asking the judge", done, len(new))
        return replies, refusals


def _report(trouble: str, *, fatal: bool) -> None:
    if fatal:
        raise LabError(f"{trouble} Use a model that follows instructions.")
    logging.getLogger(__name__).warning("%s Those count as no opinion.", trouble)


def _choice(reply: str, options: Sequence[str]) -> str | None:
    """The option that a reply picks: by opening with it, by its last verdict, or by naming no other."""
    # A template that opens the reasoning block itself leaves only the closing tag in the reply.
    reply = reply.rpartition("</think>")[2].partition("<think>")[0]
    reply = re.sub(r"[*_`#\"'\[\]()]", "", reply).strip()
    option = f"({'|'.join(options)})"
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
