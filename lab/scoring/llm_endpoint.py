"""A judge behind an OpenAI-compatible chat endpoint."""

import re
from collections.abc import Callable, Sequence
from contextlib import closing

from lab.inference.calls import Usage
from lab.inference.client import ChatClient
from lab.inference.endpoint import Endpoint
from lab.inference.engine import Refusal, Reply
from lab.scoring.llm import REFUSED
from lab.store.judgements import Judgement
from lab.types import Progress, user_turn

KEY_VARIABLE = "LAB_JUDGE_API_KEY"


class RemoteChooser:
    def __init__(self, endpoint: Endpoint) -> None:
        self._client = ChatClient(endpoint)
        self.usage: Usage | None = self._client.usage

    def choose(
        self,
        questions: Sequence[str],
        options: Sequence[str],
        keep: Callable[[int, Judgement], None],
        progress: Progress,
    ) -> list[Judgement]:
        requests = [{"messages": user_turn(question), "temperature": 0} for question in questions]
        said: dict[int, Judgement] = {}
        replies = self._client.complete(
            requests, lambda index, reply: keep(index, self._read(reply, options))
        )
        with closing(replies):
            for index, reply in replies:
                said[index] = self._read(reply, options)
                progress("Asking the judge", len(said), len(questions))
        return [said[index] for index in range(len(questions))]

    def _read(self, reply: Reply, options: Sequence[str]) -> Judgement:
        if isinstance(reply, Refusal):
            return Judgement(None, REFUSED + reply.reason)
        # A template that opens the reasoning block itself leaves only the closing tag in the reply.
        text = reply.text.rpartition("</think>")[2].partition("<think>")[0].strip()
        if (choice := _choice(text, options)) is None:
            return Judgement(None, self._client.endpoint.quote(reply.text))
        return Judgement(options.index(choice), self._client.endpoint.without_key(" ".join(text.split())))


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
