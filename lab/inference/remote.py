"""An endpoint as a `ChatEngine`. Each reply is stored as it comes, so a job resumes where it stopped."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict

from lab.config.sampling import Sampling
from lab.errors import LabError
from lab.inference.client import ChatClient, Request
from lab.inference.endpoint import Endpoint
from lab.inference.engine import OnAnswer, Refusal, Reply
from lab.store.database import Database
from lab.store.replies import Replies
from lab.types import Answer, Conversation, Message, Progress, digest, no_progress, without_weights

# Servers have a top-k and penalties of their own. These turn them off, in llama.cpp's and vLLM's names.
_NEUTRAL = {
    "top_k": -1,
    "min_p": 0,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "repeat_penalty": 1,
    "repetition_penalty": 1,
}


class RemoteModel:
    chat = True

    def __init__(self, db: Database, endpoint: Endpoint, system: str = "", name: str = "") -> None:
        self._client, self._system = ChatClient(endpoint, name), system
        self._stored = Replies(db, endpoint.identity)
        self.usage = self._client.usage

    def unanswered(self, prompts: Sequence[Conversation], sampling: Sampling, n: int = 1) -> int:
        """How many calls `generate` would make."""
        keys = {digest(self._request(prompt, sampling, index)) for prompt in prompts for index in range(n)}
        return sum(self._stored.get(key) is None for key in keys)

    def ignored(self) -> list[str]:
        """The sampling settings that the server would not take, for any of its stored replies."""
        return self._stored.ignored()

    def generate(
        self,
        prompts: Sequence[Conversation],
        sampling: Sampling,
        n: int = 1,
        progress: Progress = no_progress,
        on_answer: OnAnswer | None = None,
    ) -> list[list[Reply]]:
        """One sample per request, since Ollama has no `n` and llama-server limits it."""
        requests: dict[str, Request] = {}
        places: dict[str, list[tuple[int, int]]] = {}
        for row, prompt in enumerate(prompts):
            for column in range(n):
                key = digest(request := self._request(prompt, sampling, column))
                requests[key] = request
                places.setdefault(key, []).append((row, column))
        answers: list[list[Reply]] = [[Answer("")] * n for _ in prompts]

        def place(key: str, answer: Reply) -> None:
            for row, column in places.pop(key):
                answers[row][column] = answer
                if on_answer:
                    on_answer(row, column, answer)

        def keep(index: int, answer: Reply) -> None:
            self._stored.add(new[index], requests[new[index]]["messages"], asdict(answer), self.usage.ignored)

        for key in requests:
            if reply := self._stored.get(key):
                place(key, Refusal(reply["reason"]) if "reason" in reply else Answer(**reply))
        new = list(places)
        progress("Generating", len(requests) - len(places), len(requests))
        with closing(self._client.complete([requests[key] for key in new], keep)) as replies:
            for index, answer in replies:
                place(new[index], answer)
                progress("Generating", len(requests) - len(places), len(requests))
        return answers

    def stream(self, prompt: Conversation, sampling: Sampling) -> Iterator[Answer]:
        for answer in self._client.stream(self._request(prompt, sampling, 0)):
            if isinstance(answer, Refusal):
                raise LabError(f"{self.usage.name} gave no answer: {answer.reason}.")
            yield answer

    def _request(self, prompt: Conversation, sampling: Sampling, index: int) -> Request:
        prompt = without_weights(prompt)
        if sampling.int8:
            raise LabError("int8 is for local weights. Leave it out for an endpoint.")
        needs_system = self._system and prompt[0]["role"] != "system"
        return {
            "messages": [Message(role="system", content=self._system), *prompt] if needs_system else prompt,
            "max_tokens": sampling.max_new_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            # Greedy samples are all one request, and so one call.
            "seed": int(digest(sampling.seed, prompt, index if sampling.temperature else 0)[:7], 16),
            **_NEUTRAL,
        }
