"""An OpenAI-compatible endpoint, as it is written: http://HOST/v1?model=NAME&OPTION=VALUE"""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

import httpx2

from lab.errors import LabError
from lab.types import digest

TRANSPORT = ("timeout", "api-version", "concurrency", "key-env")
"""The options that change no reply, and so are no part of a model's or a judge's identity."""
OPTIONS = ("model", "version", "reasoning", *TRANSPORT)
_MOST_AT_ONCE = 256
_PLACEHOLDER_KEY = re.compile(r".{0,7}|[A-Za-z]{0,15}")
"""Such as "ollama" or "anything", for a server that checks none. An answer may well hold that word."""


@dataclass(frozen=True)
class Endpoint:
    address: str
    model: str
    key_variable: str
    timeout: float
    concurrency: int = 4
    api_version: str | None = None
    """Only Azure OpenAI takes one."""
    version: str = ""
    """The user's label for what is behind the address, so that a new model there is asked afresh."""
    reasoning: str = ""
    """Either "off", or how many tokens it may reason for on top of the length limit."""

    @classmethod
    def parse(cls, address: str, options: Mapping[str, str], key_variable: str, timeout: float) -> Self:
        """`key_variable` and `timeout` are the defaults."""
        if not options.get("model"):
            raise LabError("The endpoint names no model. Write it like http://localhost:8000/v1?model=NAME")
        if "?" in options["model"]:  # What follows may be a key, and a model's name is shown and stored.
            raise LabError('The endpoint\'s address has a second "?". Put "&" between its options.')
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", key_variable := options.get("key-env", key_variable)):
            # Not quoted, since it may be the key itself.
            raise LabError("key-env takes the name of an environment variable, in capitals, and not the key.")
        try:
            timeout = float(options.get("timeout", timeout))
        except ValueError:
            timeout = math.nan
        if not 0 < timeout < math.inf:
            raise LabError(f'The timeout is "{options["timeout"]}". Give a number of seconds above 0.')
        at_once = options.get("concurrency", str(cls.concurrency))
        if not (re.fullmatch(r"[0-9]{1,3}", at_once) and 1 <= int(at_once) <= _MOST_AT_ONCE):
            raise LabError(f'The concurrency is "{at_once}". Give a whole number from 1 to {_MOST_AT_ONCE}.')
        if not re.fullmatch(r"off|[0-9]{0,7}", reasoning := options.get("reasoning", "")):
            raise LabError(
                f'The reasoning is "{reasoning}". Give "off", or a number of tokens to allow for it.'
            )
        return cls(
            _checked(address, key_variable),
            options["model"],
            key_variable,
            timeout,
            int(at_once),
            options.get("api-version"),
            options.get("version", ""),
            reasoning,
        )

    @property
    def name(self) -> str:
        """With a hash in place of the address. A server may know its model by a path, which is cut too."""
        short = PurePosixPath(self.model).name if self.model.startswith("/") else self.model
        return f"{short}#{digest(*filter(None, [self.address, self.version, self.reasoning]))[:6]}"

    @property
    def identity(self) -> str:
        return f"endpoint:{digest(self.address, self.model, self.version, *filter(None, [self.reasoning]))}"

    def key(self) -> str:
        """Read at each use, so that it is never part of an object that could be stored."""
        key, url = os.environ.get(self.key_variable, ""), httpx2.URL(self.address)
        # OpenAI's own variable is often set for other programs, and is not for any other server to see.
        if not key and (url.scheme, url.host) == ("https", "api.openai.com"):
            key = os.environ.get("OPENAI_API_KEY", "")
        if not re.fullmatch(r"[!-~]*", key := key.strip()):
            raise LabError(
                f"The key in {self.key_variable} has a space or a non-ASCII character. Copy it again."
            )
        return key

    def without_secrets(self, answer: str) -> str:
        """Servers echo keys and addresses, and answers are stored, exported and put in reports."""
        key = self.key()
        answer = answer if _PLACEHOLDER_KEY.fullmatch(key) else answer.replace(key, "[key]")
        return answer.replace(self.address, "[address]")

    def without_host(self, text: str) -> str:
        """For words that are no answer, and so lose nothing by it."""
        host = re.escape(httpx2.URL(self.address).host)
        return re.sub(rf"(?<![\w.]){host}\b(:\d+)?", "[address]", text, flags=re.IGNORECASE)

    def quote(self, text: str) -> str:
        """A server's words for a message. They are often JSON, which may write a slash as an escape."""
        text = text.replace("\\/", "/")
        text = text.replace(key, "[key]") if (key := self.key()) else text
        text = self.without_host(re.sub(r"(?i)https?://[^\s\"']+", "[address]", text))
        return '"' + " ".join(text.split())[:200] + '"'


def _checked(address: str, key_variable: str) -> str:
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
    return address.rstrip("/").removesuffix("/chat/completions")
