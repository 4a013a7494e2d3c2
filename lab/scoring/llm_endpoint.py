"""A judge behind an OpenAI-compatible chat endpoint."""

from collections.abc import Iterable, Sequence
from functools import partial

from lab.inference.calls import Plan
from lab.inference.engine import Refusal, Reply
from lab.inference.remote import Call, RemoteModel
from lab.scoring import verdict
from lab.scoring.llm import REFUSED, Judge, Judgement, Question, Standard
from lab.types import Progress, user_turn


class RemoteJudge(Judge):
    def __init__(self, engine: RemoteModel, name: str, standard: Standard, identity: str = "") -> None:
        super().__init__(name, standard, identity)
        self._engine, self.usage = engine, engine.usage

    def plans_for(self, questions: Iterable[Question]) -> list[Plan]:
        keys = (question.key for question in questions)
        return [Plan(self._engine.usage, self._engine.replies.missing(keys))]

    def choose(
        self, questions: Sequence[Question], options: Sequence[str], progress: Progress
    ) -> list[Judgement]:
        form = verdict.response_format(options, with_reason=len(options) == 2)
        settings = {"temperature": 0, "response_format": form}
        calls = [Call(q.key, q.about, {"messages": user_turn(q.text), **settings}) for q in questions]
        replies = self._engine.ask(calls, partial(progress, "Asking the judge"))
        return [self._read(reply, options) for reply in replies]

    def _read(self, reply: Reply, options: Sequence[str]) -> Judgement:
        if isinstance(reply, Refusal):
            return Judgement(None, REFUSED + reply.reason)
        choice, words = verdict.read(reply.text, options)
        if choice is None or not reply.ended:
            return Judgement(None, self._engine.endpoint.quote(reply.text))
        reason = self._engine.endpoint.without_host(" ".join(words.split()))
        return Judgement(0.5 if choice == verdict.TIE else options.index(choice), reason)
