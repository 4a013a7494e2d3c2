"""A client for OpenAI-compatible chat completions. The `openai` package does the retries and backoff."""

import os
import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import TYPE_CHECKING, Any

import httpx2

from lab.errors import LabError
from lab.types import Answer, Conversation

if TYPE_CHECKING:
    from openai import OpenAI

_ATTEMPTS = 5
_CONCURRENCY = 4
_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}
_ABOUT_THE_PROMPT = re.compile(
    r"content.?(filter|policy|management)|context.?(length|size|window)|too (long|large)|max.{0,40} tokens",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Refusal:
    """The server would not answer this conversation, and may answer others."""

    reason: str


class ChatClient:
    def __init__(
        self,
        address: str,
        model: str,
        key_variable: str,
        timeout_seconds: float = 60,
        api_version: str | None = None,
    ) -> None:
        """Only Azure OpenAI takes an `api_version`."""
        self._query = {"api-version": api_version} if api_version else {}
        self.url = _base_url(address, key_variable)
        self._model = model
        self._key_variable = key_variable
        self._timeout_seconds = timeout_seconds
        self._takes_temperature = True

    def complete(
        self, conversations: Sequence[Conversation], **sampling: Any
    ) -> Generator[tuple[int, Answer | Refusal], None, None]:
        """Each conversation's index and answer, as they come. Once closed, nothing more is sent.

        After an error nothing more is sent either, and it is raised when the answers under way have come.
        """
        import openai

        http = openai.DefaultHttpxClient(
            follow_redirects=False,  # Prompts go to the address that the user gave, and nowhere else.
            # A proxy from the environment cannot reach this machine's own server.
            trust_env=self.url.host not in ("localhost", "127.0.0.1", "::1"),
            event_hooks={"request": [partial(_set_headers, self._key(), bool(self._query))]},
        )
        client = openai.OpenAI(
            base_url=self.url,
            api_key="set by _set_headers",
            timeout=self._timeout_seconds,
            max_retries=_ATTEMPTS - 1,
            default_query=self._query,
            http_client=http,
        )
        errors: list[LabError] = []

        def ask(index: int) -> tuple[int, Answer | Refusal] | None:
            try:
                return None if errors else (index, self._request(client, sampling, conversations[index]))
            except LabError as error:
                errors.append(error)
                return None

        # This pool's threads are daemons, so Ctrl-C waits for no request and no backoff.
        with client, ThreadPool(_CONCURRENCY) as pool:
            yield from filter(None, pool.imap_unordered(ask, range(len(conversations))))
        if errors:
            raise errors[0]

    def quote(self, text: str) -> str:
        """A server's words for a message, with the key redacted: servers echo it, and runs store errors."""
        text = text.replace(key, "[key]") if (key := self._key()) else text
        return '"' + " ".join(text.split())[:200] + '"'

    def _request(
        self, client: "OpenAI", sampling: dict[str, Any], messages: Conversation
    ) -> Answer | Refusal:
        import openai

        body = {
            name: value
            for name, value in sampling.items()
            if name != "temperature" or self._takes_temperature
        }
        try:
            response = client.post(
                "/chat/completions",
                body={"model": self._model, "messages": messages, **body},
                cast_to=httpx2.Response,
            )
        except openai.APITimeoutError:
            problem = f"no reply in {self._timeout_seconds:g} s"
        except openai.APIConnectionError as error:
            problem = self.quote(str(error.__cause__ or error))
        except openai.APIStatusError as error:
            status, text = error.status_code, error.response.text
            if status == 400 and "temperature" in body and "temperature" in text:
                self._takes_temperature = False  # Reasoning models take none.
                return self._request(client, sampling, messages)
            problem = f"status {status}, {self.quote(text)}"
            if status == 413 or (status in (400, 422) and _ABOUT_THE_PROMPT.search(text)):
                return Refusal(problem)
            if status < 500 and status not in (408, 409, 429):
                denied = status in (401, 403)
                advice = (
                    f"Put its key in {self._key_variable}"
                    if denied
                    else "Check the address and the model's name"
                )
                raise LabError(f"{self.url} refused the request: {problem}. {advice}.") from None
        else:
            return self._answer(response)
        raise LabError(
            f"{self.url} failed in up to {_ATTEMPTS} attempts, last with: {problem}. Check that it is "
            "running, then try again."
        )

    def _answer(self, response: httpx2.Response) -> Answer | Refusal:
        try:
            choice = response.json()["choices"][0]
            content, ending = choice["message"].get("content"), choice.get("finish_reason")
            if isinstance(content, list):
                content = "".join(part["text"] for part in content if part.get("type") == "text")
            return (
                Answer(str(content), ending != "length")
                if content
                else Refusal(f"no content (finish_reason: {ending})")
            )
        except (ValueError, LookupError, TypeError, AttributeError):
            raise LabError(
                f"{self.url} did not reply as an OpenAI-compatible server does: "
                f"{self.quote(response.text)}. Its address usually ends in /v1."
            ) from None

    def _key(self) -> str:
        """Read at each use, so that it is never part of an object that could be stored."""
        key = os.environ.get(self._key_variable, "")
        # OpenAI's own variable is often set for other programs, and is not for any other server to see.
        if not key and (self.url.scheme, self.url.host) == ("https", "api.openai.com"):
            key = os.environ.get("OPENAI_API_KEY", "")
        if not re.fullmatch(r"[!-~]*", key := key.strip()):
            raise LabError(
                f"The key in {self._key_variable} has a space or a non-ASCII character. Copy it again."
            )
        return key


def _set_headers(key: str, azure: bool, request: httpx2.Request) -> None:
    """`openai` adds the platform's details, and OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and the like."""
    for name in set(request.headers) - _HEADERS:
        del request.headers[name]
    if key and azure:
        request.headers["api-key"] = key
    elif key:
        request.headers["Authorization"] = f"Bearer {key}"


def _base_url(address: str, key_variable: str) -> httpx2.URL:
    try:
        url = httpx2.URL(address)
    except httpx2.InvalidURL as error:
        raise LabError(f"The endpoint's address is not valid: {error}.") from None
    if not url.host:
        raise LabError("The endpoint's address has no host. Write it like http://localhost:8000/v1.")
    if url.userinfo:
        raise LabError(
            f"The endpoint's address is stored, so it cannot hold a password. Put the key in {key_variable}."
        )
    return url.copy_with(path=url.path.rstrip("/").removesuffix("/chat/completions"))
