"""A judge behind an OpenAI-compatible chat endpoint."""

import logging
import os
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from lab.errors import LabError
from lab.types import Progress

KEY_VARIABLE = "LAB_JUDGE_API_KEY"
_ATTEMPTS = 5
_FIRST_WAIT_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 60.0
_AT_ONCE = 4
_MOST_UNREADABLE = 0.2
_PASSING_STATUSES = {408, 409, 425, 429, 500, 502, 503, 504, 529}


class Endpoint:
    def __init__(self, url: str, model: str, timeout_seconds: float = 60) -> None:
        self._url = _chat_url(url)
        self._timeout_seconds = timeout_seconds
        self._settings: dict[str, object] = {"model": model, "temperature": 0}

    def choose(
        self, questions: Sequence[str], options: Sequence[str], progress: Progress
    ) -> list[list[float]]:
        replies = self._replies(questions, progress)
        choices = [_choice(reply, options) for reply in replies]
        if unreadable := [reply for reply, choice in zip(replies, choices, strict=True) if choice is None]:
            trouble = (
                f"The judge at {self._url} gave no choice in {len(unreadable)} of {len(replies)} replies, "
                f"such as: {self._quote(unreadable[0])}."
            )
            if len(unreadable) > _MOST_UNREADABLE * len(replies):
                raise LabError(f"{trouble} Use a model that follows instructions.")
            logging.getLogger(__name__).warning("%s Those count as no opinion.", trouble)
        return [
            [1 / len(options) if choice is None else float(choice == option) for option in options]
            for choice in choices
        ]

    def _replies(self, questions: Sequence[str], progress: Progress) -> list[str]:
        key, done = self._key(), threading.Event()
        client = httpx.Client(
            timeout=self._timeout_seconds,
            headers={"Authorization": f"Bearer {key}"} if key else None,
            # A proxy from the environment cannot reach this machine's own server.
            trust_env=self._url.host not in ("localhost", "127.0.0.1", "::1"),
        )
        replies = []
        with client, ThreadPoolExecutor(_AT_ONCE) as pool:
            try:
                for reply in pool.map(lambda question: self._ask(client, question, done), questions):
                    replies.append(reply)
                    progress("Asking the judge", len(replies), len(questions))
            finally:
                done.set()  # After a failure or Ctrl-C, nothing more is sent or waited for.
        return replies

    def _ask(self, client: httpx.Client, question: str, done: threading.Event) -> str:
        wait, trouble = 0.0, ""
        for attempt in range(_ATTEMPTS):
            if done.wait(min(wait, _LONGEST_WAIT_SECONDS)):
                return ""
            wait = _FIRST_WAIT_SECONDS * 2**attempt
            body = {**self._settings, "messages": [{"role": "user", "content": question}]}
            try:
                response = client.post(self._url, json=body)
            except httpx.TimeoutException:
                trouble = f"no reply in {self._timeout_seconds:g} s"
                continue
            except httpx.HTTPError as error:
                trouble = self._quote(str(error))
                continue
            if response.is_success:
                return self._content(response)
            trouble = f"status {response.status_code}, {self._quote(response.text)}"
            if response.status_code == 400 and "temperature" in body and "temperature" in response.text:
                # Reasoning models take no temperature.
                self._settings, wait = {"model": body["model"]}, 0
            elif response.status_code in _PASSING_STATUSES:
                with suppress(KeyError, ValueError):
                    wait = max(0.0, float(response.headers["Retry-After"]))
            else:
                denied = response.status_code in (401, 403)
                advice = (
                    f"Put its key in {KEY_VARIABLE}." if denied else "Check the address and the model's name."
                )
                raise LabError(f"The judge at {self._url} refused the request: {trouble}. {advice}")
        raise LabError(
            f"The judge at {self._url} failed {_ATTEMPTS} times, last with: {trouble}. Check that it is "
            "running, then try again."
        )

    def _content(self, response: httpx.Response) -> str:
        try:
            return str(response.json()["choices"][0]["message"]["content"] or "")
        except (ValueError, LookupError, TypeError):
            raise LabError(
                f"{self._url} did not reply as an OpenAI-compatible server does: "
                f"{self._quote(response.text)}. Its address usually ends in /v1."
            ) from None

    def _key(self) -> str:
        """Read at each use, so that it is never part of an object that could be stored."""
        key = os.environ.get(KEY_VARIABLE, "")
        # OpenAI's own variable is often set for other programs, and is not for any other server to see.
        if not key and (self._url.scheme, self._url.host) == ("https", "api.openai.com"):
            key = os.environ.get("OPENAI_API_KEY", "")
        if not re.fullmatch(r"[!-~]*", key := key.strip()):
            raise LabError(
                f"The key in {KEY_VARIABLE} has a space or a character that is not ASCII. Copy it again."
            )
        return key

    def _quote(self, text: str) -> str:
        # Servers echo a wrong key in their errors, and a failed run stores its error.
        text = text.replace(key, "[key]") if (key := self._key()) else text
        return '"' + " ".join(text.split())[:200] + '"'


def _chat_url(address: str) -> httpx.URL:
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL as error:
        raise LabError(f"The judge's address is not valid: {error}.") from None
    if not url.host:
        raise LabError("The judge's address has no host. Write it like http://localhost:8000/v1.")
    if url.userinfo:
        raise LabError(
            f"The judge's address is stored, so it cannot hold a password. Put the key in {KEY_VARIABLE}."
        )
    return url.copy_with(path=url.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")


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
